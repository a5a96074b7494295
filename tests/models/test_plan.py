"""Which rows each step and worker gets."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from rankline.features.samples import Samples
from rankline.models.training.config import TrainConfig
from rankline.models.training.plan import Plan, TrainingData, attention_cost
from rankline.models.training.prefetch import prefetched
from tests.models.synthetic import as_units, make_samples, make_spec

LAYOUT = make_spec().layout
SAMPLES = make_samples(LAYOUT, 300)
CONFIG = TrainConfig(batch_size=64, shuffle_memory=100_000, prefetch=0)


def keys_by_step(plan, workers, done=0):
    parts = [
        [batch.key for _, batch in plan.batches(done, rank, workers)] for rank in range(workers)
    ]
    return [sorted(np.concatenate(step)) for step in zip(*parts, strict=True)]


@pytest.mark.parametrize("sizes", [[300], [1, 0, 290, 9], [15] * 20, [1]])
def test_any_number_of_workers_makes_the_same_steps_and_drops_no_row(sizes):
    units = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    data = TrainingData(units, [4 * size for size in sizes], SAMPLES.take)
    plan = Plan(data, CONFIG)
    steps = keys_by_step(plan, 1)
    assert len(steps) == plan.steps
    assert sorted(np.concatenate([np.array(step, np.int64) for step in steps])) == sorted(
        SAMPLES.take(np.concatenate(units)).key
    )
    assert keys_by_step(plan, 2) == keys_by_step(plan, 7) == steps


def test_a_position_resumes_on_other_workers_with_no_row_skipped_or_repeated():
    plan = Plan(as_units(SAMPLES, 12), CONFIG.model_copy(update={"epochs": 2}))
    assert len(plan.windows) > 4
    assert keys_by_step(plan, 3, done=7) == keys_by_step(plan, 2)[7:]


def test_each_epoch_and_seed_shuffles_anew():
    two, other = (
        keys_by_step(Plan(as_units(SAMPLES), CONFIG.model_copy(update=update)), 1)
        for update in ({"epochs": 2}, {"seed": 1})
    )
    assert two[0] != two[len(two) // 2]
    assert two[0] != other[0]


def test_only_a_window_of_the_data_is_read_ahead():
    read = []
    data = as_units(SAMPLES, 30)
    plan = Plan(replace(data, read=lambda unit: read.append(unit) or data.read(unit)), CONFIG)
    assert len(read) < 15
    read.clear()
    next(plan.batches(0, 0, 2))
    assert len(read) < 8


def test_workers_and_steps_get_equal_attention_cost_from_unequal_units():
    units = [
        make_samples(LAYOUT, 400, seed, long=(0, longest), candidates=(2, 2))
        for seed, longest in enumerate([4, 4, 4, 200])
    ]
    data = TrainingData(units, [800] * 4, lambda unit: unit, [len(u.history) for u in units])
    plan = Plan(data, TrainConfig(batch_size=800))

    def cost(batch):
        return attention_cost(
            np.diff(batch.history_offsets), np.diff(batch.candidate_offsets)
        ).sum()

    costs = np.array([[cost(batch) for _, batch in plan.batches(0, rank, 3)] for rank in range(3)])
    assert costs.max() < 1.1 * costs.mean()


def test_rows_with_nothing_to_learn_are_left_out():
    labels, weight = SAMPLES.labels.copy(), SAMPLES.weight.copy()
    labels[0::3], labels[1::3, 0], weight[2::3] = np.nan, np.nan, 0
    plan = Plan(as_units(replace(SAMPLES, labels=labels, weight=weight)), CONFIG)
    learnt = Samples.concatenate([batch for _, batch in plan.batches(0, 0, 1)])
    assert sorted(learnt.key) == sorted(SAMPLES.key[1::3])


def test_the_default_batch_grows_with_the_data_and_shrinks_with_long_histories():
    def batch_size(rows, long):
        unit = make_samples(LAYOUT, 100, candidates=(2, 2), long=(long, long))
        data = TrainingData(range(rows // 200), [200] * (rows // 200), lambda _: unit)
        return Plan(data, TrainConfig(shuffle_memory=1 << 19)).batch_size

    assert batch_size(10_000, 0) < batch_size(1_000_000, 0) < batch_size(20_000_000, 0)
    assert batch_size(20_000_000, 500) * 250 <= 32_768


def test_prefetching_stops_at_a_pause_and_passes_errors_on():
    made, ahead = [], threading.Event()

    def items():
        for number in range(5):
            made.append(number)
            if number == 2:
                ahead.set()
            yield number
        raise OSError("disk")

    with pytest.raises(OSError, match="disk"):
        for number in prefetched(items(), 3, pause=lambda number: number == 2):
            if number <= 2:
                assert ahead.wait(30)
                assert made == [0, 1, 2]
    assert number == 4
