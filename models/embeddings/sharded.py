"""The tables in training: keys are sharded by hash, and deduplicated before and after exchange."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..encoder import Encoded
from ..training.config import EmbeddingsConfig
from ..workers import Workers
from .index import deduplicate, owner_of
from .kernels import add_rows
from .keys import KeySpace, Request
from .table import Table, Visit, row_bytes

_LEAST_DISTINCT = 100_000
_USABLE = 0.85
"""Of the memory cap. The rest is for what the allocator keeps of arrays already freed."""


@dataclass(frozen=True)
class _Exchange:
    sent: list[int]
    received: list[int]
    inverse: Tensor
    """Each received key's position among the distinct ones."""


@dataclass(frozen=True)
class Route:
    """How one table answers one step: all that can be known before the previous step ends."""

    request: Request
    inverse: Tensor
    """Each requested key's position among this worker's distinct ones."""
    distinct: int
    exchange: _Exchange | None
    visit: Visit


class ShardedTables:
    """Each step is `route`, `fetch`, `update`, on every worker, even one with no samples.

    `route` may run ahead in a thread of its own, which is why it has its own group of workers.
    """

    def __init__(
        self, spaces: Sequence[KeySpace], config: EmbeddingsConfig, seed: int, workers: Workers
    ) -> None:
        self._workers = workers
        # The widths share the cap in proportion to the ids that they can expect.
        expected = [max(space.distinct, _LEAST_DISTINCT) for space in spaces]
        whole = sum(n * row_bytes(space.width) for n, space in zip(expected, spaces, strict=True))
        self.tables = [
            Table(space, max(1, int(_USABLE * config.memory * rows / whole)), config, seed, workers)
            for rows, space in zip(expected, spaces, strict=True)
        ]

    def route(self, batch: Encoded, step: int, host: Workers, counted: bool = True) -> list[Route]:
        """Steps count from 1. With `counted` off, this batch brings no id nearer admission."""
        return [self._route(table, batch, step, host, counted) for table in self.tables]

    def fetch(self, routes: Sequence[Route]) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The look-ups as leaves for autograd, and the vectors that `update` needs back."""
        embedded, owned = {}, []
        for table, route in zip(self.tables, routes, strict=True):
            vectors = table.read(route.visit)
            owned.append(vectors)
            if exchange := route.exchange:
                answers = vectors.index_select(0, exchange.inverse)
                vectors = self._workers.exchange(answers, exchange.received, exchange.sent)
            for name, tensor in route.request.split(vectors.index_select(0, route.inverse)):
                embedded[name] = tensor
        return {name: tensor.detach().requires_grad_() for name, tensor in embedded.items()}, owned

    def gradients(self, route: Route, embedded: Mapping[str, Tensor], owned: Tensor) -> Tensor:
        """The gradient of each owned vector, summed over its uses on all workers."""
        gradients = owned.new_zeros(route.distinct, owned.shape[1])
        route.request.add_gradients(gradients, route.inverse, embedded)
        if exchange := route.exchange:
            arrived = self._workers.exchange(gradients, exchange.sent, exchange.received)
            gradients = torch.zeros_like(owned)
            add_rows(gradients, exchange.inverse, arrived)
        return gradients

    def update(
        self,
        routes: Sequence[Route],
        embedded: Mapping[str, Tensor],
        owned: Sequence[Tensor],
        rate: float,
    ) -> None:
        for table, route, vectors in zip(self.tables, routes, owned, strict=True):
            table.update(route.visit, vectors, self.gradients(route, embedded, vectors), rate)

    def _route(
        self, table: Table, batch: Encoded, step: int, host: Workers, counted: bool
    ) -> Route:
        request = table.space.request(batch)
        keys, inverse = deduplicate(request.keys)
        distinct, exchange = len(keys), None
        if host.count > 1:
            owners = owner_of(keys, host.count)
            order = np.argsort(owners, kind="stable")
            position = np.empty_like(order)
            position[order] = np.arange(len(order))
            inverse = position[inverse]
            sent = np.bincount(owners, minlength=host.count).tolist()
            ones = [1] * host.count
            received = host.exchange(torch.tensor(sent), ones, ones).tolist()
            arrived = host.exchange(torch.from_numpy(keys[order]), sent, received)
            keys, second = deduplicate(arrived.numpy())
            exchange = _Exchange(sent, received, self._workers.upload(second))
        visit = table.visit(keys, step, counted)
        return Route(request, self._workers.upload(inverse), distinct, exchange, visit)
