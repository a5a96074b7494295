"""UserTower, the strongest baseline of the MTGR paper: a MoE, plus a qFormer and a larger MoE that
see only the user and so run once a request.

A view is one state of a user's history: the candidates of a sample that see the same actions.
Shapes: S samples, T history tokens, C candidates, V views, Q learned queries, D the tower's width.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ...features.arrays import Ints
from ..architecture import Inputs, Schema
from ..attention.prefixes import on_host
from ..attention.target import TargetAttention
from .flat import Flat
from .flat_options import flat_sizes
from .layers import MLP, Count, Layers, Linear, Width
from .moe import Mixture, MoEOptions, TaskMixture
from .rows import Rows
from .sequence import history_prefixes


class UserTowerOptions(MoEOptions):
    queries: Count = 8
    user_experts: Count = 16
    user_hidden: Layers = (64,)
    """The layers of each of the user's experts."""
    user_rows: Width = 4
    """How many rows the tower adds to each candidate's fields."""


class QFormer(nn.Module):
    """Learned queries that attend to each other and then to the history."""

    def __init__(self, token: int, queries: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.heads, width = heads, heads * head_width
        self.queries_QD = nn.Parameter(torch.randn(queries, width) * 0.1)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.among = nn.MultiheadAttention(width, heads)
        self.query, self.out = Linear(width, width), Linear(width, width, bias=False)
        self.key, self.value = Linear(token, width, bias=False), Linear(token, width, bias=False)
        self.feed_forward = MLP(width, (2 * width, width), linear_end=True)

    def forward(self, tokens_TW: Tensor, attention: TargetAttention, views: int) -> Tensor:
        """[V, Q * D]"""
        # Up to the cross attention, nothing depends on the user.
        normed_QD = self.norms[0](self.queries_QD)
        x_QD = self.queries_QD + 0.1 * self.among(normed_QD, normed_QD, normed_QD)[0]
        q_MD = self.query(self.norms[1](x_QD)).repeat(views, 1)
        split = (
            x.unflatten(1, (self.heads, -1))
            for x in (q_MD, self.key(tokens_TW), self.value(tokens_TW))
        )
        read_VQD = self.out(attention.softmax(*split).flatten(1)).unflatten(0, (views, len(x_QD)))
        x_VQD = x_QD.to(read_VQD.dtype) + read_VQD
        out_VQD: Tensor = x_VQD + 0.1 * self.feed_forward(self.norms[2](x_VQD))
        return out_VQD.flatten(1)


class UserTower(Flat):
    Options = UserTowerOptions
    sizes = flat_sizes(
        tiny={"tower": 16, "queries": 4, "user_experts": 4, "user_hidden": (16,)},
        medium={"tower": 128, "user_hidden": (256, 128)},
        large={"tower": 256, "user_hidden": (1024, 256)},
    )
    interaction_class = TaskMixture
    is_expert = False

    def __init__(self, schema: Schema, options: UserTowerOptions) -> None:
        super().__init__(schema, options, tower_rows=options.user_rows)
        self.width, self.queries = options.width, options.queries
        self.qformer, behaviour = None, 0
        if schema.history:
            heads, head_width = options.attention_heads, options.attention_width
            self.qformer = QFormer(
                len(schema.history) * self.width, self.queries, heads, head_width
            )
            behaviour = self.queries * heads * head_width
        sides = self.embedder.shape.sides[0] + len(schema.user_dense), behaviour
        self.mixture = Mixture(sides, options.user_hidden, options.user_experts, 1, options.dropout)
        self.project = Linear(options.user_hidden[-1], options.user_rows * self.width)

    def complete(self, rows: Rows, inputs: Inputs) -> Rows:
        user_VW, view_C = self.user_vectors(rows, inputs)
        user_CW = user_VW.index_select(0, torch.from_numpy(view_C).to(user_VW.device))
        return rows.extended(user_CW.unflatten(1, (-1, self.width)))

    def user_vectors(self, rows: Rows, inputs: Inputs) -> tuple[Tensor, Ints]:
        """One vector for each view, and each candidate's view."""
        device, visible = inputs.sample.device, on_host(inputs.visible)
        span = int(visible.max(initial=0)) + 1
        views, view_C = np.unique(inputs.values.sample_C * span + visible, return_inverse=True)
        sample_V, visible_V = np.divmod(views, span)
        behaviour_VW = inputs.user_dense.new_zeros(len(views), 0)
        if self.qformer is not None:
            prefixes = replace(
                history_prefixes(inputs)[0],
                query_sample=sample_V.repeat(self.queries),
                visible=visible_V.repeat(self.queries),
            )
            tokens_TW = inputs.embedded["main.history"].flatten(1)
            behaviour_VW = self.qformer(tokens_TW, TargetAttention(prefixes, device), len(views))
        user_SW = torch.cat([rows.user_SFD.flatten(1), inputs.user_dense], 1)
        mixed_V1W = self.mixture(user_SW, behaviour_VW, torch.from_numpy(sample_V).to(device))
        return self.project(mixed_V1W[:, 0]), view_C
