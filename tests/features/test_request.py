"""A request's sample, made from the facts that an online store holds."""

import numpy as np
import pytest

from rankline.features.config import FeaturesConfig, Label
from rankline.features.derived import with_serving_values
from rankline.features.fields import posted_fields
from rankline.features.ids import MISSING, hash_id, hash_ids
from rankline.features.request import Timeline, request_samples
from rankline.features.resolve import resolve
from rankline.features.samples import Samples
from rankline.features.spec import FeatureSpec
from rankline.features.versions import Versions

NOON = 1_741_003_200_000


def spec_of(**features: object) -> FeatureSpec:
    config = FeaturesConfig.model_validate({"item_stats": [], **features})
    labels = {"click": Label(action="click")}
    return resolve(config, labels, user_id="user_id", item_id="item_id", events=True)


def ask(spec: FeatureSpec, clicks: list[tuple[int, str]], **context: object) -> Samples:
    items = [item for _, item in clicks]
    return request_samples(
        spec,
        user="u",
        time=NOON,
        items=hash_ids(["a"]),
        context=posted_fields(spec.context, 1, {name: [value] for name, value in context.items()}),
        timeline=Timeline(
            np.array([time for time, _ in clicks], np.int64),
            hash_ids(["click"] * len(clicks)),
            hash_ids(items),
            lambda positions: [items[position] for position in positions],
        ),
        users=Versions.empty(spec.user),
        catalog=Versions.empty(spec.catalog),
        statistics=None,
    )


def test_only_actions_strictly_before_the_request_are_seen() -> None:
    samples = ask(spec_of(), [(NOON + 1, "c"), (NOON, "b"), (NOON - 1, "a")])
    assert samples.history[:, 0].tolist() == [hash_id("a")]


def test_a_tie_at_the_edge_of_the_history_is_cut_by_item_text() -> None:
    spec = spec_of(history={"length": 2, "realtime": 1})
    samples = ask(spec, [(NOON - 5, item) for item in ("9", "10", "é", "Z")])
    assert samples.history[:, 0].tolist() == hash_ids(["Z", "é"]).tolist()
    assert (samples.cut[0], samples.long[0]) == (NOON - 4, 2)


def test_unknown_users_and_items_keep_their_ids() -> None:
    samples = ask(spec_of(), [])
    assert samples.user.categorical.tolist() == [[hash_id("u")]]
    assert samples.candidate.categorical[0, 0] == hash_id("a")


def test_null_absent_and_zero_context_values_stay_apart() -> None:
    spec = spec_of(context={"numeric": ["price"], "categorical": ["page"]})
    null, absent = ask(spec, [], price=None, page=None), ask(spec, [])
    zero = ask(spec, [], price=0, page=0)
    assert np.isnan([null.candidate.numeric[0, 0], absent.candidate.numeric[0, 0]]).all()
    assert null.candidate.categorical[0, 1] == absent.candidate.categorical[0, 1] == MISSING
    assert (zero.candidate.numeric[0, 0], zero.candidate.categorical[0, 1]) == (0, hash_id("0"))


@pytest.mark.parametrize(("fixed", "logged"), [(1, 1), (1.0, 1), (False, "False")])
def test_a_train_only_feature_and_its_crosses_take_the_fixed_value(fixed, logged) -> None:
    spec = spec_of(
        context={"train_only": {"position": fixed}}, id_crosses=[["position", "item_id", "user_id"]]
    )
    first, ninth = ask(spec, [], position=logged), ask(spec, [], position=9)
    assert first.candidate.categorical[0, -1] != ninth.candidate.categorical[0, -1]
    served = with_serving_values(spec, ninth)
    assert served.candidate.categorical.tolist() == first.candidate.categorical.tolist()


def test_a_bad_context_value_names_its_column() -> None:
    with pytest.raises(ValueError, match='"taste" is not a list of 2 numbers'):
        ask(spec_of(context={"vectors": {"taste": 2}}), [], taste=[1.0])
