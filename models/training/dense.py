"""The replicated dense part, kept in one buffer: a step is one all-reduce and one fused AdamW."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from ..workers import Workers

_BETAS = (0.9, 0.99)
_CLIP_NORM = 5.0
_ALIGNMENT = 16
"""Each parameter starts on a cache line, which matrix kernels are faster for."""


class DenseOptimiser:
    """Moves the module's parameters into its buffer, so the module must be on its device."""

    def __init__(self, module: nn.Module, weight_decay: float, workers: Workers) -> None:
        self._workers = workers
        self._weight_decay = weight_decay
        # Matrices first, so that weight decay can spare biases and norms by one slice.
        trained = (each for each in module.parameters() if each.requires_grad)
        self._parameters = sorted(trained, key=lambda each: each.ndim < 2)
        sizes = [-(-each.numel() // _ALIGNMENT) * _ALIGNMENT for each in self._parameters]
        self._matrices = sum(sizes[: sum(each.ndim >= 2 for each in self._parameters)])
        self._weights = torch.zeros(sum(sizes), device=workers.device)
        self._gradient = torch.zeros_like(self._weights)
        self._gradients = self._views(self._gradient, sizes)
        for each, view in zip(self._parameters, self._views(self._weights, sizes), strict=True):
            each.data = view.copy_(each.data)
        # All start from the first worker's weights: a user's class may draw them without PyTorch.
        workers.sum(self._weights.zero_() if workers.rank else self._weights)
        self.state = {
            "mean": torch.zeros_like(self._weights),
            "square": torch.zeros_like(self._weights),
            "steps": torch.zeros((), device=workers.device),
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(state[name])

    def gradient(self) -> Tensor:
        """Takes the parameters' gradients, and sums them over the workers."""
        for each, view in zip(self._parameters, self._gradients, strict=True):
            if each.grad is None:
                view.zero_()
        pairs = zip(self._parameters, self._gradients, strict=True)
        found = [(view, each.grad) for each, view in pairs if each.grad is not None]
        if found:
            torch._foreach_copy_([view for view, _ in found], [grad for _, grad in found])
        for each in self._parameters:
            each.grad = None
        return self._workers.sum(self._gradient)

    def step(self, rate: float, rows: int) -> Tensor:
        """Steps down the gradient of a loss summed over about `rows`; returns its mean's norm."""
        gradient = self.gradient()
        norm = torch.dot(gradient, gradient).sqrt() / rows
        if self._weight_decay:
            self._weights[: self._matrices] *= 1 - rate * self._weight_decay
        adamw(
            [self._weights],
            [gradient],
            [self.state["mean"]],
            [self.state["square"]],
            [],
            [self.state["steps"]],
            fused=True,
            grad_scale=(norm / _CLIP_NORM).clamp(min=1) * rows,
            amsgrad=False,
            beta1=_BETAS[0],
            beta2=_BETAS[1],
            lr=rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        return norm

    def _views(self, buffer: Tensor, sizes: list[int]) -> list[Tensor]:
        parts = zip(self._parameters, buffer.split(sizes), strict=True)
        return [part[: each.numel()].view(each.shape) for each, part in parts]
