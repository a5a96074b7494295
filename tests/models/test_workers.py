"""Several gloo processes against one."""

import os
import signal

import numpy as np
import pytest
import torch

from rankline.models.architectures.catalog import build_architecture
from rankline.models.bundle import Bundle, load_bundle
from rankline.models.config import ModelConfig
from rankline.models.encoder import Encoder
from rankline.models.storage import Folder
from rankline.models.training.config import TrainConfig
from rankline.models.training.dense import DenseOptimiser
from rankline.models.training.learner import Learner
from rankline.models.workers import Workers
from tests.models.processes import run_workers
from tests.models.synthetic import make_samples, make_spec, train_on

CPU = torch.device("cpu")
SPEC = make_spec()
SAMPLES = make_samples(SPEC.layout, 200, ids=300)
MTGR = ModelConfig(name="mtgr", size="tiny")
CONFIG = TrainConfig(batch_size=64, checkpoint_every="0s", shuffle_memory=100_000)


def gradients(model, samples, workers, host):
    """The dense gradient, and the gradient of each key that this worker owns."""
    encoder = Encoder.fit(SPEC.layout, SAMPLES)
    torch.manual_seed(0)
    learner = Learner(encoder, build_architecture(model, encoder.schema), CONFIG, False, workers)
    batch = learner.prepare(samples, 1, host)
    embedded, owned = learner.tables.fetch(batch.routes)
    learner.backward(batch, embedded)
    sparse = {}
    for table, route, vectors in zip(learner.tables.tables, batch.routes, owned, strict=True):
        keys = table.directory.index.keys[table.directory.index.keys != 0]
        by_row = dict(zip(table.directory.index.rows(keys).tolist(), keys.tolist(), strict=True))
        found = learner.tables.gradients(route, embedded, vectors)
        for row, gradient in zip(route.visit.rows.tolist(), found, strict=True):
            sparse[table.space.width, by_row[row]] = gradient
    return learner.dense.gradient(), sparse


def check_gradients(cuts):
    workers = Workers.current(CPU)
    host = workers.on_host()
    for model in (MTGR, ModelConfig(name="dlrm", size="tiny")):
        whole = SAMPLES.take(np.arange(30))
        own = whole.take(np.split(np.arange(30), cuts)[workers.rank])
        dense, sparse = gradients(model, own, workers, host)
        one_dense, one_sparse = gradients(model, whole, Workers(), Workers())
        assert one_dense.abs().max() > 0.1
        torch.testing.assert_close(dense, one_dense, atol=1e-5, rtol=1e-5)
        torch.testing.assert_close(sparse, {k: one_sparse[k] for k in sparse}, atol=1e-5, rtol=1e-5)
        assert sum(count for [count] in workers.gather([len(sparse)])) == len(one_sparse)


@pytest.mark.parametrize("cuts", [[4], [23, 23]], ids=["two", "three, one of them empty"])
def test_unequal_batches_give_the_gradients_of_one_process(cuts):
    assert not any(run_workers(len(cuts) + 1, check_gradients, cuts))


def check_replicas():
    workers, layer = Workers.current(CPU), torch.nn.Linear(3, 2)
    torch.nn.init.constant_(layer.weight, 5 + workers.rank)
    DenseOptimiser(layer, 0.0, workers)
    assert (layer.weight == 5).all()


def test_replicas_start_equal_though_each_worker_drew_other_weights():
    assert not any(run_workers(2, check_replicas))


def train_until(path, death):
    """The last worker is killed at step `death`."""
    workers = Workers.current(CPU)

    def report(report):
        if workers.rank == workers.count - 1:
            with (path / "steps").open("a") as steps:
                print(report.step, file=steps)
            if report.step == death:
                os.kill(os.getpid(), signal.SIGKILL)

    checkpoints = Folder(str(path / "checkpoints"))
    train_on(SAMPLES, MTGR, path / "model", config=CONFIG, checkpoints=checkpoints, report=report)


def test_killed_on_two_workers_and_resumed_on_three_equals_one_unbroken(tmp_path):
    assert -signal.SIGKILL in run_workers(2, train_until, tmp_path, 5)
    assert not any(run_workers(3, train_until, tmp_path, None))
    folder = Folder(str(tmp_path / "model"))
    summary = Bundle.open(folder).manifest.summary
    assert list(map(int, (tmp_path / "steps").read_text().split())) == [
        *range(1, summary.steps + 1)
    ]
    assert summary.candidates == SAMPLES.candidates
    unseen = make_samples(SPEC.layout, 100, seed=1, ids=600)
    expected = train_on(SAMPLES, MTGR, tmp_path / "alone", config=CONFIG).score(unseen)
    np.testing.assert_allclose(load_bundle(folder, "fp32").score(unseen), expected, atol=1e-4)


def train_twice(path):
    train_on(SAMPLES, MTGR, path / "2", config=CONFIG)
    train_on(SAMPLES.take(np.arange(1)), MTGR, path / "one user")


def save_again(path):
    workers, bundle = Workers.current(CPU), Bundle.open(Folder(str(path / "2")))
    encoder = bundle.encoder()
    learner = Learner(encoder, bundle.architecture(encoder), CONFIG, False, workers)
    learner.restore(bundle)
    learner.save(Folder(str(path / str(workers.count))), bundle.manifest)


def test_saved_on_two_workers_it_scores_the_same_on_one_and_three(tmp_path):
    assert not any(run_workers(2, train_twice, tmp_path))
    assert not any(run_workers(3, save_again, tmp_path))
    save_again(tmp_path)
    one, two, three = (load_bundle(Folder(str(tmp_path / name)), "fp32") for name in "123")
    assert np.array_equal(one.score(SAMPLES), two.score(SAMPLES))
    assert np.array_equal(three.score(SAMPLES), two.score(SAMPLES))

    bundle, width = Bundle.open(Folder(str(tmp_path / "2"))), two.tables.spaces[-1].width
    rows = [len(bundle.table(width, shard).chunks[0]) for shard in range(2)]
    assert rows[0] == pytest.approx(rows[1], rel=0.25)
    summary = Bundle.open(Folder(str(tmp_path / "one user"))).manifest.summary
    assert summary.candidates == SAMPLES.candidate_offsets[1]
