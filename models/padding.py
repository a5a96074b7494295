"""Runs an architecture on a batch, padded where that makes it faster.

In bf16 on a CPU, PyTorch generates machine code for each new shape of a matrix product. No two
batches have the same numbers of samples, tokens and candidates, so a small one would spend a third
of its time on that. Empty samples bring those numbers to round ones, which recur.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..features.arrays import Ints
from .architecture import Architecture, Inputs, Output, Values

_STEP = 32


def run(architecture: Architecture, inputs: Inputs) -> Output:
    """Call this under autocast, in place of `architecture(inputs)`."""
    count = len(inputs.sample)
    repays = inputs.sample.is_cpu and torch.is_autocast_enabled("cpu") and count >= 4 * _STEP
    output = architecture(padded(architecture, inputs) if repays else inputs)
    output = output if isinstance(output, Output) else Output(output)
    auxiliary = None if output.auxiliary_logits is None else output.auxiliary_logits[:count]
    return Output(output.logits[:count], auxiliary, output.penalty)


def padded(architecture: Architecture, inputs: Inputs) -> Inputs:
    """Of the added samples, the last but one holds the added tokens and the last the candidates."""
    samples, long, values = len(inputs.long), int(inputs.long.sum()), inputs.values
    more_long, more_recent, more_candidates = (
        -count % _STEP for count in (long, len(inputs.history_visible) - long, len(inputs.sample))
    )
    more_tokens = more_long + more_recent
    if not (more_tokens or more_candidates or samples % _STEP):
        return inputs
    more_samples = 2 + -(samples + 2) % (_STEP // 2)
    more = {"user": more_samples, "history": more_tokens, "candidate": more_candidates}
    last = samples + more_samples - 1

    def in_sample(index: int, count: int) -> Tensor:
        return torch.zeros(more_samples, dtype=torch.int64).index_fill_(
            0, torch.tensor(index), count
        )

    def extended(offsets: Tensor, index: int, count: int) -> Tensor:
        return torch.cat([offsets, offsets[-1] + in_sample(index, count).cumsum(0)])

    sample_C = _longer(inputs.sample, more_candidates, last)
    return replace(
        inputs,
        embedded={
            name: _longer(rows, more[architecture.lookups[name].place])
            for name, rows in inputs.embedded.items()
        },
        user_dense=_longer(inputs.user_dense, more_samples),
        candidate_dense=_longer(inputs.candidate_dense, more_candidates),
        history_offsets=extended(inputs.history_offsets, -2, more_tokens),
        history_visible=_longer(inputs.history_visible, more_tokens, more_long),
        long=torch.cat([inputs.long, in_sample(-2, more_long)]),
        candidate_offsets=extended(inputs.candidate_offsets, -1, more_candidates),
        visible=_longer(inputs.visible, more_candidates),
        sample=sample_C,
        values=Values(
            _more_values(values.user_SF, more_samples),
            _more_values(values.history_TF, more_tokens),
            _more_values(values.candidate_CF, more_candidates),
            sample_C.numpy(),
        ),
    )


def _longer(rows: Tensor, more: int, value: int = 0) -> Tensor:
    return torch.cat([rows, rows.new_full((more, *rows.shape[1:]), value)]) if more else rows


def _more_values(rows: Ints, more: int) -> Ints:
    return np.concatenate([rows, np.zeros((more, rows.shape[1]), np.int64)])
