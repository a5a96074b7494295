"""Fills in the defaults of the `features` and `labels` sections, and refuses what cannot work."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .config import IMPRESSION, Columns, Cross, FeaturesConfig, History, ItemStats, Label
from .errors import UsageError
from .section import DAY_MS, milliseconds
from .spec import Column, Counter, FeatureSpec, Group

ROW_COLUMNS = ("user", "item", "request", "time", "history")
"""What `rankline features` writes besides labels and features."""


def resolve(
    features: FeaturesConfig,
    labels: Mapping[str, Label],
    *,
    timezone: str = "UTC",
    user_id: str | None = None,
    item_id: str | None = None,
    user_key: str | None = None,
    item_key: str | None = None,
    timed: bool = True,
    requests: bool = False,
    events: bool = False,
    weight: str | None = None,
    version: str | None = None,
) -> FeatureSpec:
    """The spec of a project.

    `user_id` and `item_id` name the impressions' id columns, and `user_key` and `item_key` those
    of the user and item sources. Each is None where the project has no such column or source.
    """
    joinable = timed and user_id is not None and item_id is not None
    _check_labels(labels, events=events, joinable=joinable)
    actions = _Actions(labels, events)
    users, items = _Source("user", user_id, user_key), _Source("item", item_id, item_key)
    cross = _cross(features, actions, users, items, timed)
    item_stats = _item_stats(features, actions, items, timed)
    history = _history(features.history, actions, joinable)

    names = _Names({*ROW_COLUMNS, *labels})
    for name in (name for counter in cross + item_stats for name in counter.names):
        if names.claim(name) != name:
            raise UsageError(f'features: two entries both make "{name}". Remove one of them.')
    user = users.group(features.user, names)
    item = items.group(features.item, names)
    carried = next((each.name for each in item.categorical if each.column is None), None)
    context = _context(features, names)
    dials = ("hour", "weekday") if timed and features.context.clock else ()
    clock = tuple(names.claim(name, "clock") for name in dials)
    known = [each.name for group in (user, item, context) for each in group.categorical]
    _check_id_crosses(features.id_crosses, [*known, *clock], names)

    spec = FeatureSpec(
        timezone=timezone,
        timed=timed,
        requests=requests,
        weight=weight,
        version=version,
        labels=dict(labels),
        user=user,
        item=item,
        context=context,
        clock=clock,
        id_crosses=features.id_crosses,
        item_id=carried or names.claim(item_id or "item", "history"),
        history_actions=history,
        history_length=features.history.length if history else 0,
        realtime=features.history.realtime if history else 0,
        max_age=features.history.max_age,
        cross=cross,
        item_stats=item_stats,
        smoothing=features.smoothing,
        max_candidates=features.max_candidates,
    )
    if user == item == context == Group() and not (clock or cross or item_stats):
        raise UsageError(
            "features: the project has no feature to learn from. "
            "List impression columns under features.context."
        )
    return spec


def _check_labels(labels: Mapping[str, Label], *, events: bool, joinable: bool) -> None:
    if not labels:
        raise UsageError("labels: name at least one, for example click: {column: is_click}.")
    event_actions = {label.action for label in labels.values()}
    for name, label in labels.items():
        place = f"labels.{name}"
        if name in (*ROW_COLUMNS, IMPRESSION):
            raise UsageError(f'{place}: "{name}" has a meaning of its own. Rename the label.')
        if label.column and name in event_actions:
            raise UsageError(
                f'{place}: "{name}" is also an action in sources.events. Rename the label.'
            )
        if label.action and not events:
            raise UsageError(f"{place}: an action label needs sources.events. Add that source.")
        if (label.action or label.negatives) and not joinable:
            raise UsageError(f"{place}: set user, item and time in sources.impressions.")
        if label.negatives and any(other.negatives for other in labels.values() if other != label):
            raise UsageError(f"{place}: only one number of negatives can be sampled. Keep one.")
        chain = [name]
        while (given := labels[chain[-1]].given) is not None:
            if given not in labels or labels[given].numeric:
                choices = ", ".join(other for other in labels if not labels[other].numeric)
                raise UsageError(
                    f'labels.{chain[-1]}.given: "{given}" is not a 0/1 label. '
                    f"Choose from {choices}."
                )
            if given in chain:
                circle = " -> ".join([*chain, given])
                raise UsageError(f"{place}.given: {circle} is a circle. Remove one given.")
            chain.append(given)


@dataclass
class _Names:
    """Hands out feature names, so that no two features share one."""

    taken: set[str]

    def claim(self, name: str, prefix: str = "feature") -> str:
        while name in self.taken:
            name = f"{prefix}.{name}"
        self.taken.add(name)
        return name


@dataclass(frozen=True)
class _Actions:
    """The actions that a project's timelines can hold."""

    labels: Mapping[str, Label]
    events: bool

    @property
    def of_labels(self) -> tuple[str, ...]:
        return _distinct(
            label.action or (IMPRESSION if label.negatives else name)
            for name, label in self.labels.items()
            if label.action or not label.numeric
        )

    def counted(self, written: tuple[str, ...] | None) -> tuple[str, ...]:
        return _distinct((IMPRESSION, *self.of_labels) if written is None else written)

    def stored(self, name: str, place: str) -> str:
        """The timeline's name for an action. A label's name stands for its action."""
        label = self.labels.get(name)
        if label and label.negatives:
            return IMPRESSION
        if label and label.action and name not in self.of_labels:
            return label.action
        if not self.events and name not in (IMPRESSION, *self.of_labels):
            choices = ", ".join(self.counted(None))
            raise UsageError(
                f'{place}: no action is named "{name}". '
                f"Choose from {choices}, or add sources.events."
            )
        return name


