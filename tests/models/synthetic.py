"""Seeded random samples for any layout, with a signal planted in them, and a quick way to train."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rankline.features.arrays import Floats, Ints, offsets_of, owners
from rankline.features.config import FeaturesConfig, Label
from rankline.features.ids import MISSING, combine, hash_id
from rankline.features.layout import Feature, Layout, Side
from rankline.features.resolve import resolve
from rankline.features.samples import Bags, Fields, Samples
from rankline.features.section import DAY_MS
from rankline.features.spec import FeatureSpec
from rankline.models.bundle import load_bundle
from rankline.models.config import ModelConfig, Precision
from rankline.models.model import Model
from rankline.models.storage import Folder
from rankline.models.training.config import TrainConfig
from rankline.models.training.loop import train
from rankline.models.training.plan import TrainingData

CUT = 20_000 * DAY_MS
FEATURES: dict[str, Any] = {
    "user": {"categorical": ["user_id", "city"], "numeric": ["age"], "tags": {"likes": "|"}},
    "item": {
        "categorical": ["item_id", "category"],
        "numeric": ["price"],
        "tags": {"genres": "|"},
        "vectors": {"picture": 3},
    },
    "context": {"categorical": ["page"], "clock": False},
    "cross": [{"by": "category", "count": ["click"], "over": ["7d"]}],
    "item_stats": {"count": ["click"], "over": ["7d"]},
}
# Not in alphabetical order, so that sorting the tasks anywhere would show.
LABELS: dict[str, Any] = {"click": {"column": "click"}, "buy": {"column": "buy"}}


def make_spec(labels: dict[str, Any] = LABELS, **features: Any) -> FeatureSpec:
    """A spec with every kind of feature. Keywords replace keys of the `features` section."""
    return resolve(
        FeaturesConfig.model_validate(FEATURES | features),
        {name: Label.model_validate(label) for name, label in labels.items()},
        user_id="user_id",
        item_id="item_id",
        user_key="user_id",
        item_key="item_id",
    )


def make_samples(
    layout: Layout,
    users: int,
    seed: int = 0,
    *,
    candidates: tuple[int, int] = (1, 8),
    long: tuple[int, int] = (0, 6),
    realtime: tuple[int, int] = (0, 4),
    ids: int = 40,
) -> Samples:
    """One sample for each of `users`, with lengths in the given inclusive ranges, and tied times.

    A feature whose name ends in `id` has `ids` values, any other has 6. The labels follow
    `true_logits`, which is the same function for every seed.
    """
    random = np.random.default_rng(seed)
    sizes, longs, lates = (
        random.integers(*span, users, endpoint=True) for span in (candidates, long, realtime)
    )
    history_offsets, candidate_offsets = offsets_of(longs + lates), offsets_of(sizes)
    token_owner, owner = owners(history_offsets), owners(candidate_offsets)
    tokens, rows = len(token_owner), len(owner)

    is_long = np.arange(tokens) - history_offsets[token_owner] < longs[token_owner]
    hours = np.where(is_long, -random.integers(1, 200, tokens), random.integers(0, 8, tokens))
    hours = hours[np.lexsort((hours, token_owner))]
    shown = random.integers(0, 9, rows)
    shown = shown[np.lexsort((shown, owner))]
    visible = np.searchsorted(token_owner * 1000 + hours, owner * 1000 + shown)

    user_hash = combine(np.arange(users), seed)
    actions = np.array([hash_id(task.name) for task in layout.tasks])
    samples = Samples(
        user_hash=user_hash,
        cut=np.full(users, CUT),
        long=longs,
        user=_fields(layout.user, users, ids, random),
        history_offsets=history_offsets,
        history_time=CUT + hours * 3_600_000,
        history_action=random.choice(actions, tokens),
        history=_categories(layout.history, tokens, ids, random),
        candidate_offsets=candidate_offsets,
        time=CUT + shown * 3_600_000,
        visible=visible - history_offsets[owner],
        candidate=_fields(layout.candidate, rows, ids, random),
        labels=np.zeros((rows, len(layout.tasks)), np.float32),
        weight=np.ones(rows, np.float32),
        group=user_hash[owner],
        key=combine(np.arange(rows), seed + 1),
    )
    logits = true_logits(layout, samples)
    amounts = 100 + 20 * (logits + random.normal(size=logits.shape))
    outcomes = random.logistic(size=logits.shape) < logits
    samples.labels[:] = np.where([task.numeric for task in layout.tasks], amounts, outcomes)
    return samples


def flat_spec(categorical: int, numeric: int) -> FeatureSpec:
    """A table with no user, item or time, as Criteo's is."""
    context = {
        "categorical": [f"c{n}" for n in range(categorical)],
        "numeric": [f"n{n}" for n in range(numeric)],
    }
    features = FeaturesConfig.model_validate({"context": context})
    return resolve(features, {"click": Label(column="click")}, timed=False)


