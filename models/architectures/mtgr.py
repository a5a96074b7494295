"""MTGR (arXiv 2505.18654): one encoder over a user's profile, history and all their candidates.

Shapes: N tokens, M of them that ask queries, C candidates, D width, H heads, E head width.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Literal, Self, cast

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear, pad, silu

from ...features.section import Section
from ..architecture import Architecture, Context, Inputs, Lookup, Schema
from ..attention.pointwise import PointwiseAttention, best_kernel
from ..attention.prefixes import Prefixes
from ..attention.request import RequestAttention
from .layers import Count, Dropout, Heads, Linear, Width, normal
from .mtgr_tokens import (
    Arrangement,
    CandidateToken,
    HistoryToken,
    ProfileTokens,
    arrange,
    start_alike,
)

GROUPS = 4
"""Profile, long history, real-time actions and candidates."""
_ROW_STEP = 8
_FEW_ROWS = 64
"""Leaving fewer than this out of the last layer costs more calls than it saves arithmetic."""

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]


class MTGROptions(Section):
    layers: Count = 3
    width: Width = 128
    heads: Count = 2
    embedding: Width = 16
    """The width of an id's or a category's embedding."""
    bucket_embedding: Width = 4
    """The width of the embedding of a candidate's numeric feature."""
    profile_tokens: Width = 2
    """User features beyond this many share tokens. The paper gives each its own."""
    profile_shortcut: bool = True
    """Also feed the user's features straight into each candidate's token. Not in the paper."""
    dropout: Dropout = 0.0
    cross_features: bool = True
    """Off, the candidate's token leaves out the `cross` counters."""
    group_norm: bool = True
    """Off, all tokens share one layer norm."""
    mask: Literal["dynamic", "causal"] = "dynamic"
    """With `causal`, profile and long history tokens read only those before them."""
    realtime: bool = True
    """Off, the actions inside a sample's window are left out."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads, {self.heads}")
        return self


class GroupLayerNorm(nn.Module):
    """Layer norm with a scale and shift for each group. The statistics are each token's own."""

    def __init__(self, width: int, grouped: bool) -> None:
        super().__init__()
        self.scale_GD = nn.Parameter(torch.ones(GROUPS if grouped else 1, width))
        self.shift_GD = nn.Parameter(torch.zeros(GROUPS if grouped else 1, width))

    def forward(self, x_ND: Tensor, groups: Sequence[int]) -> Tensor:
        present = [group for group, rows in enumerate(groups) if rows]
        if len(self.scale_GD) == 1 or len(present) < 2:
            return self._normed(x_ND, max(present, default=0) % len(self.scale_GD))
        parts = x_ND.split(list(groups))
        return torch.cat([self._normed(parts[group], group) for group in present])

    def _normed(self, x_ND: Tensor, group: int) -> Tensor:
        scale_D, shift_D = self.scale_GD[group], self.shift_GD[group]
        return layer_norm(x_ND, scale_D.shape, scale_D, shift_D, eps=1e-6).to(x_ND.dtype)


