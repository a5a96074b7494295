"""What a logged value means as an id, a number or a vector, whatever type it was stored in.

Ingest uses the functions on arrays and the server those on single JSON values. They must agree.
"""

import contextlib
import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Flags

# Tools that meet a null in a column of integers write the rest as 7.0.
_WHOLE = r"^(-?(?:0|[1-9][0-9]*))\.0$"
_NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?$"
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_NUMBER_WORDS = {"true": 1.0, "t": 1.0, "yes": 1.0, "y": 1.0}
_NUMBER_WORDS |= {"false": 0.0, "f": 0.0, "no": 0.0, "n": 0.0}
_NO_NUMBER: tuple[str, ...] = (
    "",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "nan",
    "null",
    "none",
    "\\n",
    "inf",
    "-inf",
)
_NO_NUMBER += ("infinity", "-infinity", "+inf", "+infinity", "-nan", "+nan")
_NULL_TEXT = pa.scalar(None, pa.string())


def text_of(value: object, separator: str | None = None) -> str | None:
    """An id or category as text, or None if missing. With `separator`, a list is joined by it.

    Raises `ValueError` for any other list, and for an object.
    """
    if isinstance(value, str):
        if value.endswith(".0") and (whole := re.fullmatch(_WHOLE, value)):
            return whole[1]
        return _BOOLEANS.get(value, value) or None
    if value is None:
        return None
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, float):
        text: str | None = as_text(pa.array([value]))[0].as_py()
        return text
    if isinstance(value, list) and separator is not None:
        return separator.join(filter(None, map(text_of, value))) or None
    raise ValueError("is not text or a number")


def number_of(value: object) -> float:
    """A finite number, or NaN if missing. Raises `ValueError` if the value is not a number."""
    if isinstance(value, str):
        word = value.strip().lower()
        if word in _NUMBER_WORDS or word in _NO_NUMBER:
            return _NUMBER_WORDS.get(word, math.nan)
        if re.fullmatch(_NUMBER, word):
            value = float(word)
    if value is None:
        return math.nan
    if not isinstance(value, int | float):
        raise ValueError("is not a number")
    number = float(str(value)) if type(value) is int else float(value)
    return number if math.isfinite(number) else math.nan


def as_text(values: pa.Array, separator: str | None = None) -> pa.Array:
    """`text_of` each value. Raises `ValueError` if the column's type has no text."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return as_text(values.dictionary, separator).take(values.indices)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return values.cast(pa.string())
    if pa.types.is_floating(kind):
        return _float_text(values)
    if pa.types.is_decimal(kind):
        return pc.replace_substring_regex(values.cast(pa.string()), r"\.0*$|(\.\d*?)0+$", r"\1")
    if is_list(kind) and separator is not None:
        lists = values.cast(pa.large_list(kind.value_type))
        parts = as_text(lists.values)
        kept = np.append(0, np.cumsum(np.asarray(parts.is_valid())))[lists.offsets.to_numpy()]
        lists = pa.LargeListArray.from_arrays(kept, parts.drop_null(), mask=lists.is_null())
        return as_text(pc.binary_join(lists, separator))
    try:
        text = values.cast(pa.string())
    except pa.ArrowNotImplementedError:
        raise ValueError(f"holds {kind}, not text or numbers") from None
    if pc.any(pc.ends_with(text, ".0")).as_py():
        text = pc.replace_substring_regex(text, _WHOLE, r"\1")
    lengths = pc.min_max(pc.binary_length(text)).as_py()
    if lengths["min"] is not None and lengths["min"] <= len("false"):
        special = pc.index_in(text, pa.array(["", *_BOOLEANS]))
        if special.null_count < len(special):
            meant = pa.array([None, *_BOOLEANS.values()]).take(special)
            text = pc.if_else(special.is_valid(), meant, text)
    return text


def as_numbers(values: pa.Array, decimal: str | None = None) -> tuple[pa.Array, Flags]:
    """`number_of` each value as float64, null if missing, and which values were not numbers."""
    kind, wrong = values.type, np.zeros(len(values), np.bool_)
    if pa.types.is_dictionary(kind):
        return as_numbers(values.dictionary_decode(), decimal)
    if pa.types.is_nested(kind) or pa.types.is_temporal(kind):
        return pa.nulls(len(values), pa.float64()), np.asarray(values.is_valid())
    if pa.types.is_primitive(kind) or pa.types.is_null(kind):
        return _finite(values.cast(pa.float64(), safe=False)), wrong
    text = values.cast(pa.string())
    if decimal is not None and not pa.types.is_decimal(kind):
        mark = "." if decimal == "," else ","
        grouped = (
            rf"^ *[+-]?[1-9]\d{{0,2}}([{mark} '\x{{a0}}\x{{202f}}]\d{{3}})+(\{decimal}\d*)? *$"
        )
        plain = pc.replace_substring_regex(text, rf"[{mark} '\x{{a0}}\x{{202f}}]", "")
        text = pc.if_else(pc.match_substring_regex(text, grouped), plain, text)
        text = pc.replace_substring(text, decimal, ".")
    text = pc.if_else(pc.equal(text, ""), _NULL_TEXT, text)
    with contextlib.suppress(pa.ArrowInvalid):
        # A failing cast is slow on every row, so the first rows try it alone.
        text[:16].cast(pa.float64())
        return _finite(text.cast(pa.float64())), wrong
    words = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    digits = pc.if_else(pc.match_substring_regex(words, _NUMBER), words, _NULL_TEXT)
    named = pa.array(_NUMBER_WORDS.values()).take(pc.index_in(words, pa.array(_NUMBER_WORDS)))
    numbers = pc.coalesce(digits.cast(pa.float64()), named)
    missing = pc.is_in(words, pa.array([None, *_NO_NUMBER]))
    return _finite(numbers), np.asarray(pc.and_not(numbers.is_null(), missing))


def as_vectors(values: pa.Array, width: int) -> tuple[pa.Array, Flags]:
    """Lists of `width` float32, null if missing, and which values were anything else.

    Text may part its numbers with commas, semicolons, bars or spaces, inside brackets or not.
    """
    if not is_list(values.type):
        text = pc.utf8_trim(as_text(values), "[]() \t")
        values = pc.split_pattern_regex(as_text(text), r"[,;|\s]+")
    lengths = pc.fill_null(pc.list_value_length(values), 0).to_numpy()
    whole = lengths == width
    numbers, _ = as_numbers(values.filter(pa.array(whole)).flatten())
    matrix = numbers.to_numpy(zero_copy_only=False).reshape(-1, width)
    finite = (np.abs(matrix) <= np.finfo(np.float32).max).all(axis=1)
    whole[whole] = finite
    offsets = np.append(0, np.cumsum(whole) * width).astype(np.int32)
    flat = matrix[finite].astype(np.float32).ravel()
    return pa.ListArray.from_arrays(offsets, flat, mask=pa.array(~whole)), ~whole & (lengths > 0)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _float_text(values: pa.Array) -> pa.Array:
    numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 1e37)
    integers = np.where(whole, numbers, 0.0)
    # Decimals print every digit of the large ids that int64 cannot hold, but slowly.
    exact = pa.int64() if np.abs(integers).max(initial=0) < 2**63 else pa.decimal128(38, 0)
    digits = pa.array(integers, mask=~whole).cast(exact, safe=False).cast(pa.string())
    others = pc.if_else(pa.array(whole | np.isnan(numbers)), pa.scalar(None, values.type), values)
    return pc.coalesce(digits, others.cast(pa.string()))


def _finite(numbers: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_finite(numbers), numbers, pa.scalar(None, pa.float64()))
