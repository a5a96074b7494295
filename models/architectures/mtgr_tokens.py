"""MTGR's tokens: what they are made of, their order, and which of them each one reads.

Shapes: S samples, T history tokens, C candidates, P profile tokens, F fields, D width.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ...features.arrays import Ints, owners
from ..architecture import Inputs
from ..attention.prefixes import Prefixes, on_host
from .layers import Linear, SplitLinear, normal

_SHARED_GAIN = 4.0
"""How much the item's fields outweigh an action's kind and age in a fresh token."""


@dataclass(frozen=True)
class Arrangement:
    """The batch's tokens lie group by group: profile, long history, real-time, candidates.

    Within a sample that is also the order in which keys are read, so the whole dynamic mask is one
    integer a token. A group's rows are contiguous, so its layer norm needs no gather.
    """

    groups: list[int]
    """How many rows each of the four groups has."""
    history_order: Ints
    """The rows of `Inputs`' history that make the second and third groups."""
    everyone: Prefixes
    candidates: Prefixes
    """For the last layer, where no other token's output is needed."""


def arrange(
    inputs: Inputs, profile: int, cached: int | None, causal: bool, realtime: bool
) -> Arrangement:
    """With `cached`, keys start with the one sample's profile and that many history tokens."""
    offsets, long = on_host(inputs.history_offsets), on_host(inputs.long)
    samples = len(long)
    token_sample = owners(offsets)
    token_position = np.arange(len(token_sample)) - offsets[token_sample] + (cached or 0)
    is_long = token_position < long[token_sample]
    long_rows, recent_rows = np.flatnonzero(is_long), np.flatnonzero(~is_long & realtime)
    order = np.concatenate([long_rows, recent_rows])

    profile_rows = np.arange(samples * profile if cached is None else 0)
    profile_sample, profile_position = np.divmod(profile_rows, max(profile, 1))
    sample = np.concatenate([profile_sample, token_sample[order]])
    position = np.concatenate([profile_position, profile + token_position[order]])
    # Profile and long history read each other and nothing later, or a second layer would pass
    # real-time actions on to candidates that came before them.
    settled = len(profile_rows) + len(long_rows)
    visible = np.concatenate(
        [
            position[:settled] + 1 if causal else profile + long[sample[:settled]],
            profile + on_host(inputs.history_visible)[recent_rows],
        ]
    )
    candidate_sample = inputs.values.sample_C
    # Nothing comes of a sample without candidates, such as one that only pads the batch.
    visible[np.bincount(candidate_sample, minlength=samples)[sample] == 0] = 0
    count = len(candidate_sample)
    candidate_visible = profile + (on_host(inputs.visible) if realtime else long[candidate_sample])

    kept = 0 if cached is None else profile + (cached if realtime else int(long[0]))
    key_sample = np.concatenate([np.zeros(kept, np.int64), sample, candidate_sample])
    key_position = np.concatenate([np.arange(kept), position, np.full(count, -1)])
    return Arrangement(
        [len(profile_rows), len(long_rows), len(recent_rows), count],
        order,
        Prefixes(
            samples,
            key_sample[kept:],
            np.concatenate([visible, candidate_visible]),
            key_sample,
            key_position,
            own=len(recent_rows) + count,
        ),
        Prefixes(samples, candidate_sample, candidate_visible, key_sample, key_position, own=count),
    )


class ProfileTokens(nn.Module):
    """A token for each user feature, or for each few beyond `limit`, and one for dense values."""

    def __init__(self, fields: int, embedding: int, dense: int, limit: int, width: int) -> None:
        super().__init__()
        self.fields_each = max(1, -(-fields // limit))
        embedded = -(-fields // self.fields_each)
        inputs = self.fields_each * embedding
        self.weight_PWD = normal(embedded, inputs, width, inputs=inputs)
        self.dense = Linear(dense, width, bias=False) if dense else None
        self.count = embedded + bool(dense)
        self.bias_PD = nn.Parameter(torch.randn(self.count, width) * 0.02)

    def forward(self, user_SFE: Tensor, dense_SW: Tensor) -> Tensor:
        """[S * P, D]"""
        embedded, inputs, _ = self.weight_PWD.shape
        user_SFE = pad(user_SFE, (0, 0, 0, embedded * self.fields_each - user_SFE.shape[1]))
        user_PSW = user_SFE.reshape(len(user_SFE), embedded, inputs).transpose(0, 1)
        tokens_SPD = (user_PSW @ self.weight_PWD).transpose(0, 1)
        if self.dense is not None:
            tokens_SPD = torch.cat([tokens_SPD, self.dense(dense_SW)[:, None]], 1)
        return (tokens_SPD + self.bias_PD.to(tokens_SPD.dtype)).flatten(0, 1)


class HistoryToken(nn.Module):
    """ReLU, here and for candidates: on values as small as embeddings, SiLU is all but linear."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.first, self.second = Linear(inputs, width), Linear(width, width)

    def forward(self, history_TW: Tensor) -> Tensor:
        token_TD: Tensor = self.second(self.first(history_TW).relu_())
        return token_TD


class CandidateToken(nn.Module):
    """An MLP on a candidate's features, and on its user's too unless `user` is 0."""

    def __init__(self, user: int, candidate: int, hidden: int, width: int) -> None:
        super().__init__()
        self.first = SplitLinear(user, candidate, hidden)
        self.second = Linear(hidden, width)

    def forward(self, user_SW: Tensor, candidate_CW: Tensor, sample_C: Tensor) -> Tensor:
        token_CD: Tensor = self.second(self.first(user_SW, candidate_CW, sample_C).relu_())
        return token_CD


def start_alike(
    history: list[HistoryToken],
    candidate: CandidateToken,
    shared: list[tuple[int, int]],
    embedding: int,
) -> None:
    """Sets the weights so that an action and a candidate with the same item start as like tokens.

    Attention then finds a candidate in the history from the first step; from independent weights,
    that takes far more data to learn. `shared` has each common field's place in the two inputs.
    """
    if not history:
        return
    first, second = history[0].first.weight, history[0].second.weight
    with torch.no_grad():
        candidate.second.weight[:, : len(second)] = second
        for fields in shared:
            theirs, ours = (slice(n * embedding, (n + 1) * embedding) for n in fields)
            first[:, theirs] *= _SHARED_GAIN
            candidate.first.candidate_OW[: len(first), ours] = first[:, theirs]
    for token in history[1:]:
        token.load_state_dict(history[0].state_dict())
