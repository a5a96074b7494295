"""Features and labels by brute force, written straight from their definitions."""

import datetime as dt
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any
from zoneinfo import ZoneInfo

from rankline.features.section import DAY_MS, milliseconds
from rankline.features.spec import Counter, FeatureSpec

Row = dict[str, Any]


@dataclass(frozen=True, order=True)
class Action:
    time: int
    action: str
    item: str
    user: str
    known: int


@dataclass
class Reference:
    """Rows have `user`, `item` and `ts`, and may have `request`, `arrived` and `type`."""

    spec: FeatureSpec
    impressions: list[Row]
    events: list[Row] = field(default_factory=list)
    items: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        def action(row: Row, name: str, time: int) -> Action:
            return Action(time, name, row["item"], row["user"], max(time, row.get("arrived") or 0))

        self.actions = [action(row, "impression", row["ts"]) for row in self.impressions]
        self.actions += [action(row, row["type"], row["ts"]) for row in self.events]
        for name, label in self.spec.labels.items():
            if label.column and not label.numeric:
                liked = [row for row in self.impressions if row[label.column]]
                delay = milliseconds(label.delay)
                self.actions += [action(row, name, row["ts"] + delay) for row in liked]
        self.actions.sort()

    def day(self, time: int) -> dt.date:
        return dt.datetime.fromtimestamp(time // 1000, ZoneInfo(self.spec.timezone)).date()

    def midnight(self, time: int) -> int:
        start = dt.datetime.combine(self.day(time), dt.time(), ZoneInfo(self.spec.timezone))
        return int(start.timestamp()) * 1000

    def request_time(self, row: Row) -> int:
        if row.get("request") is None:
            return int(row["ts"])
        same = (row["user"], row["request"])
        return int(min(r["ts"] for r in self.impressions if (r["user"], r["request"]) == same))

    def attribute(self, item: str, column: str | None, time: int) -> Any:
        if column is None:
            return item
        versions = [row for row in self.items if row["item"] == item and row["ts"] <= time]
        return max(versions, key=lambda row: row["ts"])[column] if versions else None

    def history(self, user: str, time: int) -> tuple[list[Action], list[Action]]:
        """The long part and the real-time part."""
        spec, cut, held = self.spec, self.midnight(time), 0
        seen = [
            each
            for each in self.actions
            if each.user == user and each.known < time and each.action in spec.history_actions
        ]
        for moment, tied in groupby([a for a in seen if a.time >= cut], lambda a: a.time):
            held += len(list(tied))
            if held > spec.realtime:
                cut, held = moment + 1, 0
        long = [each for each in seen if each.time < cut]
        long = long[max(len(long) - spec.history_length, 0) :]
        oldest = time - milliseconds(spec.max_age)
        return (
            [each for each in long if each.time >= oldest],
            [each for each in seen if each.time >= max(cut, oldest)],
        )

    def counters(self, user: str, item: str, time: int) -> Row:
        values: Row = {}
        for counter in self.spec.cross + self.spec.item_stats:
            values |= self._counter(counter, user, item, time)
        return values

    def _counter(self, counter: Counter, user: str, item: str, time: int) -> Row:
        key = self.attribute(item, counter.column, time)
        matching = [
            each
            for each in self.actions
            if each.known < time
            and (counter.shared or each.user == user)
            and (
                counter.whole_user
                or (key is not None and key == self.attribute(each.item, counter.column, each.time))
            )
        ]

        def inside(action: str, over: str) -> list[int]:
            times, span = [a.time for a in matching if a.action == action], milliseconds(over)
            if counter.shared:
                return [
                    t for t in times if 1 <= (self.day(time) - self.day(t)).days <= span // DAY_MS
                ]
            return [t for t in times if time - span <= t]

        values: Row = {}
        pattern = "{by}_{what}_{over}" if counter.shared else "{what}_by_{by}_{over}"
        for action in counter.actions:
            for over in counter.over:
                done, shown = len(inside(action, over)), len(inside("impression", over))
                values[pattern.format(by=counter.by, what=action, over=over)] = done
                if action != "impression" and "impression" in counter.actions:
                    name = pattern.format(by=counter.by, what=f"{action}_rate", over=over)
                    values[name] = (done + 0.2) / (shown + 2) if done + shown else None
            if counter.recency:
                times = inside(action, max(counter.over, key=milliseconds))
                since = (time - max(times)) // 1000 if times else None
                values[f"seconds_since_{action}_by_{counter.by}"] = since
        return values

    def credited(self, name: str, row: Row) -> bool:
        label = self.spec.labels[name]
        if label.given and not self.credited(label.given, row):
            return False
        if label.column:
            return bool(row[label.column])
        pair = (row["user"], row["item"])
        for event in self.events:
            if (event["user"], event["item"]) != pair or event["type"] != label.action:
                continue
            rivals = [
                other
                for other in self.impressions
                if (other["user"], other["item"]) == pair
                and 0 <= event["ts"] - other["ts"] <= milliseconds(label.within)
                and event.get("request") in (None, other.get("request"))
                and (not label.given or self.credited(label.given, other))
            ]
            if row in rivals and row["ts"] == max(other["ts"] for other in rivals):
                return True
        return False

    def label(self, name: str, row: Row) -> int | None:
        label = self.spec.labels[name]
        if label.column and row[label.column] is None:
            return None
        if label.action:
            end = row["ts"] + milliseconds(label.within)
            logged = {self.day(event["ts"]) for event in self.events}
            first, last = self.day(row["ts"]), self.day(end)
            needed = {first + dt.timedelta(n) for n in range((last - first).days + 1)}
            if end > max(event["ts"] for event in self.events) or not needed <= logged:
                return None
        return int(self.credited(name, row))
