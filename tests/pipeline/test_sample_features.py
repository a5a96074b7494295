"""Stored samples hold what the definitions say, and what a request would be given."""

import datetime as dt
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from rankline.features.errors import Refused, UsageError
from rankline.features.fields import posted_fields, split_tags
from rankline.features.ids import MISSING, hash_ids
from rankline.features.request import Timeline, request_samples
from rankline.features.statistics import ItemStatistics
from rankline.features.times import day_of
from rankline.pipeline.samples import plan, readable
from rankline.pipeline.timelines import daily_counts, integers, load_versions, read_actions
from tests.features.reference import Reference

from .sample_logs import DAY, HOUR, MINUTE, ROLES, START, Logs, everything, written_logs

NOON = START + 12 * HOUR
LIKE = {"like": {"column": "liked"}}
CLICK = {"click": {"action": "click", "within": "30m"}}
EVENTS = ROLES | {"action": "type"}


def shown(time: int, item: str = "a", user: str | None = "u", **more: object) -> dict:
    return {"user": user, "item": item, "ts": time, **more}


@pytest.mark.parametrize("seed", range(12))
def test_features_equal_the_brute_force_reference(tmp_path: Path, seed: int) -> None:
    logs, raw = written_logs(tmp_path, seed)
    rows, spec = logs.rows(), logs.project.spec()
    reference = Reference(spec, **raw)
    assert sorted(row["row"] for row in rows) == list(range(len(raw["impressions"])))
    for row in rows:
        logged = raw["impressions"][int(row["row"])]
        user, item, time = logged["user"], logged["item"], reference.request_time(logged)
        clock = dt.datetime.fromtimestamp(time // 1000, ZoneInfo(spec.timezone))
        long, realtime = reference.history(user, time)
        assert row.pop("history") == [each.item for each in long + realtime]
        expected = {"user": user, "item": item, "request": logged.get("request")}
        expected |= {"time": logged["ts"], "row": logged["row"]}
        expected |= {"hour": str(clock.hour), "weekday": str(clock.weekday())}
        expected |= {name: reference.attribute(item, name, time) for name in ("kind", "price")}
        expected |= {name: reference.label(name, logged) for name in spec.labels}
        assert row == pytest.approx(expected | reference.counters(user, item, time))


@pytest.mark.parametrize("seed", range(12, 19))
def test_a_request_gets_the_stored_sample(tmp_path: Path, seed: int) -> None:
    logs, raw = written_logs(tmp_path, seed)
    table = logs.build()
    spec, stored = table.spec, everything(table)
    actions, catalog = read_actions(logs.tables, spec), load_versions(logs.tables, spec, "items")
    counts = daily_counts(actions, spec, catalog)
    for sample in range(len(stored)):
        offline = stored.take(np.array([sample]))
        for place, time in enumerate(offline.time.tolist()):
            logged = raw["impressions"][int(offline.candidate.numeric[place, 1])]
            # No more than a store keeps.
            kept = integers(actions, "time") >= time - spec.lookback
            own = actions.filter(kept & (integers(actions, "user_hash") == offline.user_hash[0]))
            online = request_samples(
                spec,
                user=logged["user"],
                time=time,
                items=hash_ids([logged["item"]]),
                context=posted_fields(spec.context, 1, {"row": [logged["row"]]}),
                timeline=Timeline(
                    *(integers(own, name) for name in ("time", "action_hash", "item_hash")),
                    lambda positions, own=own: own["item"].take(positions).to_pylist(),
                    integers(own, "arrival"),
                ),
                users=load_versions(logs.tables, spec, "users"),
                catalog=catalog,
                statistics=ItemStatistics.on(spec, counts, day_of(time, spec.timezone)),
            )
            seen, same = offline.visible[place], np.testing.assert_array_equal
            same([online.cut, online.long, online.visible], [offline.cut, offline.long, [seen]])
            for name in ("history", "history_time", "history_action"):
                same(getattr(online, name), getattr(offline, name)[:seen])
            same(online.user.categorical, offline.user.categorical)
            same(online.candidate.categorical[0], offline.candidate.categorical[place])
            same(online.candidate.numeric[0], offline.candidate.numeric[place])


def test_samples_do_not_depend_on_the_order_of_rows_or_on_the_tasks(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    logs, raw = written_logs(tmp_path / "one", 1)
    other = Logs(tmp_path / "other", logs.settings)
    for source, rows in raw.items():
        other.write(source, rows[::-2], "b").write(source, rows[-2::-2], "a")
    expected = logs.rows()
    monkeypatch.setattr(plan, "TASK_BYTES", 40_000)
    monkeypatch.setattr(plan, "BATCH_ROWS", 50)
    assert other.rows() == expected
    keys = everything(other.build()).key
    assert keys.tolist() == everything(logs.build()).key.tolist()
    assert len(set(keys.tolist())) == len(keys)


def test_of_events_around_a_request_only_the_earlier_is_history(tmp_path: Path) -> None:
    logs = Logs(tmp_path, {"sources": {"impressions": ROLES, "events": EVENTS}, "labels": CLICK})
    clicks = [shown(NOON + step, f"at{step}", type="click") for step in (-1, 0, 1)]
    (row,) = logs.write("impressions", [shown(NOON)]).write("events", clicks).rows()
    assert (row["history"], row["click_by_user_1h"]) == (["at-1"], 1)


def test_a_click_is_not_seen_before_it_arrives(tmp_path: Path) -> None:
    sources = {"impressions": ROLES, "events": EVENTS | {"arrival": "arrived"}}
    logs = Logs(tmp_path, {"sources": sources, "labels": CLICK})
    logs.write("events", [shown(NOON, type="click", arrived=NOON + 10 * MINUTE)])
    rows = logs.write("impressions", [shown(NOON + 5 * MINUTE), shown(NOON + 11 * MINUTE)]).rows()
    assert [(row["history"], row["click_by_item_1h"]) for row in rows] == [([], 0), (["a"], 1)]


def test_a_label_acts_at_its_own_time_but_never_before_its_impression(tmp_path: Path) -> None:
    labels = {"like": {"column": "liked", "time": "at"}}
    logs = Logs(tmp_path, {"sources": {"impressions": ROLES}, "labels": labels})
    rows = [
        shown(NOON, "slow", liked=1, at=NOON + 3 * DAY),
        shown(NOON + HOUR, "early", liked=1, at=NOON),
        shown(NOON + 2 * HOUR, "unstated", liked=1, at=None),
        shown(NOON + 4 * DAY, "slow", liked=0, at=None),
    ]
    found = logs.write("impressions", rows).rows()
    assert [row["history"] for row in found] == [[], [], ["early"], ["early", "unstated", "slow"]]
    assert found[-1]["item_like_7d"] == 1


def test_every_kind_of_label_and_weights(tmp_path: Path) -> None:
    labels = {
        "good": {"column": "stars", "at_least": 4},
        "kept": {"column": "fate", "in": ["saved", 7], "given": "good"},
        "watched": {"column": "seconds", "numeric": True},
        "spent": {"action": "order", "within": "1h", "numeric": True, "value": "amount"},
    }
    sources = {"impressions": ROLES | {"weight": "w"}, "events": EVENTS}
    logs = Logs(tmp_path, {"sources": sources, "labels": labels})
    rows = [
        shown(NOON, "a", stars=4.0, fate="7", seconds=12.5, w=2.0),
        shown(NOON + 1, "b", stars=3.9, fate="saved", seconds=None, w=None),
        shown(NOON + 2, "c", stars=None, fate="saved", seconds=0.0, w=0.0),
    ]
    orders = [(1, 5.0), (2, 2.5), (3, None), (2 * HOUR, 9.0)]
    logs.write("events", [shown(NOON + at, type="order", amount=paid) for at, paid in orders])
    found = [
        [row[name] for name in [*labels, "w"]] for row in logs.write("impressions", rows).rows()
    ]
    assert found == [[1, 1, 12.5, 7.5, 2], [0, 0, None, 0, 1], [None, None, 0, 0, 0]]
    with pytest.raises(Refused, match='"w" holds -1'):
        logs.write("impressions", [rows[0] | {"w": -1.0}], "bad").build()


def test_a_threshold_is_reached_in_float32_too(tmp_path: Path) -> None:
    labels = {"long": {"column": "share", "at_least": 0.7}}
    logs = Logs(tmp_path, {"sources": {"impressions": ROLES}, "labels": labels})
    shares = [0.7, np.float32(0.7).item(), 0.6999]
    logs.write("impressions", [shown(NOON + at, share=each) for at, each in enumerate(shares)])
    assert [row["long"] for row in logs.rows()] == [1, 1, 0]


def test_a_column_label_waits_for_its_given_action_whatever_its_value(tmp_path: Path) -> None:
    labels = CLICK | {"like": {"column": "liked", "given": "click"}}
    logs = Logs(tmp_path, {"sources": {"impressions": ROLES, "events": EVENTS}, "labels": labels})
    logs.write("impressions", [shown(NOON, "a", liked=1), shown(NOON + 1, "b", liked=0)])
    logs.write("events", [shown(NOON + MINUTE, type="click")])
    assert [row["like"] for row in logs.rows()] == [None, None]
    logs.write("events", [shown(NOON + HOUR, "c", type="click")], "later")
    assert [row["like"] for row in logs.rows()] == [1, 0]


def test_a_column_label_named_like_a_logged_action_is_refused(tmp_path: Path) -> None:
    logs = Logs(tmp_path, {"sources": {"impressions": ROLES, "events": EVENTS}, "labels": LIKE})
    logs.write("impressions", [shown(NOON, liked=1)]).write("events", [shown(NOON, type="like")])
    with pytest.raises(UsageError, match="also an action"):
        logs.build()


def test_tags_vectors_crosses_and_user_versions(tmp_path: Path) -> None:
    features = {
        "user": {"categorical": ["city"]},
        "item": {"categorical": ["city"], "tags": {"genres": "|"}, "vectors": {"look": 2}},
        "context": {"categorical": ["page"], "tags": {"words": " "}, "clock": False},
        "id_crosses": [["city", "page"]],
    }
    sources = {"impressions": ROLES, "users": {"key": "id", "time": "ts"}, "items": {"key": "id"}}
    logs = Logs(tmp_path, {"sources": sources, "labels": LIKE, "features": features})
    moves = [("Oslo", START), ("Rome", NOON + 1)]
    logs.write("users", [{"id": "u", "city": city, "ts": time} for city, time in moves])
    logs.write("items", [{"id": "a", "city": "Bern", "genres": "x| y||", "look": [1.0, 2.0]}])
    rows = [
        shown(NOON, "a", liked=0, page="home", words="hot soup"),
        shown(NOON + 1, "new", liked=0, page=None, words=None),
    ]
    names = ["city", "item.city", "genres", "look", "words", "city_x_page"]
    assert [[row[name] for name in names] for row in logs.write("impressions", rows).rows()] == [
        ["Oslo", "Bern", ["x", "y"], [1, 2], ["hot", "soup"], "Oslo|home"],
        ["Rome", None, [], None, [], "Rome|"],
    ]
    assert len(everything(logs.build())) == 2


def test_null_empty_and_all_null_tag_lists_are_no_tags(tmp_path: Path) -> None:
    features = {"context": {"tags": {"words": "|"}}}
    logs = Logs(tmp_path, {"sources": {"impressions": ROLES}, "labels": LIKE, "features": features})
    lists = [None, [], [None], ["a", None, "b"]]
    rows = [shown(NOON + at, liked=0, words=each) for at, each in enumerate(lists)]
    found = logs.write("impressions", rows).rows()
    assert [row["words"] for row in found] == [[], [], [], ["a", "b"]]


def test_tags_of_a_sliced_chunked_column_keep_their_rows() -> None:
    texts = pa.chunked_array([["x|y|z", "a|b"], [None, "c|d|e", "x"]])[1:4]
    offsets, tags = split_tags(texts, "|")
    assert (offsets.tolist(), tags.to_pylist()) == ([0, 2, 2, 5], list("abcde"))


def test_a_click_logged_before_its_impression_and_sent_again_counts_once(tmp_path: Path) -> None:
    sources = {"impressions": ROLES, "events": EVENTS | {"unique": ["id"]}}
    logs = Logs(tmp_path, {"sources": sources, "labels": CLICK})
    click = shown(NOON + 1, type="click", id="e1")
    logs.write("events", [click, shown(NOON + 2 * HOUR, user="v", type="click", id="e2")])
    assert logs.write("impressions", [shown(NOON + HOUR, "b")]).rows()[0]["history"] == ["a"]
    logs.write("impressions", [shown(NOON)], "late").write("events", [click], "again")
    found = [(row["click"], row["history"], row["click_by_user_7d"]) for row in logs.rows()]
    assert found == [(1, [], 0), (0, ["a"], 1)]


def test_a_click_100_ns_after_its_impression_is_its_label_and_not_its_past(tmp_path: Path) -> None:
    sources = {"impressions": ROLES, "events": EVENTS}
    logs = Logs(tmp_path, {"sources": sources, "labels": CLICK})
    times = [NOON * 10**6 + 900_100, (NOON + HOUR) * 10**6]
    logs.write("events", [shown(time, type="click") for time in times])
    [row] = logs.write("impressions", [shown(NOON * 10**6 + 900_000)]).rows()
    assert (row["time"], row["click"], row["history"], row["click_by_item_1h"]) == (NOON, 1, [], 0)


def test_long_histories_are_written_a_few_rows_at_a_time(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    logs = Logs(tmp_path, {"sources": {"impressions": ROLES}, "labels": LIKE})
    whole = logs.write("impressions", [shown(NOON + n * HOUR, liked=1) for n in range(40)]).rows()
    monkeypatch.setattr(readable, "TOKENS", 100)
    parts = readable.readable_rows(logs.build(), logs.tables)
    assert max(len(part["history"].combine_chunks().flatten()) for part in parts) <= 100
    assert logs.rows() == whole


@pytest.mark.parametrize("named_in", ["impressions", "events"])
def test_anonymous_rows_are_never_one_person(tmp_path: Path, named_in: str) -> None:
    sources = {"impressions": ROLES | {"request": "r"}, "events": EVENTS | {"request": "r"}}
    sources[named_in] |= {"anonymous": [""]}
    logs = Logs(tmp_path, {"sources": sources, "labels": CLICK})
    rows = [shown(NOON + at * MINUTE, user=None, r=r) for at, r in enumerate(["p", "q", None])]
    clicks = [shown(NOON + MINUTE + 1, user=None, r="p"), shown(NOON + HOUR, user="u", r="z")]
    logs.write("events", [click | {"type": "click"} for click in clicks])
    found = sorted(logs.write("impressions", rows).rows(), key=lambda row: row["time"])
    assert [row["click"] for row in found] == [1, 0, None]
    assert all(not (row["user"] or row["history"] or row["impression_by_user_7d"]) for row in found)
    assert everything(logs.build()).user.categorical.tolist() == [[MISSING]] * 3


@pytest.mark.parametrize("roles", [{}, {"user": "user"}, {"item": "item"}])
def test_a_table_without_time_keeps_its_order(tmp_path: Path, roles: dict) -> None:
    features = {"context": {"categorical": ["c"], "numeric": ["n"]}}
    logs = Logs(tmp_path, {"sources": {"impressions": roles}, "labels": LIKE, "features": features})
    rows = [{"user": "u", "item": n % 7, "c": n % 3, "n": n, "liked": n % 2} for n in range(5000)]
    found = (
        logs.write("impressions", rows[2000:], "b").write("impressions", rows[:2000], "a").rows()
    )
    assert [(row["n"], row["c"], row["like"]) for row in found] == [
        (n, str(n % 3), n % 2) for n in range(5000)
    ]
    table = logs.build()
    assert len(table.units()) > 1
    assert everything(table).time.tolist() == list(range(5000))


def test_a_timed_table_without_users_has_item_statistics(tmp_path: Path) -> None:
    roles = {"item": "item", "time": "ts"}
    logs = Logs(tmp_path, {"sources": {"impressions": roles}, "labels": LIKE})
    rows = logs.write("impressions", [shown(NOON + n * DAY, liked=1) for n in range(3)]).rows()
    assert [row["item_like_7d"] for row in rows] == [0, 1, 2]


def purchases(root: Path, **features: object) -> tuple[Logs, list[dict]]:
    settings = {"sources": {"impressions": ROLES}, "labels": {"buy": {"negatives": 3}}}
    rows = [
        shown(
            START + n // 2 * HOUR, f"i{n * 7 % (10 + n // 4)}", f"u{n // 2 % 3}", shop=n // 2, n=n
        )
        for n in range(200)
    ]
    return Logs(root, settings | {"features": features}).write("impressions", rows), rows


def test_negatives_are_items_that_existed_and_leave_no_trace(tmp_path: Path) -> None:
    logs, bought = purchases(tmp_path, context={"categorical": ["shop"]})
    rows = logs.rows()
    assert sum(row["buy"] for row in rows) == 200
    assert 590 <= len(rows) - 200 <= 600
    for row in rows:
        own = [each for each in bought if each["user"] == row["user"]]
        basket = [each for each in own if each["ts"] == row["time"]]
        assert row["shop"] == str(basket[0]["shop"])
        assert row["buy"] == (row["item"] in [each["item"] for each in basket])
        same = [each["ts"] for each in bought if each["item"] == row["item"]]
        assert min(same) <= row["time"]
        assert row["item_impression_7d"] == sum(t // DAY < row["time"] // DAY for t in same)
        past = sorted((each["ts"], each["item"]) for each in own if each["ts"] < row["time"])
        assert row["history"] == [item for _, item in past]


def test_negatives_refuse_context_that_describes_the_item(tmp_path: Path) -> None:
    with pytest.raises(Refused, match='"n" differs between the rows of one request'):
        purchases(tmp_path, context={"numeric": ["n"]})[0].build()


def test_history_is_stored_once_and_a_bot_is_split(tmp_path: Path) -> None:
    features = {"history": {"length": 1000}, "max_candidates": 500}
    settings = {"sources": {"impressions": ROLES, "events": EVENTS}, "labels": CLICK}
    logs = Logs(tmp_path, settings | {"features": features})
    logs.write("events", [shown(START - 1 - n, f"e{n}", type="click") for n in range(1000)])
    table = logs.write("impressions", [shown(NOON + n, f"i{n}") for n in range(1001)]).build()
    samples = everything(table)
    assert np.diff(samples.candidate_offsets).tolist() == [500, 500, 1]
    assert len(samples.history_time) == 3 * 1000
