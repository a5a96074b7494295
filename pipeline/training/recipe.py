"""All the settings that decide what a training run makes."""

import hashlib

import orjson

from ...features.section import Section
from ...features.spec import FeatureSpec
from ...models.config import ModelConfig, Precision
from ...models.records import Version
from ...models.training.config import TrainConfig

_PLANNING = {"holdout", "warm_start", "refit"}
"""These choose rows and a parent, which a run's fingerprint and record name by themselves."""
_NO_EFFECT = _PLANNING | {"cpus_per_worker", "wait", "max_failures", "prefetch", "checkpoint_every"}


class Recipe(Section):
    spec: FeatureSpec
    model: ModelConfig
    train: TrainConfig
    precision: Precision = "auto"
    source: str | None = None
    """The text of the user's own architecture."""

    @staticmethod
    def of(record: Version) -> "Recipe":
        return Recipe.model_validate(record.config)

    @property
    def lineage(self) -> str:
        """Equal for two recipes if a model of one can go on learning under the other."""
        return digest(self.spec.fingerprint(), self.model.model_dump(mode="json"), self.source)

    @property
    def loop_settings(self) -> TrainConfig:
        """`train` without the keys that plan a run, so that changing those ends no resume."""
        return TrainConfig.model_validate(self.train.model_dump(exclude=_PLANNING))

    def identity(self, *, resumable: bool = False) -> str:
        """Changes with all that changes the model; if `resumable`, with all that ends a resume."""
        ignored = _NO_EFFECT | ({"workers", "gpu", "compile"} if resumable else set())
        settings = self.train.model_dump(mode="json", exclude=ignored)
        return digest(self.lineage, settings, self.precision)


def digest(*values: object) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(orjson.dumps(values, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]
