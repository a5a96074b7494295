from concurrent.futures import ThreadPoolExecutor

import pytest

from rankline.features.errors import RanklineError, UsageError
from rankline.models.records import Data, Version
from rankline.models.registry import Registry
from rankline.models.storage import Folder


@pytest.fixture
def registry(tmp_path):
    return Registry(Folder(str(tmp_path)))


def add(registry, count=1, **fields):
    for _ in range(count):
        version = registry.claim("run")
        registry.bundle(version).write("weights", b"w")
        data = Data(tables={}, spec="s", samples=0)
        registry.save(
            Version(
                version=version,
                model="dnn",
                fingerprint=version,
                lineage="l",
                config={},
                data=data,
                **fields,
            )
        )


def names(registry):
    return [record.version for record in registry.versions()]


def test_versions_list_oldest_first_past_nine(registry):
    add(registry, 11)
    assert names(registry) == [str(number) for number in range(1, 12)]


def test_a_run_cut_short_gets_its_number_back_and_is_no_version(registry):
    assert registry.claim("a") == registry.claim("a") == "1"
    assert registry.claim("b") == "2"
    assert names(registry) == []


def test_rollbacks_walk_back_through_the_champions(registry):
    add(registry, 3)
    for version in "123":
        registry.promote(version)
    assert [registry.rollback().champion for _ in range(2)] == ["2", "1"]
    assert registry.routing().served == ("1", "2", "3")
    with pytest.raises(UsageError, match="no earlier champion"):
        registry.rollback()


def test_promoting_the_champion_changes_nothing_and_promoting_the_canary_ends_it(registry):
    add(registry, 2)
    assert registry.promote("1") == registry.promote("1")
    registry.set_canary("2", 0.1)
    routing = registry.promote("2")
    assert (routing.champion, routing.previous, routing.canary) == ("2", "1", None)


@pytest.mark.parametrize("version", ["7", "../1", "", "v1", "01"])
def test_only_a_kept_version_can_take_traffic(registry, version):
    add(registry)
    with pytest.raises(UsageError, match="kept versions are 1"):
        registry.promote(version)
    assert registry.routing().champion is None


def test_racing_promotions_all_land_one_after_another(registry):
    add(registry, 8)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(registry.promote, names(registry)))
    routing = registry.routing()
    assert routing.sequence == 8
    assert sorted((*routing.earlier, routing.champion)) == names(registry)


def test_pruning_spares_champion_rollback_target_canary_shadow_and_a_refits_parent(registry):
    add(registry, 3)
    add(registry, parent="3", refit=True)
    add(registry, 5)
    for version in "124":
        registry.promote(version)
    registry.set_canary("5", 0.1)
    registry.set_shadow("6")
    assert registry.prune(keep=1) == ["1", "7", "8"]
    assert names(registry) == ["2", "3", "4", "5", "6", "9"]
    assert registry.files("7").files() == []
    assert registry.routing().earlier == ("2",)
    before = registry.folder.files()
    assert registry.prune(keep=1) == [] and registry.folder.files() == before
    assert registry.claim("next") == "10"


def test_a_version_that_pruning_has_given_up_cannot_be_promoted(registry, monkeypatch):
    add(registry, 3)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Folder, "delete", lambda *_: 1 / 0)
        registry.prune(keep=1)
    with pytest.raises(UsageError, match="was pruned"):
        registry.promote("1")
    assert registry.prune(keep=1) == ["1", "2"]


def test_a_record_of_another_format_is_refused(registry):
    add(registry)
    content = registry.folder.read("records/1.json").replace(b'"format": 1', b'"format": 2')
    registry.folder.write("records/1.json", content)
    with pytest.raises(RanklineError, match="format 2"):
        registry.versions()


def test_a_withdrawn_canary_counts_as_served_so_that_its_day_does_not_deploy_it(registry):
    add(registry, 3)
    registry.promote("1")
    registry.set_canary("2", 0.1)
    assert registry.set_canary("2", 0.5).served == ("1",)
    registry.set_canary("3", 0.1)
    assert registry.set_canary(None).served == ("1", "2", "3")