class Block(nn.Module):
    """Gated attention with a residual, and no feed-forward part."""

    def __init__(self, options: MTGROptions) -> None:
        super().__init__()
        width = options.width
        self.head_shape = options.heads, width // options.heads
        self.before = GroupLayerNorm(width, options.group_norm)
        self.after = GroupLayerNorm(width, options.group_norm)
        self.query, self.key, self.value, self.gate = (
            Linear(width, width, bias=False) for _ in range(4)
        )
        # Equal at the start, so that a token first attends to those like itself.
        self.key.load_state_dict(self.query.state_dict())
        # Small, so that a deep stack starts close to a model of the candidate's token alone.
        self.out_DD = normal(width, width, inputs=width * options.layers, gain=0.1)
        self.dropout = nn.Dropout(options.dropout)
        self.joined_OD: Tensor | None = None
        """Once frozen, the four projections as one."""

    def forward(
        self, x_ND: Tensor, groups: Sequence[int], attend: Attention, last: bool = False
    ) -> Tensor:
        """The new tokens; if `last`, the candidates' alone."""
        normed_ND = self.before(x_ND, groups)
        first = sum(groups[:-1]) if last else 0
        if self.joined_OD is not None and not first:
            q_MD, k_ND, v_ND, gate_MD = linear(normed_ND, self.joined_OD).chunk(4, 1)
        else:
            k_ND, v_ND = self.key(normed_ND), self.value(normed_ND)
            if first:
                x_ND, normed_ND, groups = x_ND[first:], normed_ND[first:], [0, 0, 0, groups[-1]]
            q_MD, gate_MD = linear(normed_ND, self._scaled_query()), self.gate(normed_ND)
        mixed_MHE = attend(*(x.view(x.shape[0], *self.head_shape) for x in (q_MD, k_ND, v_ND)))
        gated_MD = self.after(mixed_MHE.flatten(1) * silu(gate_MD), groups)
        return x_ND + linear(self.dropout(gated_MD) if self.training else gated_MD, self.out_DD)

    def freeze(self, dtype: torch.dtype) -> None:
        weights = [self._scaled_query(), self.key.weight, self.value.weight, self.gate.weight]
        self.joined_OD = torch.cat(weights).detach().to(dtype)
        self.out_DD.data = self.out_DD.data.to(dtype)

    def _scaled_query(self) -> Tensor:
        scaled_DD: Tensor = self.query.weight * self.head_shape[1] ** -0.5
        return scaled_DD


