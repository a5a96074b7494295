"""The feature and label settings with every default filled in.

Stored samples are keyed by a spec's fingerprint and every model carries its own, so a spec says
all that is needed to build the same samples again. `resolve.py` makes one from a project file.
"""

from collections import defaultdict
from functools import cached_property
from typing import Literal

from .config import IMPRESSION, Label, Smoothing
from .layout import Feature, Layout, Origin, Side, Task
from .section import DAY_MS, Duration, Section, milliseconds

Kind = Literal["text", "number", "time", "vector"]

LONGEST_DAY_MS = 2 * DAY_MS
"""No day of any zone lasts longer."""


class Column(Section):
    """A feature read from a source. `name` differs from `column` only where names would clash."""

    name: str
    column: str | None
    """None for the user's or item's id."""
    separator: str = ""
    width: int = 1
    fixed: str | None = None
    """The value that scoring uses, for a feature known only in logs."""


class Group(Section):
    """The features of one source."""

    categorical: tuple[Column, ...] = ()
    numeric: tuple[Column, ...] = ()
    tags: tuple[Column, ...] = ()
    vectors: tuple[Column, ...] = ()


class Counter(Section):
    """Counts of actions that share a key with the candidate: one user's, or with `shared` all."""

    by: str
    """The key as the project file writes it."""
    column: str | None = None
    """The item column that is the key; None for the item itself, or with `whole_user` no key."""
    whole_user: bool = False
    shared: bool = False
    count: tuple[str, ...]
    """The actions as feature names spell them."""
    actions: tuple[str, ...]
    """The same actions as timelines spell them."""
    over: tuple[Duration, ...]
    rates: bool = False
    recency: bool = False

    @cached_property
    def windows(self) -> tuple[int, ...]:
        return tuple(map(milliseconds, self.over))

    @cached_property
    def rated(self) -> tuple[int, ...]:
        """The positions of the actions that have a rate."""
        if not self.rates or IMPRESSION not in self.actions:
            return ()
        return tuple(place for place, action in enumerate(self.actions) if action != IMPRESSION)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The counts (by action, then window), the rates likewise, then the recencies."""
        pattern = "{by}_{what}_{over}" if self.shared else "{what}_by_{by}_{over}"
        counted = [*self.count, *(f"{self.count[place]}_rate" for place in self.rated)]
        names = [
            pattern.format(by=self.by, what=what, over=over)
            for what in counted
            for over in self.over
        ]
        if self.recency:
            names += [f"seconds_since_{action}_by_{self.by}" for action in self.count]
        return tuple(names)


class FeatureSpec(Section):
    format: Literal[1] = 1
    timezone: str = "UTC"
    timed: bool = True
    """False for a table with no time, whose rows keep their file order."""
    requests: bool = False
    """Whether impressions name their request."""
    weight: str | None = None
    """The impression column that holds each row's weight."""
    version: str | None = None
    """The impression column that logs which model version served the row."""
    labels: dict[str, Label]
    user: Group = Group()
    item: Group = Group()
    context: Group = Group()
    clock: tuple[str, ...] = ()
    """The names of the hour and the weekday, or nothing."""
    id_crosses: tuple[tuple[str, ...], ...] = ()
    item_id: str = "item"
    """The name under which history tokens carry the item."""
    history_actions: tuple[str, ...] = ()
    """Sorted, which is their order among actions of one time. Empty: there is no history."""
    history_length: int = 0
    realtime: int = 0
    max_age: Duration = "365d"
    cross: tuple[Counter, ...] = ()
    item_stats: tuple[Counter, ...] = ()
    smoothing: Smoothing = Smoothing()
    max_candidates: int = 512

    @cached_property
    def layout(self) -> Layout:
        def listed(kind: str, *origins: Origin) -> tuple[Feature, ...]:
            return tuple(
                Feature(column.name, origin, column.width)
                for origin in origins
                for column in getattr(getattr(self, origin), kind)
            )

        made = [Feature(name, "context") for name in self.clock]
        made += [Feature("_x_".join(names), "cross") for names in self.id_crosses]
        counted = [Feature(name, "cross") for each in self.cross for name in each.names]
        counted += [Feature(name, "item_stats") for each in self.item_stats for name in each.names]
        carried = [self.item_id, *(each.name for each in self.item.categorical if each.column)]
        return Layout(
            user=Side(*(listed(kind, "user") for kind in Group.model_fields)),
            history=tuple(Feature(name, "item") for name in carried if self.history_actions),
            candidate=Side(
                categorical=(*listed("categorical", "item", "context"), *made),
                numeric=(*listed("numeric", "item", "context"), *counted),
                tags=listed("tags", "item", "context"),
                vectors=listed("vectors", "item", "context"),
            ),
            tasks=tuple(map(self._task, self.labels)),
        )

    def _task(self, name: str) -> Task:
        label = self.labels[name]
        factor = list(self.labels).index(label.given) if label.product and label.given else None
        return Task(name, label.numeric, label.weight, factor)

    @cached_property
    def catalog(self) -> Group:
        """What is joined from the items: the id, the categories, then keys that are no feature."""
        columns = [each.column for each in self.item.categorical]
        columns += [each.column for each in self.cross + self.item_stats]
        joined = dict.fromkeys([None, *columns])
        categorical = tuple(Column(name=each or self.item_id, column=each) for each in joined)
        return self.item.model_copy(update={"categorical": categorical})

    def catalog_position(self, column: str | None) -> int:
        """Where an item column lies among the catalog's categorical values."""
        return [each.column for each in self.catalog.categorical].index(column)

    @property
    def sampled(self) -> bool:
        """Whether negatives are sampled, so that metrics do not describe real traffic."""
        return any(label.negatives for label in self.labels.values())

    @cached_property
    def actions(self) -> tuple[str, ...]:
        """The actions that history and cross features read, with those of the history first."""
        counted = [action for each in self.cross for action in each.actions]
        return tuple(dict.fromkeys([*self.history_actions, *counted]))

    def lookback_of(self, action: str) -> int:
        """How many milliseconds of a user's past with this action a request needs."""
        spans = [max(each.windows) for each in self.cross if action in each.actions]
        if action in self.history_actions:
            # The cut depends on all of the request's day, however short `max_age` is.
            spans += [milliseconds(self.max_age), LONGEST_DAY_MS]
        return max(spans, default=0)

    @cached_property
    def lookback(self) -> int:
        """How many milliseconds of a user's timeline a request needs."""
        return max(map(self.lookback_of, self.actions), default=0)

    @cached_property
    def stat_days(self) -> int:
        """How many whole days of counts a request needs."""
        return max((max(each.windows) // DAY_MS for each in self.item_stats), default=0)

    @cached_property
    def stat_columns(self) -> tuple[str | None, ...]:
        """The item columns by which daily counts are kept; None is the item itself."""
        return tuple(dict.fromkeys(each.column for each in self.item_stats))

    def columns(self, source: str) -> dict[str, set[Kind]]:
        """The columns of a source that samples read besides its ids and times, and as what."""
        kinds: dict[str | None, set[Kind]] = defaultdict(set)
        group = self._group(source)
        for each in group.categorical + group.tags:
            kinds[each.column].add("text")
        for each in group.numeric:
            kinds[each.column].add("number")
        for each in group.vectors:
            kinds[each.column].add("vector")
        for label in self.labels.values():
            if source == "impressions":
                kinds[label.column].add("number" if label.among is None else "text")
                kinds[label.time].add("time")
                kinds[self.weight].add("number")
            elif source == "events":
                kinds[label.value].add("number")
        return {column: kind for column, kind in kinds.items() if column is not None}

    def separators(self, source: str) -> dict[str, str]:
        """What parts the values of each of a source's tag columns."""
        return {each.column: each.separator for each in self._group(source).tags if each.column}

    def _group(self, source: str) -> Group:
        groups = {"impressions": self.context, "users": self.user, "items": self.catalog}
        return groups.get(source, Group())
