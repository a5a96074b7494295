"""Training and scoring on CUDA against the same on a CPU."""

import numpy as np
import pytest
import torch

from rankline.models.architectures.catalog import ARCHITECTURES
from rankline.models.bundle import load_bundle
from rankline.models.config import ModelConfig
from rankline.models.storage import Folder
from rankline.models.training.config import TrainConfig
from tests.models.processes import run_workers
from tests.models.synthetic import make_samples, make_spec, train_on
from tests.models.test_training import Killed, die_at

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]

SAMPLES = make_samples(make_spec().layout, 200, ids=5000, long=(0, 40))
MTGR = ModelConfig(name="mtgr", size="tiny")
# A table this small evicts while later batches are already on their way.
CONFIG = TrainConfig(batch_size=64, embeddings={"memory": "600KB"}, checkpoint_every="0s")


def assert_alike(scores, expected, tolerance=2e-3):
    """Sums run in another order on a GPU, and Adam magnifies that in weights with no gradient."""
    assert np.abs(scores - expected).mean() < tolerance


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_gpu_trains_and_scores_as_a_cpu_does(tmp_path, name):
    model = ModelConfig(name=name, size="tiny")
    on_gpu = train_on(SAMPLES, model, tmp_path / "gpu", device="cuda").score(SAMPLES)
    assert_alike(on_gpu, train_on(SAMPLES, model, tmp_path / "cpu").score(SAMPLES), 0.01)
    for precision, tolerance in (("fp32", 1e-4), ("bf16", 0.01)):
        loaded = load_bundle(Folder(str(tmp_path / "gpu")), precision, "cuda")
        np.testing.assert_allclose(loaded.score(SAMPLES), on_gpu, atol=tolerance)


def test_three_streams_give_the_result_of_a_plain_loop(tmp_path):
    plain = train_on(
        SAMPLES, MTGR, tmp_path / "a", config=CONFIG.model_copy(update={"prefetch": 0})
    )
    reports = []
    piped = train_on(
        SAMPLES, MTGR, tmp_path / "b", config=CONFIG, device="cuda", report=reports.append
    )
    assert reports[-1].evicted
    assert_alike(piped.score(SAMPLES), plain.score(SAMPLES))


def test_a_checkpoint_from_a_gpu_resumes_on_one(tmp_path):
    expected = train_on(SAMPLES, MTGR, tmp_path / "unbroken", config=CONFIG, device="cuda")
    options = {"config": CONFIG, "device": "cuda", "checkpoints": Folder(str(tmp_path / "saved"))}
    with pytest.raises(Killed):
        train_on(SAMPLES, MTGR, tmp_path / "broken", report=die_at(5), **options)
    resumed = train_on(SAMPLES, MTGR, tmp_path / "broken", **options)
    assert_alike(resumed.score(SAMPLES), expected.score(SAMPLES))


def train_on_gpus(path):
    train_on(SAMPLES, MTGR, path, device="cuda", precision="bf16")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_over_nccl_give_the_model_of_one(tmp_path):
    assert not any(run_workers(2, train_on_gpus, tmp_path / "2", backend="nccl"))
    train_on_gpus(tmp_path / "1")
    one, two = (load_bundle(Folder(str(tmp_path / name)), "fp32") for name in "12")
    assert_alike(two.score(SAMPLES), one.score(SAMPLES), 0.01)
