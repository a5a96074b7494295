"""Recognises times and numbers that are written in a way that a setting must confirm."""

import datetime as dt
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

DECIMAL_COMMA = r"^ *[+-]?[0-9][0-9.' \x{a0}\x{202f}]*,[0-9][0-9,.]* *$"

_DATES = [
    f"{first}{mark}{second}{mark}{year}"
    for year in ("%Y", "%y")
    for mark in "/.-"
    for first, second in (("%d", "%m"), ("%m", "%d"))
]
_DATES += [
    pattern.replace("%b", month)
    for month in ("%b", "%B")
    for pattern in (
        *("%d %b %Y", "%b %d, %Y", "%b %d %Y", "%d-%b-%Y", "%d-%b-%y", "%d/%b/%Y"),
        *("%a, %d %b %Y", "%A, %b %d, %Y"),
    )
]
_DATES += ["%Y-%m-%d", "%Y/%m/%d"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_CLOCKS += [" %H:%M:%S %z", ":%H:%M:%S %z", ", %H:%M:%S", ", %I:%M:%S %p"]


def time_formats(texts: pa.Array) -> list[str]:
    """The patterns that read a spread of the texts: two if day and month could be swapped."""
    distinct = pc.unique(texts.drop_null())
    sample = [each.strip() for each in distinct[:: max(len(distinct) // 200, 1)].to_pylist()]
    patterns = ("".join(parts) for parts in product(_DATES, _CLOCKS))
    fitting = [each for each in patterns if sample and all(_fits(text, each) for text in sample)]
    # "May" is both a short and a long month name.
    return [each for each in fitting if "%B" not in each or each.replace("%B", "%b") not in fitting]


def _fits(text: str, pattern: str) -> bool:
    try:
        dt.datetime.strptime(text, pattern)
    except ValueError:
        return False
    return True
