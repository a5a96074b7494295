import pytest

from rankline.features.config import FeaturesConfig, Label
from rankline.features.errors import UsageError
from rankline.features.resolve import resolve
from rankline.features.spec import FeatureSpec

LIKE = {"like": {"column": "liked"}}
SOURCES = {"user_id": "uid", "item_id": "vid", "user_key": "id", "item_key": "id"}


def spec_of(features: dict, labels: dict = LIKE, **sources: object) -> FeatureSpec:
    parsed = {name: Label.model_validate(label) for name, label in labels.items()}
    return resolve(FeaturesConfig.model_validate(features), parsed, **(SOURCES | sources))


def test_defaults_cross_by_user_item_and_each_category() -> None:
    spec = spec_of({"item": {"categorical": ["vid", "author"]}})
    names = {feature.name for feature in spec.layout.candidate.numeric}
    for by in ("user", "item", "author"):
        for over in ("1h", "7d", "30d"):
            assert {f"{a}_by_{by}_{over}" for a in ("impression", "like", "like_rate")} <= names
        assert f"seconds_since_like_by_{by}" in names
    assert {"item_impression_7d", "item_like_7d", "item_like_rate_7d"} <= names
    assert [feature.name for feature in spec.layout.history] == ["vid", "author"]
    assert (spec.history_actions, spec.layout.user.categorical[0].name) == (("like",), "uid")


def test_an_empty_list_turns_a_part_off() -> None:
    spec = spec_of({part: [] for part in ("user", "context", "history", "cross", "item_stats")})
    assert (spec.layout.history, spec.layout.candidate.numeric, spec.lookback) == ((), (), 0)
    assert [feature.name for feature in spec.layout.candidate.categorical] == ["vid"]


def test_a_spec_survives_json_and_its_fingerprint_follows_its_settings() -> None:
    spec = spec_of({}, {"b": {"column": "kind", "in": ["x", 1]}, "a": {"column": "liked"}})
    again = FeatureSpec.model_validate_json(spec.model_dump_json())
    assert (again, again.fingerprint()) == (spec, spec.fingerprint())
    assert [task.name for task in again.layout.tasks] == ["b", "a"]
    assert spec_of({}).fingerprint() != spec_of({"history": {"length": 3}}).fingerprint()


def test_the_name_of_a_label_with_negatives_counts_impressions() -> None:
    spec = spec_of({"cross": [{"by": "item", "count": ["buy"]}]}, {"buy": {"negatives": 4}})
    assert spec.actions == ("impression",)
    assert spec.cross[0].names[0] == "buy_by_item_1h"


@pytest.mark.parametrize(
    ("features", "labels", "sources", "message"),
    [
        ({"history": {"actions": ["liek"]}}, LIKE, {}, 'no action is named "liek"'),
        ({"item_stats": {"over": ["1h"]}}, LIKE, {}, "not whole days"),
        ({"item": {"numeric": ["price"]}}, LIKE, {"item_key": None}, "needs sources.items"),
        ({"cross": [{"by": "user"}]}, LIKE, {"timed": False}, "set user and time"),
        ({"cross": [{"by": "user"}] * 2}, LIKE, {}, "two entries both make"),
        ({"id_crosses": [["uid", "page"]]}, LIKE, {}, '"page" is not a categorical feature'),
        ({}, {"click": {"action": "click"}}, {}, "needs sources.events"),
        ({}, {"a": {"column": "a", "given": "a"}}, {}, "is a circle"),
        ({}, {"a": {"column": "a", "given": "b"}}, {}, "not a 0/1 label"),
        ({}, {"impression": {"column": "a"}}, {}, "a meaning of its own"),
        ({}, LIKE, {"user_id": None, "item_id": None, "timed": False}, "no feature"),
    ],
)
def test_settings_that_cannot_work_are_refused(
    features: dict, labels: dict, sources: dict, message: str
) -> None:
    with pytest.raises(UsageError, match=message):
        spec_of(features, labels, **sources)
