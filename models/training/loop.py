"""A training run from data to a bundle. It needs no Ray, and runs on any number of workers."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch

from ...features.errors import RanklineError
from ...features.section import milliseconds
from ...features.spec import FeatureSpec
from ..allocator import keep_freed_memory
from ..architectures.catalog import build_architecture
from ..bundle import Bundle, Era, Manifest
from ..config import ModelConfig, Precision
from ..encoder import Encoder
from ..precision import choose_device, uses_bf16
from ..storage import Folder
from ..tensor_files import staged
from ..workers import Workers
from .checkpoints import Checkpoints
from .config import TrainConfig
from .learner import Batch, Learner
from .monitor import Monitor
from .plan import Plan, TrainingData
from .prefetch import prefetched
from .reports import Report, Summary
from .schedule import Schedule, compile_parts, repays_compiling

Reporter = Callable[[Report], None]

_OPERATIONAL = {
    *("workers", "gpu", "cpus_per_worker", "wait", "max_failures"),
    *("prefetch", "compile", "checkpoint_every"),
}
"""The settings that may change between a checkpoint and its resume."""


def train(
    spec: FeatureSpec,
    model: ModelConfig,
    config: TrainConfig,
    data: TrainingData[Any],
    output: Folder,
    *,
    precision: Precision = "auto",
    device: str | torch.device = "auto",
    source: str | None = None,
    parent: Folder | None = None,
    checkpoints: Folder | None = None,
    report: Reporter = lambda report: None,
) -> Summary:
    """Trains a model and writes its bundle to `output`.

    Every worker of the default `torch.distributed` group calls this with the same arguments. The
    run continues from `parent` if given, and from its own last checkpoint if there is one.
    """
    keep_freed_memory()
    workers = Workers.current(choose_device(device))
    ancestor = Bundle.open(parent) if parent else None
    plan = Plan(data, config)
    manifest = _manifest(Manifest(spec=spec, model=model, source=source), config, plan, ancestor)
    saved = Checkpoints(checkpoints, manifest.job, workers)
    if finished := Bundle.find(output):
        if finished.manifest.job != manifest.job:
            raise RanklineError(f"{output} already holds another model. Choose an empty folder.")
        saved.remove()
        return finished.manifest.summary

    resumed = saved.latest()
    with torch.random.fork_rng(devices=[]):
        if start := resumed or ancestor:
            encoder = start.encoder()
            architecture = start.architecture(encoder)
        else:
            encoder = Encoder.fit(spec.layout, plan.pilot, plan.pilot_share)
            torch.default_generator.manual_seed(config.seed)
            architecture = build_architecture(model, encoder.schema, source)
        del plan.pilot
        bf16 = uses_bf16(precision, workers.device)
        learner = Learner(encoder, architecture, config, bf16, workers)
        if start:
            learner.restore(start, 0 if resumed else _last_expired_step(manifest, config))
        run = _Run(learner, plan, config, resumed.manifest if resumed else manifest, saved)
        with _tensorboard(output / "tensorboard", workers) as chart:
            manifest = run.finish([chart, report])
    learner.save(output, manifest)
    saved.remove()
    return manifest.summary


class _Run:
    """The steps that remain after those that `manifest` records."""

    def __init__(
        self,
        learner: Learner,
        plan: Plan,
        config: TrainConfig,
        manifest: Manifest,
        checkpoints: Checkpoints,
    ) -> None:
        self._learner = learner
        self._plan = plan
        self._config = config
        self._manifest = manifest
        self._checkpoints = checkpoints
        self._inherited = manifest.eras[-1].last_step - manifest.summary.steps
        self._newest = manifest.eras[-1].newest
        self._schedule = Schedule.of(config, learner.architecture, plan.steps, self._inherited > 0)
        parameters = sum(each.numel() for each in learner.architecture.parameters())
        sizes = {"batch_size": plan.batch_size, "parameters": parameters}
        self._monitor = Monitor(learner, plan.steps, manifest.summary.model_copy(update=sizes))

    def finish(self, reporters: list[Reporter]) -> Manifest:
        learner, schedule, monitor = self._learner, self._schedule, self._monitor
        may_compile, done = self._config.compile == "auto", monitor.summary.steps
        if self._config.compile is True:
            compile_parts(learner.architecture)
        host = learner.workers.on_host()
        prepared = prefetched(self._prepare(host), self._config.prefetch, lambda item: item[2])
        monitor.restart()
        with closing(prepared):
            for step, batch, checkpoint in prepared:
                monitor.batch_arrived()
                rates = schedule.dense_rate(step), schedule.sparse_rate
                monitor.step_ended(learner.learn(batch, *rates, self._plan.batch_size))
                if not schedule.reports_at(step):
                    continue
                report = monitor.report(step, rates[0])
                if checkpoint and self._checkpoints.folder:
                    learner.save(self._checkpoints.folder / str(step), self._so_far())
                    self._checkpoints.remove(keep=step)
                for reporter in reporters:
                    reporter(report)
                # The first report's speed includes start-up.
                warm = step - done > schedule.report_every
                if may_compile and warm and repays_compiling(report, learner.workers.device):
                    compile_parts(learner.architecture)
                    may_compile = False
                monitor.restart()
        host.close()
        return self._so_far()

    def _prepare(self, host: Workers) -> Iterator[tuple[int, Batch, bool]]:
        """Each step, its batch, and whether a checkpoint follows it."""
        done, every = self._manifest.summary.steps, milliseconds(self._config.checkpoint_every)
        saved_at = time.monotonic()
        batches = self._plan.batches(done, host.rank, host.count)
        for step, (epoch, samples) in enumerate(batches, done + 1):
            self._newest = int(samples.time.max(initial=self._newest))
            # Seeing a row again says nothing new about how common its ids are.
            batch = self._learner.prepare(samples, self._inherited + step, host, epoch == 0)
            checkpoint = False
            if self._checkpoints.folder and self._schedule.reports_at(step):
                due = 1000 * (time.monotonic() - saved_at) >= every
                checkpoint = host.gather([due])[0][0] > 0 and step < self._plan.steps
            yield step, batch, checkpoint
            if checkpoint:
                saved_at = time.monotonic()

    def _so_far(self) -> Manifest:
        summary = self._monitor.summary
        [newest] = max(self._learner.workers.gather([self._newest]))
        era = Era(last_step=self._inherited + summary.steps, newest=newest)
        eras = (*self._manifest.eras[:-1], era)
        return self._manifest.model_copy(update={"summary": summary, "eras": eras})


def _manifest(blank: Manifest, config: TrainConfig, plan: Plan, parent: Bundle | None) -> Manifest:
    """The manifest of a run that has made no step yet."""
    identity = {"spec", "model", "source"}
    job = [blank.model_dump_json(include=identity), config.model_dump_json(exclude=_OPERATIONAL)]
    eras: tuple[Era, ...] = (Era(last_step=0, newest=-(2**62)),)
    if parent:
        if parent.manifest.model_dump(include=identity) != blank.model_dump(include=identity):
            raise RanklineError(
                f"{parent.folder} has another model or other features, so training cannot continue "
                "from it. Train from scratch."
            )
        job.append(str(parent.manifest.checksums))
        eras = (*parent.manifest.eras, parent.manifest.eras[-1])
    digest = hashlib.sha256("\n".join([*job, plan.digest]).encode()).hexdigest()[:16]
    return blank.model_copy(update={"job": digest, "eras": eras})


def _last_expired_step(manifest: Manifest, config: TrainConfig) -> int:
    """An id last seen by this step has been out of the logs for longer than `max_age`."""
    if config.embeddings.max_age is None:
        return 0
    limit = manifest.eras[-1].newest - milliseconds(config.embeddings.max_age)
    return max((era.last_step for era in manifest.eras if era.newest < limit), default=0)


@contextmanager
def _tensorboard(folder: Folder, workers: Workers) -> Iterator[Reporter]:
    if workers.rank != 0:
        yield lambda report: None
        return
    from tensorboardX import SummaryWriter

    with staged(folder) as path, SummaryWriter(str(path), flush_secs=10) as writer:

        def chart(report: Report) -> None:
            for name, value in report.scalars().items():
                writer.add_scalar(name, value, report.step)

        yield chart
