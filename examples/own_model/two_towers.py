"""An architecture of your own: a user tower and a candidate tower, multiplied together.

Shapes: S samples (users), C candidates, D width, L tasks.
"""

import torch
from torch import Tensor

from rankline.features.section import Section
from rankline.models.architecture import Architecture, Inputs, Lookup, Schema
from rankline.models.architectures.layers import MLP, Heads


class Options(Section):
    """The keys that the project file's `model` section may set."""

    embedding: int = 16
    hidden: int = 64


class TwoTowers(Architecture):
    Options = Options

    def __init__(self, schema: Schema, options: Options) -> None:
        super().__init__(schema, options)
        width, layers = options.embedding, (options.hidden, options.hidden)
        self.lookups = {
            "user": Lookup("user", tuple(field.name for field in schema.user), width),
            "candidate": Lookup("candidate", tuple(f.name for f in schema.candidate), width),
        }
        self.user = MLP(len(schema.user) * width + len(schema.user_dense), layers)
        self.candidate = MLP(len(schema.candidate) * width + len(schema.candidate_dense), layers)
        self.heads = Heads(options.hidden, len(schema.tasks))

    def forward(self, inputs: Inputs) -> Tensor:
        user = torch.cat([inputs.embedded["user"].flatten(1), inputs.user_dense], 1)
        candidate = torch.cat([inputs.embedded["candidate"].flatten(1), inputs.candidate_dense], 1)
        # The user's tower runs once a sample, and `inputs.sample` hands it to each candidate.
        user_CD = self.user(user)[inputs.sample]
        return self.heads((1 + user_CD) * self.candidate(candidate))
