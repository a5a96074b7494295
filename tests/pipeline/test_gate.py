import numpy as np
import pytest

from rankline.features.errors import Refused, UsageError
from rankline.pipeline.training.config import GateConfig
from rankline.pipeline.training.gate import contest, objections
from rankline.pipeline.training.scoring import Scores
from rankline.serving.ranker import Ranker
from rankline.workflows.commands.release import release
from tests.pipeline.days import ROWS, day, impressions
from tests.pipeline.days import shop as shop

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(-1, 1, 6000)
LABELS = (RANDOM.random(6000) < 1 / (1 + np.exp(-LOGITS))).astype(np.float32)
NOISE = RANDOM.normal(size=(2, 6000))
UNTRAINED = ["train.learning_rate=1e-9", "train.embeddings.learning_rate=1e-9"]


@pytest.fixture
def reasons(shop):
    """The gate's objections to one set of logits, given the champion's."""

    def judge(ours, theirs, labels=LABELS, requests=False, **limits):
        spec, rows = (
            shop.project().spec().model_copy(update={"requests": requests}),
            np.arange(6000),
        )
        shared = {"key": rows, "user": rows // 6, "group": rows // 6, "weight": np.ones(6000)}

        def scores(logits):
            chance = (1 / (1 + np.exp(-logits))).astype(np.float32)
            return Scores(spec, shared | {"label:click": labels, "score:click": chance})

        # The champion's rows come in another order.
        rival = None if theirs is None else scores(theirs).take(rows[::-1])
        found = contest(scores(ours), rival, "click", 0.95)
        return " ".join(objections(found, GateConfig(**limits)))

    return judge


def test_a_model_that_is_not_shown_to_be_worse_passes(reasons):
    assert reasons(LOGITS, LOGITS) == reasons(LOGITS, LOGITS + NOISE[0]) == ""
    assert reasons(LOGITS + NOISE[0] / 2, LOGITS + NOISE[1] / 2) == ""


def test_worse_loss_or_auc_is_refused_unless_a_margin_allows_it(reasons):
    said = reasons(LOGITS + NOISE[0] / 2, LOGITS)
    assert "log loss is worse" in said and "AUC differs" in said and "95% interval" in said
    assert reasons(LOGITS + NOISE[0] / 2, LOGITS, loss_margin=0.1, auc_margin=0.05) == ""


def test_gauc_counts_by_request_and_never_by_user(reasons):
    assert "GAUC" not in reasons(LOGITS + NOISE[0], LOGITS)
    assert "request GAUC" in reasons(LOGITS + NOISE[0], LOGITS, requests=True)


def test_calibration_outside_the_range_is_refused_only_if_it_is_the_worse(reasons):
    assert "calibration is" in reasons(LOGITS + 0.5, LOGITS + 0.1, loss_margin=1)
    assert reasons(LOGITS + 0.5, LOGITS - 1) == ""


def test_a_first_model_must_beat_the_constant(reasons):
    assert reasons(LOGITS, None) == ""
    assert "no better than a constant" in reasons(NOISE[0] / 10 - 0.85, None)
    assert "min_auc" in reasons(LOGITS, None, min_auc=0.9)


@pytest.mark.parametrize("label", [0, 1, np.nan])
def test_a_task_that_cannot_be_measured_is_refused(reasons, label):
    assert "cannot be measured" in reasons(LOGITS, LOGITS, np.full(6000, label, np.float32))


def test_a_refused_version_stays_refused_until_the_limits_change_or_it_is_promoted(shop):
    shop.log(0, 1, 2).deploy()
    with pytest.raises(Refused, match="worse than the champion's"):
        shop.deploy(*UNTRAINED)
    before = shop.files()
    with pytest.raises(Refused, match="refused version 2"):
        shop.deploy(*UNTRAINED)
    assert shop.files() == before and shop.registry.routing().champion == "1"
    shop.registry.promote("2")
    assert "promoted by hand" in shop.steps(*UNTRAINED)[1][2].summary
    shop.registry.rollback()
    assert shop.deploy(*UNTRAINED, "gate.enabled=false").version == "2"


def test_the_champion_is_scored_only_on_rows_that_it_has_not_learnt(shop):
    shop.log(0, 1, 2, 3).deploy()
    verdict = shop.deploy("train.holdout=2d", "gate.loss_margin=1").verdict
    assert verdict.baseline == "1" and verdict.differences["click"].rows == ROWS


def test_skew_between_serving_and_offline_is_refused(shop, monkeypatch):
    shop.overrides.append("gate.skew=true")
    shop.log(0, 1, 2).deploy()
    honest = Ranker.score

    def skewed(self, *arguments):
        for place, served in honest(self, *arguments):
            served.predictions[:] += 0.01
            yield place, served

    monkeypatch.setattr(Ranker, "score", skewed)
    with pytest.raises(Refused, match="Serving differs from offline"):
        shop.log(3).deploy()


def spoil(shop, number, how):
    shown = impressions(number)
    shop.write(number, shown | {"clicked": how(shown["clicked"])})


@pytest.mark.parametrize("how", [np.random.default_rng(0).permutation, np.zeros_like])
def test_a_day_at_chance_is_quarantined_and_training_recovers_by_itself(shop, how):
    shop.log(0, 1, 2).deploy()
    spoil(shop, 3, how)
    for _ in range(2):
        with pytest.raises(Refused, match="2025-03-04 is quarantined"):
            shop.deploy()
    assert list(shop.registry.quarantine().days) == [day(3)]
    assert shop.registry.get("1").verdict.passed
    shop.log(4).deploy()
    record = shop.log(5).deploy()
    assert list(record.data.training.days) == [day(0), day(1), day(2), day(4)]


def test_a_quarantined_day_comes_back_when_it_is_mended(shop):
    shop.log(0, 1, 2).deploy()
    spoil(shop, 3, np.flip)
    with pytest.raises(Refused):
        shop.deploy()
    assert list(shop.log(3).deploy().data.holdout.days) == [day(3)]
    assert not shop.registry.quarantine().days


@pytest.mark.parametrize("by_command", [True, False])
def test_a_released_day_is_used_and_not_quarantined_again(shop, by_command):
    shop.log(0, 1, 2).deploy()
    spoil(shop, 3, np.flip)
    assert list(shop.train().data.holdout.days) == [day(2)]
    with pytest.raises(UsageError, match="These are: 2025-03-04"):
        release(day(1), shop.file)
    if by_command:
        release(day(3), shop.file)
    else:
        shop.train("gate.release=[2025-03-04]")
    assert list(shop.train().data.holdout.days) == [day(3)]
    assert not shop.registry.quarantine().days


def test_a_day_too_small_to_tell_is_not_quarantined(shop):
    shop.log(0, 1, 2).deploy()
    few = impressions(3, rows=6)
    shop.write(3, few | {"clicked": np.array([0, 1] * 3)})
    shop.train()
    assert not shop.registry.quarantine().days
