"""A trained model, ready to score."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..features.arrays import Flags, Floats, Ints
from ..features.derived import with_serving_values
from ..features.samples import Samples
from ..features.spec import FeatureSpec
from . import padding
from .architecture import Architecture, Inputs, Schema
from .architecture import Context as Computed
from .config import ModelConfig
from .embeddings.frozen import FrozenTables
from .encoder import Encoded, Encoder
from .precision import Freezable, autocast

_BATCH_TOKENS = {"cpu": 4096, "cuda": 131_072}
"""History tokens and candidates scored at once. A CPU is fastest while they fit its cache."""


@dataclass(frozen=True)
class Context:
    """What a model worked out about one user, and the exact inputs that it came from."""

    owner: object
    inputs: bytes
    computed: Computed
    reused: int
    """How many history tokens the request that made it took from an earlier context."""

    @property
    def nbytes(self) -> int:
        return len(self.inputs) + self.computed.nbytes


class Model:
    """Scoring changes nothing: an id without a vector gets its field's default."""

    def __init__(
        self,
        spec: FeatureSpec,
        config: ModelConfig,
        encoder: Encoder,
        architecture: Architecture,
        tables: FrozenTables,
        device: torch.device,
        bf16: bool,
    ) -> None:
        self.spec = spec
        self.config = config
        self.encoder = encoder
        self.architecture = architecture.to(device).eval()
        if isinstance(architecture, Freezable):
            architecture.freeze(torch.bfloat16 if bf16 else torch.float32)
        self.tables = tables
        self.device = device
        self.bf16 = bf16
        self._identity = object()

    @property
    def schema(self) -> Schema:
        return self.encoder.schema

    @property
    def nbytes(self) -> int:
        return self.tables.nbytes + sum(each.nbytes for each in self.architecture.parameters())

    @property
    def lookups(self) -> int:
        """How many ids and categories scoring has looked up so far."""
        return self.tables.lookups

    @property
    def unknown(self) -> int:
        """How many of those had no vector of their own."""
        return self.tables.unknown

    def knows(self, feature: str, hashes: Ints) -> Flags:
        """Whether each value of a categorical feature has a vector of its own."""
        return self.tables.knows(feature, hashes)

    def inputs(self, samples: Samples) -> Inputs:
        """What the architecture is given when these samples are scored."""
        return self._embedded(self._encoded(samples))

    def score(self, samples: Samples) -> Floats:
        """[candidates, labels] probabilities, or amounts for numeric labels."""
        if not samples.candidates:
            return np.zeros((0, len(self.spec.labels)), np.float32)
        starts = (samples.history_offsets + samples.candidate_offsets)[:-1]
        cuts = np.flatnonzero(np.diff(starts // _BATCH_TOKENS[self.device.type])) + 1
        if not len(cuts):
            return self._score_batch(samples)
        batches = np.split(np.arange(len(samples)), cuts)
        return np.concatenate([self._score_batch(samples.take(batch)) for batch in batches])

    def score_request(
        self, samples: Samples, context: Context | None = None
    ) -> tuple[Floats, Context | None]:
        """As `score`, for one sample, with the context to pass in on that user's next request.

        Any context is safe to pass: it is used only if this model made it from the same profile
        and from leading tokens of this history.
        """
        if not (self.architecture.caches_context and len(samples) == 1 and samples.candidates):
            return self.score(samples), None
        batch = self._encoded(samples)
        computed = None
        if context and context.owner is self._identity:
            matches = context.inputs == _context_inputs(batch.inputs, context.computed.tokens)
            computed = context.computed if matches else None
        reused = computed.tokens if computed else 0
        inputs = self._embedded(batch.after(reused) if reused else batch)
        with torch.inference_mode(), autocast(self.device, self.bf16):
            logits, computed = self.architecture.extend(inputs, computed)
        covered = _context_inputs(batch.inputs, computed.tokens)
        return self._predictions(logits), Context(self._identity, covered, computed, reused)

    def _encoded(self, samples: Samples) -> Encoded:
        return self.encoder.encode(with_serving_values(self.spec, samples))

    def _embedded(self, batch: Encoded) -> Inputs:
        inputs = batch.inputs
        if self.device.type != "cpu":
            inputs = batch.moved(lambda tensor: tensor.to(self.device))
        return replace(inputs, embedded=self.tables.embed(batch, self.device))

    def _score_batch(self, samples: Samples) -> Floats:
        if not samples.candidates:
            return self.score(samples)
        inputs = self.inputs(samples)
        with torch.inference_mode(), autocast(self.device, self.bf16):
            output = padding.run(self.architecture, inputs)
        return self._predictions(output.logits)

    def _predictions(self, logits: Tensor) -> Floats:
        return self.encoder.predictions(logits.float().cpu().numpy())


def _context_inputs(inputs: Inputs, tokens: int) -> bytes:
    """All that the profile and the leading tokens put into an architecture."""
    parts = (
        inputs.long.numpy(),
        inputs.values.user_SF,
        inputs.user_dense.numpy(),
        inputs.values.history_TF[:tokens],
        inputs.history_visible.numpy()[:tokens],
    )
    return b"".join(part.tobytes() for part in parts)
