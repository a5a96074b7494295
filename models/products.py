"""ESMM's head: a label's probability as the product of its given label's and a conditional one.

Shapes: C candidates, L tasks.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..features.layout import Task


def with_products(logits_CL: Tensor, tasks: Sequence[Task]) -> Tensor:
    """The logits of the final probabilities; those of a task with a `factor` were conditional."""
    if all(task.factor is None for task in tasks):
        return logits_CL

    def final(place: int) -> Tensor:
        own_C, factor = logits_CL[:, place], tasks[place].factor
        if factor is None:
            return own_C
        # The odds against sigmoid(a) * sigmoid(b) are exp(-a) + exp(-b) + exp(-a - b).
        given_C = final(factor)
        return -torch.stack([-own_C, -given_C, -own_C - given_C]).logsumexp(0)

    return torch.stack([final(place) for place in range(len(tasks))], 1)
