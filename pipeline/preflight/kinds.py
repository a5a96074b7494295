"""Guesses which columns are labels, and what kind of feature each of the others is."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow.compute as pc

from ...features.text import as_vectors
from ..ingest.raw import missing_column, plain_name
from .profiles import Profile
from .roles import Cast, action_column

# The likeliest main task first.
_OUTCOMES = (
    *("click", "clk", "label", "target", "long_view", "like", "cart", "fav", "order", "purchase"),
    *("buy", "bought", "conver", "book", "watch", "play", "follow", "comment", "forward", "share"),
)
_PURCHASES = ("cart", "order", "purchase", "buy", "conver", "book")
_TOTALS = re.compile(
    r"(^|_)(click|play|show|like|view|order|purchase|sale|impression|ctr|cvr)s?(_|$)"
)
_AMOUNTS = {"num", "count", "cnt", "price", "amount", "age", "days", "duration", "width", "height"}
_AMOUNTS |= {"distance", "score", "value", "ms", "seconds", "quantity", "year", "length"}
_MOST_LABELS = 3
# A rarer label has too few positives in a day to be measured.
_LEAST_RATE = 0.01
_FEW_VALUES = 60


@dataclass
class Kinds:
    """Columns by the key of `features` that they would go under."""

    categorical: list[str] = field(default_factory=list)
    numeric: list[str] = field(default_factory=list)
    tags: dict[str, str] = field(default_factory=dict)
    vectors: dict[str, int] = field(default_factory=dict)

    def settings(self) -> dict[str, Any]:
        return {kind: names for kind, names in vars(self).items() if names}


def guess_labels(
    shown: Cast, events: Cast | None, main: str | None
) -> tuple[dict[str, dict[str, Any]], dict[str, dict[str, Any]]]:
    """The labels to train on, the main one first, and others that the logs could give."""
    found: dict[str, dict[str, Any]] = {}
    rates: dict[str, float] = {}
    for column in shown.others():
        name = re.sub("^(is|has|was|did)_", "", "_".join(column.words))
        if column.name == main or (column.rate is not None and _outcome(name) < len(_OUTCOMES)):
            found[name], rates[name] = _column_label(column), column.rate or 1
        elif name in ("rating", "stars") and column.numbers is not None:
            found["like"] = _column_label(column)
    source = events or shown
    if action := action_column(source.table):
        for value in action.distinct.to_pylist():
            name = re.sub(r"\W+", "_", value.lower())
            if value == main or _outcome(name) < len(_OUTCOMES):
                within = "1d" if any(word in name for word in _PURCHASES) else "30m"
                if events:
                    found[name] = {"action": value, "within": within}
                elif len(action.distinct) > 1:
                    found[name] = {"column": action.name, "in": [value]}

    def is_main(name: str) -> bool:
        label = found[name]
        return main in (name, label.get("action"), *label.get("in", [label.get("column")]))

    ranked = sorted(found, key=lambda name: (not (main and is_main(name)), _outcome(name)))
    if main and not (ranked and is_main(ranked[0])):
        raise missing_column(shown.table.path, main, list(shown.table.columns), "--label")
    if not ranked:
        return _without_outcomes(shown), {}
    chosen = [name for name in ranked if name == ranked[0] or rates.get(name, 1) >= _LEAST_RATE]
    chosen = chosen[:_MOST_LABELS]
    return {name: found[name] for name in chosen}, {n: found[n] for n in ranked if n not in chosen}


def _outcome(name: str) -> int:
    words = f"_{name}"
    return next((i for i, word in enumerate(_OUTCOMES) if f"_{word}" in words), len(_OUTCOMES))


def _column_label(column: Profile) -> dict[str, Any]:
    if column.numbers is None:
        rarest = min(pc.value_counts(column.text).to_pylist(), key=lambda each: each["counts"])
        return {"column": column.name, "in": [rarest["values"]]}
    if column.rate is not None or pc.min(column.numbers).as_py() <= 0:
        return {"column": column.name}
    # Four of five stars, or eight of ten points.
    return {"column": column.name, "at_least": round(0.8 * pc.max(column.numbers).as_py())}


def _without_outcomes(shown: Cast) -> dict[str, dict[str, Any]]:
    if shown.roles.keys() >= {"user", "item", "time"}:
        purchases = re.search("transaction|purchase|order|sale|basket", shown.table.name)
        return {"buy" if purchases else "pick": {"negatives": 4}}
    flags = [column.name for column in shown.others() if column.rate is not None]
    return {"label": {"column": flags[0]}} if flags else {}


def guess_kinds(columns: Iterable[Profile], forced: bool = False) -> Kinds:
    """Leaves out times, constants and free text, unless `forced`."""
    kinds = Kinds()
    for column in columns:
        if width := _vector_width(column):
            kinds.vectors[column.name] = width
        elif separator := _separator(column):
            kinds.tags[column.name] = separator
        elif _is_amount(column):
            kinds.numeric.append(column.name)
        elif forced or not (
            len(column.distinct) < 2
            or (column.numbers is None and column.is_time)
            or (
                column.uniqueness > 0.9 and len(column.distinct) > _FEW_VALUES and not is_id(column)
            )
        ):
            kinds.categorical.append(column.name)
    return kinds


def is_total(column: Profile) -> bool:
    """A count such as `click_cnt`, which a snapshot sums over days that a sample must not see."""
    return _is_amount(column) and bool(_TOTALS.search("_".join(column.words)))


def is_id(column: Profile) -> bool:
    return column.words[-1] in ("id", "code", "key", "zip") or plain_name(column.name) == "id"


def _is_amount(column: Profile) -> bool:
    if (
        column.numbers is None
        or is_id(column)
        or column.share("^0[0-9]")
        or len(column.distinct) < 2
    ):
        return False
    if _AMOUNTS & set(column.words) or column.share(r"[.,][0-9]"):
        return True
    return len(column.distinct) > _FEW_VALUES and "onehot" not in column.words


def _vector_width(column: Profile) -> int:
    if not column.is_list or not column.share(r"[0-9]\.[0-9]"):
        return 0
    width = len(re.split("[,|]", column.probe[0].as_py()))
    return 0 if as_vectors(column.values[:200], width)[1].any() else width


def _separator(column: Profile) -> str | None:
    if column.is_list:
        return "|"
    if column.numbers is not None:
        return None
    for mark in "|,;":
        # Ranges such as [10,100) and prose are no lists. Nor is a column that is mostly one tag.
        many = pc.mean(pc.match_substring(column.text, mark)).as_py() or 0
        if many > 0.35 and column.share(r"^[\[(]|, ") < 0.1:
            return mark
    return None
