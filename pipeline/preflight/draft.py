"""Drafts the content of a project file, with a note on each thing that was guessed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow.compute as pc

from ...features.errors import UsageError
from ...features.section import DAY_MS
from ..ingest.raw import missing_column
from .kinds import guess_kinds, guess_labels, is_total
from .profiles import TableProfile
from .roles import Cast, cast_sources, time_format_of

Key = tuple[str, ...]

_GUESS = "guessed"
_CONTEXT = (
    "Columns of the impression row. Enable only what is known BEFORE the item is shown:",
    "an outcome such as watch time gives the label away, and no statistic can tell which it is.",
)


@dataclass
class Draft:
    content: dict[str, Any] = field(default_factory=dict)
    notes: dict[Key, str] = field(default_factory=dict)
    """What to write after a key."""
    offers: dict[Key, list[tuple[Sequence[str], dict[str, Any]]]] = field(default_factory=dict)
    """What to write, commented out, at the end of a section: some lines of advice, then keys."""
    unused: list[str] = field(default_factory=list)
    """The tables that became no source."""


def draft_project(
    tables: Sequence[TableProfile],
    roles: Mapping[str, str],
    label: str | None,
    context: Sequence[str],
) -> Draft:
    """`roles`, `label` and `context` are what the user has said; `context` may be `all`."""
    casts, draft = cast_sources(tables, roles), Draft()
    shown = casts["impressions"]
    draft.unused = [t.path for t in tables if not any(t is cast.table for cast in casts.values())]
    draft.content["sources"] = {name: _source(cast) for name, cast in casts.items()}
    for name, cast in casts.items():
        guessed = [role for role in cast.roles if name != "impressions" or role not in roles]
        draft.notes |= {("sources", name, role): _GUESS for role in guessed}
        draft.notes["sources", name, "columns"] = "guessed: the files seem to have no header"

    labels, spare = guess_labels(shown, casts.get("events"), label)
    if not labels:
        raise UsageError(
            f"{shown.table.path}: no column looks like an outcome. Its columns: "
            f"{', '.join(shown.table.columns)}\nName the outcome with --label, or for a log of "
            "positives only, the ids and time with --user, --item and --time."
        )
    draft.content["labels"] = labels
    for name, settings in labels.items():
        sampled = "guessed: with no outcome, every row is a positive"
        draft.notes["labels", name] = sampled if "negatives" in settings else _GUESS
    if label:
        del draft.notes["labels", next(iter(labels))]
    draft.notes["labels",] = "one model output each; the first is the main task"
    draft.offers["labels",] = [((), spare)] if spare else []

    draft.content["features"] = {}
    draft.notes["features",] = "all kinds are guessed"
    draft.offers["features",] = []
    for role in ("user", "item"):
        if entities := casts.get(f"{role}s"):
            _entity_features(draft, role, shown, entities)
    _context_features(
        draft, shown, {each.get("column") for each in (labels | spare).values()}, context
    )
    if shown.roles.keys() >= {"user", "item", "time"}:
        _past_features(draft, casts.get("items"))
    else:
        draft.content["features"]["history"] = []
        draft.notes["features", "history"] = "needs a user, an item and a time"
    draft.content["model"] = {
        "name": "mtgr" if "user" in shown.roles and "time" in shown.roles else "dlrm",
        "size": "small",
    }
    draft.content["train"] = {"holdout": _holdout(shown)}
    draft.notes["train", "holdout"] = "the end of the logs, kept for evaluation"
    return draft


def _source(cast: Cast) -> dict[str, Any]:
    form = cast.table.form.model_dump(mode="json", exclude_defaults=True)
    if "time" not in cast.roles:
        form.pop("time_format", None)
    elif pattern := time_format_of(cast):
        form["time_format"] = pattern
    return {**form, "path": cast.table.path, **cast.roles}


def _entity_features(draft: Draft, role: str, shown: Cast, cast: Cast) -> None:
    snapshot = "time" not in cast.roles
    totals = [each for each in cast.others() if snapshot and is_total(each)]
    kinds = guess_kinds(each for each in cast.others() if not any(each is t for t in totals))
    kinds.categorical.insert(0, shown.roles[role])
    draft.content["features"][role] = kinds.settings()
    if totals:
        names = ", ".join(each.name for each in totals)
        advice = f"Left out of {role}, since totals in a snapshot include the future: {names}"
        draft.offers["features",].append(([advice], {}))


def _context_features(
    draft: Draft, shown: Cast, outcomes: set[str | None], wanted: Sequence[str]
) -> None:
    columns = {each.name: each for each in shown.others() if each.name not in outcomes}
    if list(wanted) == ["all"] and "all" not in columns:
        enabled = guess_kinds(columns.values())
    else:
        for name in wanted:
            if name not in columns:
                raise missing_column(shown.table.path, name, list(columns), "--context")
        enabled = guess_kinds((columns[name] for name in dict.fromkeys(wanted)), forced=True)
    on = {name for names in enabled.settings().values() for name in names}
    off = guess_kinds(each for name, each in columns.items() if name not in on).settings()
    if on:
        draft.content["features"]["context"] = enabled.settings()
        rest = [name for names in off.values() for name in names]
        advice = [*_CONTEXT, f"Not enabled: {', '.join(rest)}"]
        draft.offers["features",] += [(advice, {})] if rest else []
    elif off:
        if not shown.roles.keys() & {"user", "item"}:
            raise UsageError(
                f"{shown.table.path} has no user or item column, so its other columns are the only "
                "features.\nName those known before the item is shown with --context a,b or "
                "--context all, or name the ids with --user and --item."
            )
        draft.offers["features",].append((_CONTEXT, {"context": off}))


def _past_features(draft: Draft, items: Cast | None) -> None:
    features = draft.content["features"]
    features["history"] = {"length": 256}
    features["cross"] = [
        {"by": "user", "over": ["1h", "1d", "30d"]},
        {"by": "item", "over": ["30d"]},
    ]
    draft.notes["features", "cross"] = "counts of this user's past with things like the candidate"
    if items:
        # A key needs enough values to tell items apart, and few enough for a user to meet again.
        sizes = {
            name: len(items.table.columns[name].distinct)
            for name in features["item"]["categorical"][1:]
        }
        most = len(items.table.columns[items.roles["key"]].distinct) / 5
        keys = sorted(
            (name for name in sizes if 5 <= sizes[name] <= most),
            key=lambda name: abs(math.log(sizes[name] / 100)),
        )
        features["cross"] += [{"by": name, "over": ["30d"]} for name in keys[:2]]
    features["item_stats"] = {"over": ["1d", "14d"]}
    draft.notes["features", "item_stats"] = "counts of all users' past with the candidate"


def _holdout(shown: Cast) -> str | float:
    if "time" not in shown.roles:
        return 0.1
    times = shown.table.columns[shown.roles["time"]].times
    # If the first rows already span weeks, one day is too few rows to measure a model on.
    return "7d" if times is not None and len(pc.unique(pc.divide(times, DAY_MS))) >= 28 else "1d"