@dataclass(frozen=True)
class _Source:
    """Where the columns of one side come from."""

    origin: str
    id_column: str | None = None
    key: str | None = None
    fixed: Mapping[str, str] = field(default_factory=dict)

    def column(self, name: str, place: str) -> str | None:
        """The source column behind a name; None for the id."""
        if self.origin == "context":
            return name
        if self.id_column is None:
            raise UsageError(
                f'{place}: "{name}" needs sources.impressions.{self.origin}. Set that, or list '
                "columns of the impression row under features.context."
            )
        if name in (self.id_column, self.key):
            return None
        if self.key is None:
            raise UsageError(
                f'{place}: "{name}" needs sources.{self.origin}s. Add that source, or list '
                "columns of the impression row under features.context."
            )
        return name

    def group(self, columns: Columns, names: _Names) -> Group:
        place = f"features.{self.origin}"

        def feature(name: str, separator: str = "", width: int = 1, ids: bool = False) -> Column:
            column = self.column(name, place)
            if column is None and not ids:
                raise UsageError(f'{place}: "{name}" is the id. List it under categorical.')
            # An id column called `user` is the row's own `user`, so the two do not clash.
            own = column is None and name == self.origin
            return Column(
                name=name if own else names.claim(name, self.origin),
                column=column,
                separator=separator,
                width=width,
                fixed=self.fixed.get(name),
            )

        if "" in columns.tags.values():
            raise UsageError(f'{place}.tags: a separator is empty. Write one, such as "|".')
        categorical = columns.categorical
        if categorical is None:
            categorical = (self.id_column,) if self.id_column else ()
        return Group(
            categorical=tuple(feature(name, ids=True) for name in _distinct(categorical)),
            numeric=tuple(map(feature, _distinct(columns.numeric))),
            tags=tuple(feature(name, separator) for name, separator in columns.tags.items()),
            vectors=tuple(feature(name, width=width) for name, width in columns.vectors.items()),
        )


