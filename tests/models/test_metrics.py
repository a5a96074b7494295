import numpy as np
import pytest

from rankline.models.metrics import Outcomes


def outcomes(labels, weight=None, users=None, groups=None, numeric=False):
    rows = np.arange(len(labels))
    return Outcomes.of(
        np.asarray(labels, np.float32),
        np.ones(len(labels), np.float32) if weight is None else np.asarray(weight, np.float32),
        rows if users is None else users,
        rows if groups is None else groups,
        numeric,
    )


def pairwise_auc(labels, scores, weight):
    good, bad = labels == 1, labels == 0
    wins = np.sign(scores[good][:, None] - scores[bad]) / 2 + 0.5
    pairs = weight[good][:, None] * weight[bad]
    return (wins * pairs).sum() / pairs.sum() if pairs.sum() else None


@pytest.mark.parametrize("seed", range(20))
def test_metrics_equal_a_count_over_all_pairs(seed):
    random = np.random.default_rng(seed)
    labels = random.choice([0, 1, np.nan], 200, p=[0.6, 0.3, 0.1])
    scores = random.choice([-2.5, -0.1, -0.0, 0.0, 0.2, 0.7, 3.0], 200).astype(np.float32)
    weight = random.choice([0, 0.5, 1, 4], 200)
    groups = random.integers(-20, 20, 200) * 2**57
    measured = outcomes(labels, weight, groups=groups).measure(scores)

    known = ~np.isnan(labels)
    assert measured.rows == (known & (weight > 0)).sum()
    assert measured.auc == pytest.approx(pairwise_auc(labels, scores, weight))
    each = [
        (auc, weight[rows].sum())
        for rows in (known & (groups == group) for group in set(groups))
        if (auc := pairwise_auc(labels[rows], scores[rows], weight[rows])) is not None
    ]
    aucs, sizes = zip(*each, strict=True)
    assert measured.gauc == pytest.approx(np.average(aucs, weights=sizes))
    assert measured.gauc_unweighted == pytest.approx(np.mean(aucs))
    assert measured.gauc_groups == len(each)


def test_log_loss_and_calibration_follow_the_weights():
    measured = outcomes([1, 0], [1, 3]).measure(np.float32([0.5, 0.25]))
    assert measured.logloss == pytest.approx(-(np.log(0.5) + 3 * np.log(0.75)) / 4)
    assert measured.calibration == pytest.approx(1.25)


def test_one_positive_in_a_thousand_rows_has_an_exact_auc_in_any_order():
    labels, scores = np.arange(1000) == 700, np.linspace(0, 1, 1000, dtype=np.float32)
    for order in (np.arange(1000), np.argsort(labels), np.random.default_rng(0).permutation(1000)):
        assert outcomes(labels[order]).auc(scores[order]).value == pytest.approx(700 / 999)


def test_rows_of_no_weight_do_not_move_gauc():
    scores = np.float32([0.9, 0.1, 0.2, 0.8, 0.99, 0.0, 0.5])
    labels, groups = [1, 0, 1, 0, 0, 1, 1], np.array([1, 1, 2, 2, 1, 1, 3])
    padded = outcomes(labels, [1, 1, 1, 1, 0, 0, 0], groups=groups).gauc(scores)
    assert padded.value == outcomes(labels[:4], groups=groups[:4]).gauc(scores[:4]).value == 0.5


@pytest.mark.parametrize("labels", [[], [np.nan], [0, 0], [1, 1]])
def test_what_cannot_be_measured_is_none(labels):
    scores = np.full(len(labels), 0.5, np.float32)
    task = outcomes(labels)
    assert task.measure(scores).auc is None and task.measure(scores).gauc is None
    assert task.difference(scores, scores).auc is None


def test_numeric_labels_get_rmse_in_place_of_log_loss():
    measured = outcomes([0, 10, 20, 30], numeric=True).measure(np.float32([2, 12, 22, 32]))
    assert (measured.rmse, measured.logloss, measured.auc) == (2, None, 1)
    assert measured.calibration == pytest.approx(68 / 60)


def test_paired_intervals_hold_the_truth_95_times_in_100_though_a_users_rows_are_alike():
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(150), 8)
    covered = {"loss": 0, "auc": 0, "gauc": 0}
    for _ in range(300):
        logits = random.normal(size=150)[users] + random.normal(size=len(users))
        labels = random.random(len(users)) < 1 / (1 + np.exp(-logits))
        # Two models that are equally good, and wrong in the same way for all of a user's rows.
        noise = random.normal(size=(2, 150))[:, users] + random.normal(size=(2, len(users))) / 2
        first, second = (1 / (1 + np.exp(-logits - noise))).astype(np.float32)
        difference = outcomes(labels, users=users, groups=users).difference(first, second)
        for name in covered:
            interval = getattr(difference, name)
            covered[name] += interval.low <= 0 <= interval.high
    assert all(0.91 * 300 <= count <= 0.99 * 300 for count in covered.values()), covered


def test_the_calibration_curve_counts_every_row_and_follows_a_true_model():
    random = np.random.default_rng(0)
    scores = random.random(20_000, np.float32)
    curve = outcomes(random.random(20_000) < scores).calibration_curve(scores)
    assert len(curve) == 10 and sum(part.rows for part in curve) == 20_000
    assert all(abs(part.predicted - part.observed) < 0.04 for part in curve)