def _paper(layers: int, width: int, heads: int) -> dict[str, object]:
    shape = {"layers": layers, "width": width, "heads": heads, "embedding": width // 8}
    return {**shape, "bucket_embedding": 16, "profile_tokens": 1024, "profile_shortcut": False}


class MTGR(Architecture):
    Options = MTGROptions
    sizes: ClassVar[Mapping[str, Mapping[str, object]]] = {
        "tiny": {"layers": 2, "width": 32, "embedding": 8},
        "small": {},
        "medium": {"layers": 4, "width": 256, "heads": 4, "embedding": 32, "profile_tokens": 4},
        "large": {"layers": 6, "width": 384, "heads": 6, "embedding": 48, "profile_tokens": 8},
        "paper-small": _paper(3, 512, 2),
        "paper-medium": _paper(5, 768, 3),
        "paper-large": _paper(15, 768, 3),
    }
    caches_context = True

    def __init__(self, schema: Schema, options: MTGROptions) -> None:
        super().__init__(schema, options)
        self.options = options
        width, embedding = options.width, options.embedding
        self.learning_rate_scale = min(1.0, (32 / width * 3 / max(3, options.layers)) ** 0.5)

        left_out = None if options.cross_features else "cross"
        fields = [field for field in schema.candidate if field.origin != left_out]
        ids = tuple(field.name for field in fields if field.kind != "bucket")
        buckets = tuple(field.name for field in fields if field.kind == "bucket")
        self.dense = [i for i, origin in enumerate(schema.candidate_dense) if origin != left_out]
        self.lookups = {
            "user": Lookup("user", tuple(field.name for field in schema.user), embedding),
            "history": Lookup("history", tuple(field.name for field in schema.history), embedding),
            "ids": Lookup("candidate", ids, embedding),
            "buckets": Lookup("candidate", buckets, options.bucket_embedding),
        }

        user, user_dense = len(schema.user), len(schema.user_dense)
        self.profile = ProfileTokens(user, embedding, user_dense, options.profile_tokens, width)
        history = [
            HistoryToken(len(schema.history) * embedding, width)
            for _ in range(1 + options.realtime if schema.history else 0)
        ]
        self.history = nn.ModuleList(history)
        self.candidate = CandidateToken(
            user * embedding + user_dense if options.profile_shortcut else 0,
            len(ids) * embedding + len(buckets) * options.bucket_embedding + len(self.dense),
            2 * width,
            width,
        )
        shared = [(n, ids.index(f.name)) for n, f in enumerate(schema.history) if f.name in ids]
        start_alike(history, self.candidate, shared, embedding)
        self.blocks = nn.ModuleList(Block(options) for _ in range(options.layers))
        self.norm = nn.LayerNorm(width)
        self.heads = Heads(width, len(schema.tasks), tower=max(1, width // 2))

    def forward(self, inputs: Inputs) -> Tensor:
        device, plan = inputs.candidate_dense.device, self._arranged(inputs, None)

        def attention(prefixes: Prefixes) -> PointwiseAttention:
            kernel = best_kernel(prefixes, self.options.heads, device)
            return PointwiseAttention(prefixes, kernel, device)

        final = attention(plan.candidates)
        *leading, last = self.blocks
        inner = attention(plan.everyone) if leading and any(plan.groups[:-1]) else final
        x_ND = self._tokens(inputs, plan)
        for block in leading:
            x_ND = block(x_ND, plan.groups, inner)
        return self._logits(last(x_ND, plan.groups, final, last=True))

    def extend(self, inputs: Inputs, context: Context | None) -> tuple[Tensor, Context]:
        plan = self._arranged(inputs, context.tokens if context else None)
        *users, count = plan.groups
        x_ND, visible = self._tokens(inputs, plan), plan.everyone.visible
        added, kept = sum(users), len(plan.everyone.key_sample) - len(visible)
        # Blank candidates make the number of rows recur; see `round_length`.
        if blank := -len(visible) % _ROW_STEP:
            x_ND, visible = pad(x_ND, (0, 0, 0, blank)), np.append(visible, [visible[-1]] * blank)
        past = context.tensors if context else ()
        attend = RequestAttention(visible, sum(users[:2]), added, kept, past)
        for layer, block in enumerate(self.blocks, 1):
            last = layer == self.options.layers and added > _FEW_ROWS
            x_ND = block(x_ND, [*users, count + blank], attend, last)
        first = len(x_ND) - count - blank
        tokens = len(inputs.history_visible) + (context.tokens if context else 0)
        return self._logits(x_ND[first : first + count]), Context(tokens, tuple(attend.layers))

    def compilable(self) -> list[nn.Module]:
        """Not the group norms, which would be compiled again for each mix of empty groups."""
        return [*self.history, self.candidate, self.heads]

    def freeze(self, dtype: torch.dtype) -> None:
        for part in (self.history, self.candidate):
            part.to(dtype)
        for block in self.blocks:
            cast(Block, block).freeze(dtype)

    def _arranged(self, inputs: Inputs, cached: int | None) -> Arrangement:
        causal = self.options.mask == "causal"
        return arrange(inputs, self.profile.count, cached, causal, self.options.realtime)

    def _logits(self, x_CD: Tensor) -> Tensor:
        logits_CL: Tensor = self.heads(self.norm(x_CD.to(self.norm.weight.dtype)))
        return logits_CL

    def _tokens(self, inputs: Inputs, plan: Arrangement) -> Tensor:
        embedded, groups, tokens = inputs.embedded, plan.groups, []
        if groups[0]:
            tokens.append(self.profile(embedded["user"], inputs.user_dense))
        if len(plan.history_order):
            order = torch.from_numpy(plan.history_order).to(inputs.candidate_dense.device)
            history = embedded["history"].flatten(1).index_select(0, order)
            parts = zip(self.history, history.split(groups[1:3]), strict=False)
            tokens += [token(part) for token, part in parts if len(part)]

        user, dense = inputs.user_dense[:, :0], inputs.candidate_dense
        if self.options.profile_shortcut:
            user = torch.cat([embedded["user"].flatten(1), inputs.user_dense], 1)
        if not self.options.cross_features:
            dense = dense[:, self.dense]
        own = torch.cat([embedded["ids"].flatten(1), embedded["buckets"].flatten(1), dense], 1)
        return torch.cat([*tokens, self.candidate(user, own, inputs.sample)])
