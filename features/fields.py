"""Column values to `Fields`: one set of rules for logged rows and for posted ones."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Floats, Ints, offsets_of
from .ids import MISSING, hash_ids
from .samples import Bags, Fields
from .spec import Column, Group, Kind
from .text import as_text, number_of, text_of

Reader = Callable[[str, Kind], pa.Array | pa.ChunkedArray | None]
"""Gives a column as text (or its hashes), numbers or lists of numbers; None if there is none."""

_LARGEST = float(np.finfo(np.float32).max)


def read_fields(group: Group, size: int, read: Reader, hashes: Reader | None = None) -> Fields:
    """The group's fields for `size` rows. Its id feature, if any, is left missing.

    `hashes` saves hashing the categorical columns where that has been done before.
    """
    categorical = np.full((size, len(group.categorical)), MISSING, np.int64)
    for place, each in enumerate(group.categorical):
        if each.column and (values := (hashes or read)(each.column, "text")) is not None:
            categorical[:, place] = values.to_numpy() if hashes else hash_ids(values)
    numeric = np.full((size, len(group.numeric)), np.nan, np.float32)
    for place, each in enumerate(group.numeric):
        if (values := read(each.column or "", "number")) is not None:
            numeric[:, place] = numbers(values)
    tags = tuple(_bags(each, size, read(each.column or "", "text")) for each in group.tags)
    vectors = [_vectors(each, size, read(each.column or "", "vector")) for each in group.vectors]
    return Fields(
        categorical, numeric, tags, np.hstack([np.zeros((size, 0), np.float32), *vectors])
    )


def missing_fields(group: Group, size: int) -> Fields:
    return read_fields(group, size, lambda column, kind: None)


def posted_fields(group: Group, size: int, columns: Mapping[str, Sequence[object]]) -> Fields:
    """The fields of JSON values, by source column. Raises `ValueError` naming a bad column."""
    separators = {each.column: each.separator for each in group.tags}
    widths = {each.column: each.width for each in group.vectors}

    def read(column: str, kind: Kind) -> pa.Array | None:
        if (values := columns.get(column)) is None:
            return None
        try:
            if kind == "number":
                return pa.array(np.array([number_of(value) for value in values], np.float64))
            if kind == "vector":
                vectors = [_posted_vector(value, widths[column]) for value in values]
                return pa.array(vectors, pa.list_(pa.float32()))
            return pa.array([text_of(v, separators.get(column)) for v in values], pa.string())
        except ValueError as error:
            raise ValueError(f'"{column}" {error}') from None

    return read_fields(group, size, read)


def numbers(values: pa.Array | pa.ChunkedArray) -> Floats:
    """As float32: NaN where null, and clipped so that no value becomes infinite."""
    doubles = values.to_numpy(zero_copy_only=False)
    return np.asarray(np.clip(doubles, -_LARGEST, _LARGEST), np.float32)


def split_tags(texts: pa.Array | pa.ChunkedArray, separator: str) -> tuple[Ints, pa.Array]:
    """The offsets and the text of each row's tags, trimmed, with empty ones dropped."""
    lists = pc.split_pattern(_whole(texts).cast(pa.large_string()), separator)
    offsets = offsets_of(pc.fill_null(pc.list_value_length(lists), 0).to_numpy())
    tags = as_text(pc.utf8_trim_whitespace(lists.flatten()))
    return offsets_of(np.asarray(tags.is_valid()))[offsets], tags.drop_null()


def _bags(column: Column, size: int, texts: pa.Array | pa.ChunkedArray | None) -> Bags:
    if texts is None:
        return Bags(np.zeros(size + 1, np.int64), np.zeros(0, np.int64))
    offsets, tags = split_tags(texts, column.separator)
    return Bags(offsets, hash_ids(tags))


def _vectors(column: Column, size: int, lists: pa.Array | pa.ChunkedArray | None) -> Floats:
    vectors = np.full((size, column.width), np.nan, np.float32)
    if lists is not None:
        lengths = pc.fill_null(pc.list_value_length(lists := _whole(lists)), 0).to_numpy()
        whole = lengths == column.width
        values = lists.filter(pa.array(whole)).flatten().to_numpy(zero_copy_only=False)
        vectors[whole] = values.reshape(-1, column.width)
    return vectors


def _posted_vector(value: object, width: int) -> list[float] | None:
    if value is None or value == []:
        return None
    vector = [number_of(each) for each in value] if isinstance(value, list) else []
    if len(vector) != width or not all(abs(each) <= _LARGEST for each in vector):
        raise ValueError(f"is not a list of {width} numbers")
    return vector


def _whole(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
