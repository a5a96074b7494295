"""A running endpoint follows the registry, and the steps and commands move it safely."""

import socket
import time

import numpy as np
import pytest

from rankline.features.errors import RanklineError, UsageError
from rankline.features.ids import hash_ids
from rankline.models.records import Verdict
from rankline.serving.canary import CanaryWatch, in_canary
from rankline.serving.config import CanaryLimits
from rankline.serving.environment import free_port
from rankline.workflows.commands.canary import canary
from rankline.workflows.commands.promote import promote
from rankline.workflows.commands.rollback import rollback
from rankline.workflows.commands.serve import serve
from rankline.workflows.endpoint import published
from rankline.workflows.step import StepContext
from rankline.workflows.steps import deploy, publish
from tests.serving.shop import DAYS, corrupt, metric, rank


def followed(client):
    client.endpoint.fleet.refresh()
    return rank(client)["version"]


def test_the_endpoint_follows_promote_canary_and_rollback(shop, client):
    file = shop.folder / "rankline.yaml"
    promote("2", file)
    assert followed(client) == "2" == client.get("/healthz").json()["version"]
    canary("3", 1.0, False, file)
    assert followed(client) == "3"
    rollback(file)
    assert followed(client) == "2"
    rollback(file)
    assert followed(client) == "1"


def test_a_version_that_cannot_load_leaves_the_old_one_serving_even_on_a_new_replica(shop, client):
    corrupt(shop, "2")
    with pytest.raises(RanklineError, match="damaged"):
        promote("2", shop.folder / "rankline.yaml")
    shop.registry.promote("2")
    assert followed(client) == "1"
    assert metric(client, "rankline_errors_total", version="2", cause="load") == 1
    with shop.client() as fresh:
        assert rank(fresh)["version"] == "1"


def test_with_no_model_the_endpoint_is_not_healthy_and_says_why(shop):
    shop.registry.move("none", lambda old: {"champion": None})
    with shop.client() as client:
        for response in (
            client.get("/healthz"),
            client.post("/v1/rank", json={"user": "u", "items": ["a"]}),
        ):
            assert response.status_code == 503 and "rankline run" in response.text


def test_a_version_that_the_store_does_not_cover_is_refused_until_it_is_published(shop, client):
    other = shop.but(
        "features.history.actions=[click, like, share]", "features.item_stats={over: [3d]}"
    )
    file, version = shop.folder / "rankline.yaml", other.train()
    with pytest.raises(UsageError, match='lacks the action "share"'):
        promote(version, file)
    with pytest.raises(UsageError, match='lacks the action "share"'):
        canary(version, 0.5, False, file)
    shop.publish(DAYS[3], other)
    canary(version, 0.5, False, file)
    client.endpoint.fleet.refresh()
    assert {rank(client, f"u{n}")["version"] for n in range(20)} == {"1", version}


def test_a_canary_keeps_its_users_and_takes_its_share():
    users = hash_ids([str(n) for n in range(20_000)]).tolist()
    small, large, other = (
        np.array([in_canary(user, version, share) for user in users])
        for version, share in (("2", 0.1), ("2", 0.3), ("3", 0.1))
    )
    assert abs(small.mean() - 0.1) < 0.01 and abs(large.mean() - 0.3) < 0.015
    assert large[small].all() and other[small].mean() < 0.15


def test_a_failing_canary_fails_no_request_and_is_rolled_back(shop, client, monkeypatch):
    shop.registry.set_canary("3", 1.0)
    assert followed(client) == "3"
    model = client.endpoint.fleet.roles.canary.model
    monkeypatch.setattr(model, "score", lambda samples: np.full((samples.candidates, 2), np.nan))
    assert [rank(client)["version"] for _ in range(5)] == ["1"] * 5
    assert metric(client, "rankline_errors_total", version="3") == 3
    assert followed(client) == "1"
    routing = shop.registry.routing()
    assert routing.canary is None and "failed 3 of" in routing.reason


def test_a_slow_canary_is_rolled_back(shop, monkeypatch):
    shop.registry.set_canary("3", 1.0)
    with shop.but("serve.canary={requests: 10, max_latency: 2ms}").client() as client:
        model = client.endpoint.fleet.roles.canary.model
        score = model.score
        monkeypatch.setattr(model, "score", lambda samples: time.sleep(0.003) or score(samples))
        assert [rank(client)["version"] for _ in range(11)] == ["3"] * 10 + ["1"]
        client.endpoint.fleet.refresh()
    assert "above 2ms" in shop.registry.routing().reason


