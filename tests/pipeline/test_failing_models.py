"""Several models in one training job, of which some fail."""

from contextlib import suppress

from rankline.features.errors import RanklineError
from rankline.models.config import ModelConfig
from rankline.models.storage import Folder
from rankline.models.training.config import TrainConfig
from rankline.models.training.reports import Summary
from rankline.pipeline.training import job
from rankline.pipeline.training.recipe import Recipe
from tests.models.synthetic import make_spec


def test_on_several_workers_any_number_of_failed_models_leaves_the_last_its_turn(
    tmp_path, monkeypatch
):
    board = Folder(str(tmp_path))
    recipe = Recipe(spec=make_spec(), model=ModelConfig(), train=TrainConfig(workers=2))
    fits = [job.Fit(recipe, None, board / str(number)) for number in range(7)]

    def train(fit, device, announce):
        if fit is not fits[-1]:
            raise RanklineError("not finite")
        return Summary(steps=1)

    monkeypatch.setattr(job, "_train", train)
    for _ in range(1 + job._restarts(fits)):
        with suppress(RanklineError):
            job._work(fits, board, "cpu", rank=0, workers=2)

    *failed, last = job._results(board, len(fits))
    assert [str(error) for error in failed] == ["not finite"] * 6 and last == Summary(steps=1)
