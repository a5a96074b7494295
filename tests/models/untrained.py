"""Architectures with random weights in float64, and inputs for them, for testing invariants."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from rankline.features.arrays import offsets_of
from rankline.features.ids import combine
from rankline.features.samples import Samples
from rankline.features.spec import FeatureSpec
from rankline.models.architecture import Architecture, Inputs, Output
from rankline.models.architectures.catalog import build_architecture
from rankline.models.config import ModelConfig
from rankline.models.embeddings.keys import key_spaces
from rankline.models.encoder import Encoded, Encoder
from tests.models.synthetic import make_samples, make_spec


@dataclass
class Untrained:
    architecture: Any
    encoder: Encoder

    def samples(self, users: int = 12, seed: int = 1, **lengths: Any) -> Samples:
        return make_samples(self.encoder.layout, users, seed, **lengths)

    def inputs(self, samples: Samples | Encoded) -> Inputs:
        """An embedding is a hash of its key, so it is the same in every batch."""
        batch = self.encoder.encode(samples) if isinstance(samples, Samples) else samples
        embedded = {}
        for space in key_spaces(self.encoder.schema, self.architecture.lookups):
            request = space.request(batch)
            vectors = combine(request.keys[:, None], np.arange(space.width)) / 2.0**64
            embedded.update(request.split(torch.from_numpy(vectors)))
        inputs = batch.inputs
        dense = {name: getattr(inputs, name).double() for name in ("user_dense", "candidate_dense")}
        return replace(inputs, embedded=embedded, **dense)

    def logits(self, samples: Samples) -> torch.Tensor:
        output = self.architecture(self.inputs(samples))
        return output.logits if isinstance(output, Output) else output


def untrained(name: str, spec: FeatureSpec | None = None, **options: Any) -> Untrained:
    layout = (spec or make_spec()).layout
    encoder = Encoder.fit(layout, make_samples(layout, 50))
    torch.manual_seed(0)
    config = ModelConfig.model_validate({"name": name, "size": "tiny"} | options)
    return Untrained(shaken(build_architecture(config, encoder.schema)), encoder)


def shaken(module: Architecture | torch.nn.Module) -> Any:
    """In float64 and for scoring, with no parameter left at a 0 or 1 that could hide a fault."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return module.double().eval()


def as_request(samples: Samples, candidates: list[int]) -> Samples:
    """Candidates of one sample on their own, with no action after the last that they see."""
    rows = np.array(candidates)
    one = samples.take(np.searchsorted(samples.candidate_offsets, rows[:1], side="right") - 1)
    tokens = samples.visible[rows].max()
    return replace(
        one,
        history_offsets=offsets_of(np.array([tokens])),
        candidate_offsets=offsets_of(np.array([len(rows)])),
        candidate=samples.candidate.take(rows),
        **{n: getattr(one, n)[:tokens] for n in ("history", "history_time", "history_action")},
        **{
            name: getattr(samples, name)[rows]
            for name in ("time", "visible", "labels", "weight", "group", "key")
        },
    )