@pytest.mark.parametrize(
    ("champion", "own", "breached"), [(0.1, 0.2, False), (0.001, 0.02, False), (0.02, 0.1, True)]
)
def test_by_default_a_canary_is_slow_only_beside_the_champion(champion, own, breached):
    watch = CanaryWatch(CanaryLimits())
    for _ in range(200):
        watch.saw_champion(champion)
        watch.saw_answer(own)
    assert bool(watch.breach) == breached


def test_a_shadow_scores_and_is_logged_but_never_answers(shop):
    canary("3", 1.0, True, shop.folder / "rankline.yaml")
    with shop.but("serve.log_share=1").client() as client:
        assert rank(client)["version"] == "1"
    lines = list(client.endpoint.request_log.read(DAYS[4]))
    results = client.endpoint.metrics.shadowed.labels("3", "scored")._value.get()
    assert [(line["version"], line["shadow"]) for line in lines] == [("1", False), ("3", True)]
    assert results == 1 and lines[0]["scores"] != lines[1]["scores"]


@pytest.fixture
def step(trained, tmp_path, monkeypatch):
    """Runs a step on an unpublished copy, as on a cluster of one node."""
    monkeypatch.setattr("rankline.serving.nodes.node_addresses", lambda: ["127.0.0.1"])
    shop = trained.copy(tmp_path / "steps")

    def step(module, date, **outputs):
        return module.run(StepContext(shop.project, date, outputs=outputs))

    step.shop = shop
    return step


def test_publishing_again_or_for_an_earlier_date_moves_neither_store_nor_champion(step):
    assert step(publish, DAYS[3]).rows > 500
    assert step(publish, DAYS[3]).skipped and step(publish, DAYS[2]).skipped
    assert step(deploy, DAYS[2], version="2", passed=True).skipped
    held = published(step.shop.project)
    assert (held.generation, held.date, step.shop.registry.routing().champion) == (1, DAYS[3], "1")
    assert not step(publish, None).skipped


def test_deploy_leaves_a_canary_and_its_baseline_and_does_not_undo_a_rollback(step):
    registry = step.shop.registry
    step(publish, DAYS[3])
    registry.set_canary("3", 0.1)
    assert "canary 3" in step(deploy, DAYS[3], version="2", passed=True).summary
    assert (registry.routing().champion, registry.routing().canary) == ("1", "3")
    registry.set_canary(None)
    assert step(deploy, DAYS[3], version="2", passed=True).outputs["champion"] == "2"
    registry.rollback()
    assert step(deploy, DAYS[3], version="2", passed=True).outputs["champion"] == "1"


def test_deploy_takes_neither_a_refused_version_nor_a_withdrawn_canary(step):
    registry = step.shop.registry
    assert step(publish, DAYS[3]).outputs == step(publish, DAYS[3]).outputs
    registry.amend("2", verdict=Verdict(passed=False))
    assert step(deploy, DAYS[3], version="2").outputs["champion"] == "1"
    registry.set_canary("3", 0.1)
    registry.set_canary(None)
    assert step(deploy, DAYS[3], version="3", passed=True).outputs["champion"] == "1"


def test_several_nodes_with_the_embedded_store_are_refused(step, monkeypatch):
    monkeypatch.setattr("rankline.serving.nodes.node_addresses", lambda: ["a", "b"])
    for module in (publish, deploy):
        with pytest.raises(UsageError, match="redis://"):
            step(module, None)


def test_serve_names_each_mistake_before_it_starts_ray(step, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.delenv("RANKLINE_TOKEN", raising=False)
    file, port = step.shop.folder / "rankline.yaml", free_port()
    with pytest.raises(UsageError, match="RANKLINE_TOKEN"):
        serve("0.0.0.0", port, False, file)
    with socket.create_server(("127.0.0.1", port)), pytest.raises(UsageError, match="--port"):
        serve(None, port, False, file)
    with pytest.raises(UsageError, match="store is empty"):
        serve(None, port, False, file)
    with pytest.raises(UsageError, match="no model to serve yet"):
        serve(None, port, False, file, ["workspace=empty"])