def flat_samples(layout: Layout, rows: int, seed: int = 0) -> Samples:
    """One candidate a sample. Ids follow Zipf's law, among 10 to 10 million values a field."""
    samples = make_samples(layout, rows, seed, candidates=(1, 1), long=(0, 0), realtime=(0, 0))
    ids = samples.candidate.categorical[:, 2:]
    sizes = np.geomspace(10, 1e7, ids.shape[1])
    ranks = sizes ** np.random.default_rng(seed).random(ids.shape)
    ids[:] = combine(ranks.astype(np.int64), np.arange(ids.shape[1]))
    return samples


def true_logits(layout: Layout, samples: Samples) -> Floats:
    """[C, L] from the candidate's first two categories and first number. Later tasks are rarer."""
    fields = samples.candidate
    effects = combine(fields.categorical[:, :2], 7) / 2.0**63
    signal = 2 * effects.sum(axis=1) + np.nan_to_num(fields.numeric[:, :1]).sum(axis=1)
    return (signal[:, None] - np.arange(len(layout.tasks))).astype(np.float32)


def as_units(samples: Samples, units: int = 4) -> TrainingData[Ints]:
    parts = np.array_split(np.arange(len(samples)), units)
    sizes = np.diff(samples.candidate_offsets)
    return TrainingData(parts, [int(sizes[part].sum()) for part in parts], samples.take)


def train_on(
    samples: Samples,
    model: ModelConfig,
    folder: Path,
    *,
    spec: FeatureSpec | None = None,
    config: TrainConfig | None = None,
    precision: Precision = "fp32",
    **options: Any,
) -> Model:
    """Trains into `folder` and loads the result. `options` go to `train`."""
    arguments = (spec or make_spec(), model, config or TrainConfig(), as_units(samples))
    train(*arguments, Folder(str(folder)), precision=precision, **{"device": "cpu"} | options)
    return load_bundle(Folder(str(folder)), precision)


def _categories(
    features: Sequence[Feature], rows: int, ids: int, random: np.random.Generator
) -> Ints:
    counts = [ids if feature.name.endswith("id") else 6 for feature in features]
    names = np.array([hash_id(feature.name) for feature in features], np.int64)
    values = combine(random.integers(0, counts, (rows, len(features))), names)
    return np.where(random.random(values.shape) < 0.03, MISSING, values)


def _fields(side: Side, rows: int, ids: int, random: np.random.Generator) -> Fields:
    def numbers(columns: int) -> Floats:
        values = random.normal(size=(rows, columns)).astype(np.float32)
        return np.where(random.random(values.shape) < 0.05, np.nan, values)

    def bags(feature: Feature) -> Bags:
        offsets = offsets_of(random.integers(0, 4, rows))
        return Bags(offsets, _categories([feature], int(offsets[-1]), ids, random)[:, 0])

    return Fields(
        _categories(side.categorical, rows, ids, random),
        numbers(len(side.numeric)),
        tuple(map(bags, side.tags)),
        numbers(sum(feature.width for feature in side.vectors)),
    )
