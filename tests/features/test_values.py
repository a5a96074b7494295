import datetime as dt
import decimal
import math
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from rankline.features.text import as_numbers, as_text, as_vectors, number_of, text_of
from rankline.features.time_text import parse_times
from rankline.features.times import day_numbers, day_of, day_start, instants, numbered_day

MOMENT = 1_773_480_600_123  # 2026-03-14 09:30:00.123 UTC


def times(values, zone="UTC", pattern=None, kind=None):
    return parse_times(pa.array(values, kind), zone, pattern).to_pylist()


def test_ids_that_look_alike_stay_apart():
    ids = [
        "007",
        "7",
        "1e3",
        "1000",
        "NA",
        "0",
        "null",
        "7.5",
        "07.0",
        " 7",
        "18446744073709551615",
    ]
    assert as_text(pa.array(ids)).to_pylist() == ids == [text_of(each) for each in ids]


@pytest.mark.parametrize(
    "seven",
    [
        pa.array([7, None], pa.int32()),
        pa.array([7, None], pa.uint64()),
        pa.array([7.0, math.nan]),
        pa.array([7.0, None], pa.float32()),
        pa.array(["7.0", ""]),
        pa.array([b"7", None]),
        pa.array(["7", None]).dictionary_encode(),
        pa.array([decimal.Decimal("7.00"), None]),
    ],
    ids=lambda array: str(array.type),
)
def test_seven_is_one_id_in_any_type(seven):
    assert as_text(seven).to_pylist() == ["7", None]


def test_single_values_and_arrays_agree():
    for value in [7, -1, 0, 2**63 - 1, 7.0, -0.0, 0.25, 1e-7, 1e19, True, "True", "", "9.0", None]:
        assert as_text(pa.array([value]))[0].as_py() == text_of(value), value
    lists = [["a", None, "", "9.0"], [], None, ["b"]]
    joined = ["a|9", None, None, "b"]
    assert as_text(pa.array([["x"], *lists])[1:], "|").to_pylist() == joined
    assert [text_of(each, "|") for each in lists] == joined

    words = ["1.5", " 2 ", "-3e2", "+4", ".5", "5.", "TRUE", "no", "NA", "", "nan", "inf", "1e999"]
    for batch in [words, *([word] for word in words)]:
        numbers, wrong = as_numbers(pa.array(batch))
        assert not wrong.any()
        np.testing.assert_equal(numbers.to_numpy(False), [number_of(word) for word in batch])
    for word in ["1,5", "abc", "1_000", "0x10", "$5"]:
        assert as_numbers(pa.array([word]))[1].all()
        with pytest.raises(ValueError, match="not a number"):
            number_of(word)


def test_the_decimal_mark_decides_what_the_other_mark_is():
    assert as_numbers(pa.array(["1.234,5", "1,5", "1.234", "1 234"]), ",")[0].to_pylist() == [
        *(1234.5, 1.5, 1234, 1234)
    ]
    numbers, wrong = as_numbers(pa.array(["1,234.5", "1,5"]), ".")
    assert (numbers[0].as_py(), wrong.tolist()) == (1234.5, [False, True])


def test_vectors_come_as_lists_or_text():
    for values in ([[1, 2], None, [], [1], [1, None]], ["[1, 2]", None, "[]", "1", "1 x"]):
        vectors, wrong = as_vectors(pa.array(values), 2)
        assert vectors.to_pylist() == [[1, 2], None, None, None, None]
        assert wrong.tolist() == [False, False, False, True, True]


SPELLINGS = [
    "2026-03-14T09:30:00.123Z",
    "2026-03-14 09:30:00.123999999",
    "2026-03-14T17:30:00.123+08:00",
    "2026-03-14T04:00:00,123-0530",
    "2026/3/14 9:30:00.123 UTC",
    "20260314T093000.123Z",
    "1773480600.123",
    "1773480600123",
    "1773480600123.0",
    "1.773480600123e12",
    "1773480600123999",
    " 1773480600123999999 ",
]


def test_every_spelling_of_a_time_is_one_millisecond():
    assert times(SPELLINGS) == [MOMENT] * len(SPELLINGS)
    assert [times([each])[0] for each in SPELLINGS] == [MOMENT] * len(SPELLINGS)
    assert times([MOMENT / 1000, float(MOMENT)]) == [MOMENT] * 2
    assert times([MOMENT // 1000, MOMENT * 1000]) == [MOMENT - 123, MOMENT]
    assert times([20260314, 20260314093000]) == [MOMENT - 34_200_123, MOMENT - 123]
    assert times([dt.date(2026, 3, 14)], "Asia/Shanghai") == [MOMENT - 34_200_123 - 28_800_000]


def test_nanoseconds_round_down_to_a_tie():
    close = [MOMENT * 10**6 + 999_800, MOMENT * 10**6 + 999_900]
    assert times(close, kind=pa.timestamp("ns", "UTC")) == times(close) == [MOMENT] * 2


def test_what_is_no_time_is_null():
    wrong = ["", None, "soon", "2026-02-30", "03/04/2026", "45000.5", "0", "-5", "1.77348E+12"]
    assert times(wrong) == [None] * len(wrong)
    assert times([5, None], pattern="s") == [5000, None]


def test_a_pattern_reads_other_spellings():
    assert times(["14/03/2026 17:30:00.123"], "Asia/Shanghai", "%d/%m/%Y %H:%M:%S.%f") == [MOMENT]
    assert times(["14 Mar 2026 10:30 +0100"], "Asia/Tokyo", "%d %b %Y %H:%M %z") == [MOMENT - 123]
    assert times(["03/14/2026", "x"], pattern="%m/%d/%Y") == [MOMENT - 34_200_123, None]


def test_daylight_saving_takes_the_earlier_hour_and_skips_forward():
    naive = ["2025-11-02 01:30:00", "2025-03-09 02:30:00"]
    expected = times(["2025-11-02T05:30:00Z", "2025-03-09T03:30:00-04:00"])
    assert times(naive, "America/New_York") == expected
    assert times([*naive, "x"], "America/New_York") == [*expected, None]


@pytest.mark.parametrize("zone", ["America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_days_agree_with_the_standard_library(zone):
    moments = np.random.default_rng(0).integers(1_483_228_800_000, 1_546_300_800_000, 2000)
    clocks = [dt.datetime.fromtimestamp(each // 1000, ZoneInfo(zone)) for each in moments]
    days = [each.date() for each in clocks]
    assert list(map(numbered_day, day_numbers(moments, zone))) == days
    for each in set(days):
        start = day_start(each, zone)
        assert day_of(start, zone) == each != day_of(start - 1, zone)
    naive = [dt.datetime.fromtimestamp(each // 1000, dt.UTC) for each in moments]
    expected = [int(each.replace(tzinfo=ZoneInfo(zone)).timestamp()) for each in naive]
    assert (instants(moments, zone) // 1000).tolist() == expected
