"""Serving gives the offline scores."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from rankline.features.errors import Refused, UsageError
from rankline.features.times import day_start
from rankline.serving import facts
from rankline.workflows.replay import replay_skew
from rankline.workflows.requests import score_requests
from rankline.workflows.step import StepContext
from rankline.workflows.steps import skew
from tests.serving.shop import DAYS, MIDNIGHT, PUBLISHED, ZONE, Shop, metric, post, rank


@pytest.fixture(scope="module")
def predicted(trained, tmp_path_factory):
    shop = trained.copy(tmp_path_factory.mktemp("predicted") / "shop")
    return {version: shop.predict(version) for version in "13"}


def gap(answer, name, predicted):
    served = {each["item"]: list(each["scores"].values()) for each in answer["items"]}
    assert len(served) == 4
    return max(np.abs(np.subtract(served[item], predicted[name, item])).max() for item in served)


def replay(shop, client, predicted, midway=lambda name: None):
    """Posts and ranks in the order of time, but each batch of actions comes newest first, and a
    request has already been ranked without the oldest of them."""
    actions, gaps = shop.actions(), []
    for name, body in shop.requests().items():
        due = [action for action in actions if action["time"] < body["time"] + 20_000]
        actions = actions[len(due) :]
        post(client, "events", {"events": due[:0:-1]})
        post(client, "rank", body)
        post(client, "events", {"events": due[:1]})
        gaps.append(gap(post(client, "rank", body), name, predicted))
        midway(body["time"])
    assert len(gaps) == 66
    return max(gaps)


@pytest.mark.parametrize("cache_mb", [0, 16])
@pytest.mark.parametrize("store", ["embedded", "redis"])
def test_two_replayed_days_equal_predict(shop, predicted, redis_url, store, cache_mb):
    shop = shop.but(f"serve.cache_mb={cache_mb}")
    if store == "redis":
        (shop := shop.but(f"serve.store={redis_url}")).publish()
    with shop.client() as client:
        assert replay(shop, client, predicted["1"]) < 1e-5
        assert (metric(client, "rankline_cache_total", result="hit") > 20) == (cache_mb > 0)
        # The busy user did more in a day than the real-time part holds, so the cut moved.
        seen = rank(client, time=MIDNIGHT + 41_000_000, explain=True)["features"]["history_time"]
        assert sum(time >= MIDNIGHT for time in seen) > 2 * 4


@pytest.mark.parametrize("store", ["embedded", "redis"])
def test_a_nightly_publish_neither_loses_nor_doubles_posted_actions(
    shop, predicted, redis_url, store
):
    if store == "redis":
        (shop := shop.but(f"serve.store={redis_url}")).publish()
    night = day_start(DAYS[5], ZONE)
    # The replica follows the first at once, the second never, and is then forced to.
    publications = [(night + 10**7, True), (night + 3 * 10**7, False), (night + 5 * 10**7, False)]

    def nightly(time):
        if publications and time > publications[0][0]:
            shop.publish(DAYS[4])
            if publications.pop(0)[1]:
                client.endpoint.fleet.refresh()

    with shop.client() as client:
        assert replay(shop, client, predicted["1"], nightly) < 1e-5
        assert client.endpoint.fleet.roles.champion.facts.generation.publication.generation == 4


@pytest.mark.parametrize("version", ["1", "3"])
def test_concurrent_requests_equal_predict_whatever_was_posted_after_them(shop, predicted, version):
    shop.registry.promote(version)
    with shop.client() as client, ThreadPoolExecutor(8) as pool:
        post(client, "events", {"events": shop.actions()})
        requests = shop.requests()
        answers = pool.map(lambda body: post(client, "rank", body), requests.values())
        assert max(map(gap, answers, requests, [predicted[version]] * 66)) < 1e-5


def test_actions_by_batch_and_by_post_give_the_same_features(shop):
    def explained():
        with shop.client() as client:
            return [post(client, "rank", body | {"explain": True}) for body in requests]

    requests = list(shop.requests().values())[::3]
    with shop.client() as client:
        post(client, "events", {"events": shop.actions()})
    live = explained()
    shop.publish(None)
    assert explained() == live


def test_updates_change_the_next_request_on_every_replica_and_reach_the_tables(shop):
    time = MIDNIGHT + 50_000_000
    with shop.client() as writer, shop.client() as reader:
        post(writer, "events", {"events": shop.actions()})
        requests = shop.requests()
        post(reader, "rank", requests[max(requests)])
        changes = [
            {"item": 7, "time": time, "values": {"category": "new", "tags": ["x", "y"]}},
            {"item": 7, "time": time + 1, "values": {"price": None}},
            {"item": "i15", "time": time, "values": {"category": "k1", "look": [1, 2]}},
        ]
        assert post(writer, "items", {"items": changes}) == {"accepted": 3}
        post(writer, "users", {"users": [{"user": "busy", "time": time, "values": {"age": 5}}]})

        answer = rank(reader, items=["7"], time=time + 1, explain=True)
        assert answer["features"].items() >= {"age": 5, "city": "moved"}.items()
        wanted = {"category": "new", "tags": ["x", "y"], "price": None}
        assert answer["items"][0]["features"].items() >= wanted.items()
        assert answer["items"][0]["features"]["look"][0] == 1

        shop.ingest()
        offline = shop.predict("1")
        for _ in range(3):
            answers = {name: post(reader, "rank", body) for name, body in requests.items()}
            assert max(gap(answers[name], name, offline) for name in answers) < 1e-5
            shop.publish()
            reader.endpoint.fleet.refresh()
        assert not any(entry.kind for page in reader.endpoint.store.journal() for entry in page)


@pytest.mark.parametrize(("values", "again"), [({"price": 9}, False), ({"category": "new"}, True)])
def test_only_a_backdated_change_of_category_counts_the_posted_actions_again(shop, values, again):
    with shop.client() as client:
        post(client, "events", {"events": shop.actions()})
        rank(client)
        served = client.endpoint.fleet.roles.champion.facts
        tallies = served._tallies
        post(client, "items", {"items": [{"item": 7, "time": MIDNIGHT, "values": values}]})
        rank(client)
        assert (served._tallies is not tallies) == again


def test_bf16_serving_stays_within_a_hundredth_of_predict(shop, predicted):
    with shop.but("precision=bf16").client() as client:
        assert client.endpoint.fleet.roles.champion.model.bf16
        assert 0 < replay(shop, client, predicted["1"]) < 0.01


def test_the_store_keeps_only_its_look_back_and_refuses_requests_from_before_it(shop, predicted):
    short = shop.but("serve.replay=1h", "features.history.max_age=1h", "features.item_stats=[]")
    short = short.but("features.cross=[{by: item, over: [1h]}]")
    shop.registry.promote(short.train())
    short.publish(None)
    with short.client() as client:
        assert (
            client.post("/v1/rank", json=next(iter(shop.requests().values()))).json()["field"]
            == "time"
        )
        name, body = list(shop.requests().items())[-1]
        assert gap(post(client, "rank", body), name, short.predict("4")) < 1e-5


def replayed(shop, version="1", date=PUBLISHED):
    snapshot = shop.snapshot(date)
    samples = snapshot.recorded(shop.registry.get(version))
    return replay_skew(shop.project, version, snapshot.tables, samples)


def test_the_gate_finds_no_skew_until_serving_builds_a_feature_differently(trained, monkeypatch):
    assert replayed(trained) is None
    build = facts.request_samples

    def without_distance(spec, context, **others):
        return build(spec, context=replace(context, numeric=context.numeric * 0), **others)

    monkeypatch.setattr(facts, "request_samples", without_distance)
    assert '"distance"' in replayed(trained)


def test_a_table_with_no_user_item_or_time_is_served(tmp_path):
    random = np.random.default_rng(0)
    rows = {
        "y": random.integers(0, 2, 300),
        "c": random.integers(0, 5, 300),
        "x": random.random(300),
    }
    pl.DataFrame(rows).write_csv(tmp_path / "rows.csv")
    (tmp_path / "rankline.yaml").write_text(
        "{sources: {impressions: {path: rows.csv}}, labels: {y: {column: y}}, precision: fp32,"
        " features: {context: {categorical: [c], numeric: [x]}}, model: {name: dlrm, size: tiny}}"
    )
    (flat := Shop(tmp_path)).ingest()
    flat.registry.promote(flat.train(None))
    flat.publish(None)
    assert replayed(flat, date=None) is None
    score_requests(flat.project, tmp_path / "rows.csv", tmp_path / "out.parquet", None)
    with flat.client() as client:
        items = [{"context": {"c": int(rows["c"][0]), "x": rows["x"][0]}}]
        (served,) = post(client, "rank", {"items": items})["items"]
    assert served["score"] == pytest.approx(
        pl.read_parquet(tmp_path / "out.parquet")["p_y"][0], abs=1e-5
    )


@pytest.mark.parametrize("kind", ["parquet", "csv", "ndjson"])
def test_a_file_of_requests_gets_the_scores_of_predict(trained, predicted, tmp_path, kind):
    shown = pl.read_parquet(trained.folder / "shown.parquet").drop("liked", "slot")
    shown = shown.filter(pl.col("request").is_in(list(trained.requests()))).reverse()
    getattr(shown, f"write_{kind}")(tmp_path / f"in.{kind}")
    assert score_requests(trained.project, tmp_path / f"in.{kind}", tmp_path / "out", "1") == 264
    scored = pl.read_parquet(tmp_path / "out")
    assert scored["item"].to_list() == shown["item"].to_list()
    wanted = [predicted["1"][row] for row in shown.select("request", "item").rows()]
    assert np.abs(scored["p_like", "p_click"].to_numpy() - wanted).max() < 1e-5


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("user,thing\nu,a", 'no column "item"'),
        ("user,item,ts\nu,a,soon", 'row 1, column "ts": "soon"'),
        ("user,item,distance\nu,a,far", '"distance" is not a number'),
    ],
)
def test_a_mistake_in_a_file_of_requests_is_named(trained, tmp_path, content, named):
    (tmp_path / "in.csv").write_text(content)
    with pytest.raises(UsageError, match=named):
        score_requests(trained.project, tmp_path / "in.csv", tmp_path / "out", None)


@pytest.mark.parametrize("clicks_posted", [True, False])
def test_the_skew_step_finds_actions_that_were_logged_but_never_posted(shop, clicks_posted):
    shop = shop.but("serve.log_share=1")
    assert skew.run(StepContext(shop.project)).skipped
    with shop.client() as client:
        events = [each for each in shop.actions() if clicks_posted or each["action"] != "click"]
        post(client, "events", {"events": events})
        for body in shop.requests().values():
            post(client, "rank", body)
    result = skew.run(StepContext(shop.project))
    found = result.outputs["skew"]
    assert result.rows == 33 and found["features"]["price"] == 0
    if clicks_posted:
        assert not any(found["features"].values()) and found["max_score_gap"] < 1e-5
    else:
        assert found["features"]["history"] > 0 and found["features"]["item_click_2d"] > 0
        with pytest.raises(Refused, match="posted"):
            skew.run(StepContext(shop.project, options={"max_share": 0.01}))