def _context(features: FeaturesConfig, names: _Names) -> Group:
    context, fixed = features.context, features.context.train_only
    for name, value in fixed.items():
        place = f"features.context.train_only.{name}"
        if name in context.tags or name in context.vectors:
            raise UsageError(f"{place}: only a categorical or numeric feature can be train-only.")
        if name in context.numeric:
            try:
                float(value)
            except ValueError:
                raise UsageError(f'{place}: "{value}" is not a number. Write one.') from None
    categorical = (*(context.categorical or ()), *(n for n in fixed if n not in context.numeric))
    listed = context.model_copy(update={"categorical": categorical})
    return _Source("context", fixed=fixed).group(listed, names)


def _history(history: History, actions: _Actions, joinable: bool) -> tuple[str, ...]:
    if history.actions and not joinable:
        raise UsageError(
            "features.history: set user, item and time in sources.impressions, "
            "or write history: []."
        )
    if not joinable or history.length + history.realtime == 0:
        return ()
    written = actions.of_labels if history.actions is None else history.actions
    return tuple(sorted({actions.stored(name, "features.history.actions") for name in written}))


def _cross(
    features: FeaturesConfig, actions: _Actions, users: _Source, items: _Source, timed: bool
) -> tuple[Counter, ...]:
    entries, usable = features.cross, timed and users.id_column is not None
    if entries is None:
        keys = ["user", *(["item"] if items.id_column else [])]
        keys += [by for by in features.item.categorical or () if items.column(by, "features.item")]
        entries = tuple(Cross(by=by) for by in _distinct(keys) if usable)
    if entries and not usable:
        raise UsageError(
            "features.cross: set user and time in sources.impressions, or write cross: []."
        )
    counters: list[Counter] = []
    for entry in entries:
        whole_user = entry.by in ("user", users.id_column)
        counter = _counter(entry, actions, None if whole_user else items, "features.cross")
        # Two entries for one key would both make its recency: the first one's stands.
        repeated = any(
            other.by == entry.by and other.recency and set(other.count) & set(counter["count"])
            for other in counters
        )
        recency = entry.recency and not repeated
        counters.append(Counter(**counter, whole_user=whole_user, recency=recency))
    return tuple(each for each in counters if each.count and each.over)


def _item_stats(
    features: FeaturesConfig, actions: _Actions, items: _Source, timed: bool
) -> tuple[Counter, ...]:
    entries, usable = features.item_stats, timed and items.id_column is not None
    if entries is None:
        entries = (ItemStats(),) if usable else ()
    if entries and not usable:
        raise UsageError(
            "features.item_stats: set item and time in sources.impressions, "
            "or write item_stats: []."
        )
    for over in (over for entry in entries for over in entry.over):
        if milliseconds(over) % DAY_MS:
            raise UsageError(f'features.item_stats: "{over}" is not whole days. Write it like 7d.')
    place = "features.item_stats"
    counters = [Counter(**_counter(each, actions, items, place), shared=True) for each in entries]
    return tuple(each for each in counters if each.count and each.over)


def _counter(
    entry: Cross | ItemStats, actions: _Actions, items: _Source | None, place: str
) -> dict[str, Any]:
    column = None
    if items is not None:
        by = entry.by if entry.by != "item" else items.id_column or entry.by
        column = items.column(by, f"{place}.by")
    if not all(map(milliseconds, entry.over)):
        raise UsageError(f"{place}.over: a window cannot be empty. Write it like 1h or 7d.")
    stored = {actions.stored(name, f"{place}.count"): name for name in actions.counted(entry.count)}
    return {
        "by": entry.by,
        "column": column,
        "count": tuple(stored.values()),
        "actions": tuple(stored),
        "over": _distinct(entry.over),
        "rates": entry.rates,
    }


def _check_id_crosses(crosses: Iterable[tuple[str, ...]], known: list[str], names: _Names) -> None:
    for cross in crosses:
        for name in cross:
            if name not in known:
                raise UsageError(
                    f'features.id_crosses: "{name}" is not a categorical feature. '
                    f"Choose from {', '.join(known)}."
                )
        if names.claim(joined := "_x_".join(cross)) != joined:
            raise UsageError(f'features.id_crosses: "{joined}" exists twice. Remove one.')


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
