"""One worker's model in training, and what a step does to it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from ...features.errors import RanklineError
from ...features.samples import Samples
from .. import padding
from ..architecture import Architecture, Inputs
from ..bundle import Bundle, Manifest, save_bundle
from ..embeddings.keys import key_spaces
from ..embeddings.sharded import Route, ShardedTables
from ..embeddings.table import SavedTable
from ..encoder import Encoder
from ..precision import autocast
from ..products import with_products
from ..storage import Folder
from ..workers import Workers
from .config import TrainConfig
from .dense import DenseOptimiser
from .streams import Streams

DIVERGED = (
    "not finite, and no model was saved. Lower train.learning_rate, set precision to fp32, "
    "or look for infinite labels and weights."
)


@dataclass(frozen=True)
class Batch:
    """A worker's part of one step, on its way to the device. Shapes: C candidates, L tasks."""

    step: int
    """Counted from the first step of the model's first ancestor, which is 1."""
    inputs: Inputs
    routes: list[Route]
    targets_CL: Tensor
    weights_CL: Tensor
    copied: torch.cuda.Event | None


@dataclass(frozen=True)
class Outcome:
    """What a step saw before it learnt. It stays on the device until a report needs it."""

    logits_CL: Tensor
    targets_CL: Tensor
    weights_CL: Tensor
    gradient_norm: Tensor


class Learner:
    """The loss is a sum over candidates, and gradients are summed over workers.

    So every candidate counts the same, however unequal the workers' batches are.
    """

    def __init__(
        self,
        encoder: Encoder,
        architecture: Architecture,
        config: TrainConfig,
        bf16: bool,
        workers: Workers,
    ) -> None:
        self.encoder = encoder
        self.architecture = architecture.to(workers.device).train()
        self.workers = workers
        spaces = key_spaces(encoder.schema, architecture.lookups)
        self.tables = ShardedTables(spaces, config.embeddings, config.seed, workers)
        self.dense = DenseOptimiser(architecture, config.weight_decay, workers)
        self._seed = config.seed
        self._bf16 = bf16
        device, tasks = workers.device, encoder.schema.tasks
        self._base_L = torch.tensor(encoder.base_logits, device=device)
        self._numeric_L = torch.tensor(encoder.numeric_tasks, device=device)
        self._has_amounts = bool(encoder.numeric_tasks.any())
        self.task_weights_L = torch.tensor([task.weight for task in tasks], device=device)
        self.streams = Streams(device)

    def prepare(self, samples: Samples, step: int, host: Workers, counted: bool = True) -> Batch:
        """The host's work. It may run ahead of `learn`, in another thread."""
        encoded, upload = self.encoder.encode(samples), self.workers.upload
        with self.streams.copying():
            return Batch(
                step,
                encoded.moved(upload),
                self.tables.route(encoded, step, host, counted),
                upload(self.encoder.targets(samples.labels)),
                upload(self.encoder.weights(samples)),
                self.streams.copied(),
            )

    def learn(self, batch: Batch, dense_rate: float, sparse_rate: float, rows: int) -> Outcome:
        """One step. `rows` is the usual number of candidates in a step, over all workers."""
        with self.streams.looking_up(batch.copied):
            embedded, owned = self.tables.fetch(batch.routes)
        logits_CL = self.backward(batch, embedded)
        with self.streams.updating():
            self.tables.update(batch.routes, embedded, owned, sparse_rate)
        norm = self.dense.step(dense_rate, rows)
        self.streams.retire((batch, embedded, owned))
        return Outcome(logits_CL, batch.targets_CL, batch.weights_CL, norm)

    def backward(self, batch: Batch, embedded: dict[str, Tensor]) -> Tensor:
        """Leaves this worker's gradients on the parameters and `embedded`; returns the logits."""
        if not len(batch.targets_CL):
            return batch.targets_CL
        self._seed_dropout(batch.step)
        with autocast(self.workers.device, self._bf16):
            output = padding.run(self.architecture, replace(batch.inputs, embedded=embedded))
        logits_CL = self._final(output.logits)
        losses_CL = self.losses(logits_CL, batch.targets_CL)
        if output.auxiliary_logits is not None:
            auxiliary_CL = self._final(output.auxiliary_logits)
            losses_CL = losses_CL + self.losses(auxiliary_CL, batch.targets_CL)
        loss = (losses_CL * (batch.weights_CL * self.task_weights_L)).sum()
        if output.penalty is not None:
            loss = loss + output.penalty * len(logits_CL)
        loss.backward()
        return logits_CL.detach()

    def _final(self, logits_CL: Tensor) -> Tensor:
        return with_products(logits_CL.float() + self._base_L, self.encoder.schema.tasks)

    def losses(self, logits_CL: Tensor, targets_CL: Tensor) -> Tensor:
        """Cross-entropy, or half the squared error of a standardised amount."""
        losses = functional.binary_cross_entropy_with_logits(
            logits_CL, targets_CL, reduction="none"
        )
        if not self._has_amounts:
            return losses
        return torch.where(self._numeric_L, (logits_CL - targets_CL).square() / 2, losses)

    def restore(self, bundle: Bundle, seen_after: int = 0) -> None:
        """Takes the optimiser state and this worker's ids, from any number of shards."""
        self.dense.restore(bundle.optimiser())
        same = bundle.manifest.shards == self.workers.count
        for table in self.tables.tables:
            for shard in [self.workers.rank] if same else range(bundle.manifest.shards):
                table.restore(bundle.table(table.space.width, shard), seen_after)
        self.streams = Streams(self.workers.device)  # New ones wait for the copies just started.

    def save(self, folder: Folder, manifest: Manifest) -> None:
        """No later batch may have been prepared: the index would be ahead of the vectors."""
        self.streams.drain()
        tables = {table.space.width: table.saved() for table in self.tables.tables}
        self._require_finite(tables.values())
        parts = (self.encoder, self.architecture, self.dense.state, tables)
        save_bundle(folder, manifest, *parts, self.workers)

    def _require_finite(self, tables: Iterable[SavedTable]) -> None:
        """No loss has yet seen the last update, nor any update of an id that came only once."""
        learnt = [each.detach() for each in self.architecture.parameters() if each.requires_grad]
        learnt += [vectors for table in tables for vectors in (*table.chunks, table.defaults)]
        # A sum of squares copies no table, and also finds weights whose products would overflow.
        broken = any(not torch.dot(each.ravel(), each.ravel()).isfinite() for each in learnt)
        if any(found for [found] in self.workers.gather([broken])):
            raise RanklineError(f"Training stopped: the size of the weights is {DIVERGED}")

    def _seed_dropout(self, step: int) -> None:
        """From the step, so that a resumed run repeats an unbroken one."""
        seed = hash((self._seed, step, self.workers.rank))
        if self.workers.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)
