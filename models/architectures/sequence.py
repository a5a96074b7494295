"""How a flat model sums up the history that a candidate sees: attention, SIM or the mean.

Shapes: T history tokens, C candidates, F fields, D width, G samples of a block, M its candidates,
N its tokens.
"""

import numpy as np
import torch
from torch import Tensor, nn

from ...features.arrays import owners
from ...features.ids import MISSING
from ..architecture import Field, Inputs, Schema
from ..attention.prefixes import Prefixes, on_host
from ..attention.target import TargetAttention
from .catalog import OptionError
from .flat_options import FieldOptions
from .layers import Linear


def history_prefixes(inputs: Inputs) -> tuple[Prefixes, Prefixes]:
    """What each candidate reads of the long history, and of the real-time actions."""
    offsets, long = on_host(inputs.history_offsets), on_host(inputs.long)
    sample, token_sample = inputs.values.sample_C, owners(offsets)
    position = np.arange(len(token_sample)) - offsets[token_sample]
    recent = on_host(inputs.visible) - long[sample]
    return (
        Prefixes(len(long), sample, long[sample], token_sample, position),
        Prefixes(len(long), sample, recent, token_sample, position - long[token_sample]),
    )


class Likeness(nn.Module):
    """The dot product that a soft search ranks by."""

    def __init__(self, query: int, token: int, width: int) -> None:
        super().__init__()
        self.query = Linear(query, width, bias=False)
        self.key = Linear(token, width, bias=False)


class HistorySummary(nn.Module):
    """Two rows for each candidate: one of the long history and one of the real-time actions."""

    def __init__(self, schema: Schema, candidate: list[Field], options: FieldOptions) -> None:
        super().__init__()
        self.mode, self.keep, self.heads = options.sequence, options.search.keep, 1
        names = {field.name for field in schema.history}
        # A candidate asks with the fields that it has in common with a token, if there are any.
        shared = [row for row, field in enumerate(candidate) if field.name in names]
        self.asking: Tensor
        asking = torch.tensor(shared or range(len(candidate)), dtype=torch.int64)
        self.register_buffer("asking", asking, persistent=False)
        query, token = len(asking) * options.width, len(schema.history) * options.width

        self.likeness, self.category = None, None
        if self.mode == "mean":
            self.value = Linear(token, options.width, bias=False)
            return
        self.heads = options.attention_heads
        inner = self.heads * options.attention_width
        self.query = Linear(query, inner)
        self.key, self.value = Linear(token, inner, bias=False), Linear(token, inner, bias=False)
        self.out = nn.ModuleList(Linear(inner, options.width, bias=False) for _ in range(2))
        if self.mode == "sim" and options.search.kind == "soft":
            self.likeness = Likeness(query, token, options.width)
        elif self.mode == "sim":
            self.category = _category_columns(schema, options.search.by)

    def forward(
        self, inputs: Inputs, history_TFD: Tensor, candidate_CFD: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """[C, 2, D]; and in training, a soft search's [C, 1, D] sum for its own loss."""
        tokens_TW = history_TFD.flatten(1)
        long, recent = (TargetAttention(p, tokens_TW.device) for p in history_prefixes(inputs))
        v = self.value(tokens_TW).unflatten(1, (self.heads, -1))
        if self.mode == "mean":
            return torch.cat([long.mean(v), recent.mean(v)], 1), None

        asking_CW = candidate_CFD.index_select(1, self.asking).flatten(1)
        found, searched_C1D = None, None
        if self.likeness is not None:
            keys_T1D = self.likeness.key(tokens_TW)[:, None]
            scores = long.scores(self.likeness.query(asking_CW)[:, None], keys_T1D)
            found = [self._best(*pair) for pair in zip(scores, long.masks, strict=True)]
            searched_C1D = long.mean(keys_T1D, scores) if self.training else None
        elif self.category is not None:
            found = self._latest_alike(inputs, long, *self.category)

        q = self.query(asking_CW).unflatten(1, (self.heads, -1))
        k = self.key(tokens_TW).unflatten(1, (self.heads, -1))
        mixed = (long.softmax(q, k, v, found), recent.softmax(q, k, v))
        summaries = [out(part.flatten(1)) for out, part in zip(self.out, mixed, strict=True)]
        return torch.stack(summaries, 1), searched_C1D

    def _best(self, scores_G1MN: Tensor, mask_G1MN: Tensor) -> Tensor:
        if scores_G1MN.shape[-1] <= self.keep:
            return mask_G1MN
        # Padding gets -inf, not 0, or it would outrank real actions with negative scores.
        ranked = scores_G1MN.detach().masked_fill(~mask_G1MN, -torch.inf)
        least = ranked.topk(self.keep, sorted=False).values.amin(-1, keepdim=True)
        # Ties, which bf16 has many of, go to the latest: `topk` picks among them by the padding.
        above = ranked > least
        room = self.keep - above.sum(-1, keepdim=True)
        return above | _latest(mask_G1MN & (ranked == least), room)

    def _latest_alike(
        self, inputs: Inputs, long: TargetAttention, candidate: int, token: int
    ) -> list[Tensor]:
        wanted, held = (
            torch.tensor(column, device=inputs.sample.device)[:, None, None]
            for column in (
                inputs.values.candidate_CF[:, candidate],
                inputs.values.history_TF[:, token],
            )
        )
        found = []
        for (q_G1M1, k_G1N1), mask in zip(long.pairs(wanted, held), long.masks, strict=True):
            alike = mask & (q_G1M1 == k_G1N1.mT) & (q_G1M1 != MISSING)
            found.append(_latest(alike, self.keep))
        return found


def _latest(chosen_G1MN: Tensor, count: Tensor | int) -> Tensor:
    """The last `count` of the tokens that each candidate has chosen."""
    later = chosen_G1MN.sum(-1, keepdim=True) - chosen_G1MN.cumsum(-1)
    return chosen_G1MN & (later < count)


def _category_columns(schema: Schema, name: str | None) -> tuple[int, int]:
    """Where the category of a hard search lies among a candidate's values and a token's."""
    candidate, history = ([field.name for field in s] for s in (schema.candidate, schema.history))
    # A token's first field is the item's id, which is the last resort.
    shared = [field for field in history[1:] + history[:1] if field in candidate]
    name = name or next(iter(shared), None)
    if name not in shared:
        raise OptionError(
            "model.search.by: a hard search needs a categorical item column"
            + (f', and "{name}" is not one' if name else "")
            + (
                f". Choose from: {', '.join(shared)}." if shared else ". List one in features.item."
            ),
            ("model", "search", "by"),
        )
    return candidate.index(name), history.index(name)
