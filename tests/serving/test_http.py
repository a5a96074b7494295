"""What a caller of the HTTP interface can rely on."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rankline.features.errors import UsageError
from rankline.serving.cache import ContextCache
from rankline.serving.messages import MAX_BODY_BYTES
from rankline.workflows.endpoint_settings import check_serve
from tests.serving.redis_server import RedisServer
from tests.serving.shop import ITEMS, MIDNIGHT, metric, post, rank

CLICK = {"user": "busy", "item": "0", "action": "click", "time": MIDNIGHT + 1}


def scores(answer):
    return {each["item"]: each["score"] for each in answer["items"]}


def test_items_come_best_first_and_top_k_keeps_the_best(client):
    answer = rank(client, items=ITEMS)
    assert answer["version"] == "1" and sorted(scores(answer)) == sorted(ITEMS)
    assert list(scores(answer).values()) == sorted(scores(answer).values(), reverse=True)
    assert all(each["score"] == each["scores"]["like"] for each in answer["items"])
    assert list(scores(rank(client, items=ITEMS, top_k=3))) == list(scores(answer))[:3]
    assert rank(client, items=[]) == {"version": "1", "items": []}


@pytest.mark.parametrize(
    ("by", "blend"),
    [("sum", lambda like, click: 2 * like + click / 2), ("product", lambda a, b: a**2 * b**0.5)],
)
def test_the_score_is_the_blend_of_the_tasks(shop, by, blend):
    with shop.but("serve.blend={like: 2, click: 0.5}", f"serve.blend_by={by}").client() as client:
        for each in rank(client)["items"]:
            assert each["score"] == pytest.approx(blend(*each["scores"].values()))


def test_mistakes_in_the_serve_section_are_named(trained):
    with pytest.raises(UsageError, match='"lik", which is not a label'):
        check_serve(trained.but("serve.blend={lik: 1}").project)
    with pytest.raises(UsageError, match=r"serve\.store_path"):
        check_serve(trained.but("workspace=s3://bucket/shop").project)
    check_serve(trained.but("workspace=s3://bucket/shop", "serve.store_path=store").project)


def test_ids_are_text_whatever_their_json_type(client):
    def history(user):
        return rank(client, user, explain=True)["features"]["history_time"]

    assert history(7) == history("7") == history(7.0) != history("007")
    assert history(0) == history("0") != []
    assert history(2**64 - 1) == history(str(2**64 - 1)) != history(2**64 - 2)
    ids = [2**53, 2**53 + 1, 2**63, 2**64 - 1, -1, "1e3", "NA", 0]
    assert sorted(scores(rank(client, items=ids))) == sorted(map(str, ids))


def test_null_and_absent_context_are_missing_and_zero_is_not(client):
    null, absent, zero = (
        scores(rank(client, context=context))
        for context in ({"distance": None, "other": 1}, {}, {"distance": 0})
    )
    assert null == pytest.approx(absent, abs=1e-6) != zero


def test_unknown_and_anonymous_users_and_unknown_items_get_probabilities(client):
    for user in ("never seen", None, "guest"):
        answer = rank(client, user, ["new", "0"], explain=True)
        assert all(0.02 < score < 0.98 for score in scores(answer).values())
        assert answer["features"]["history"] == []
    assert metric(client, "rankline_unknown_ids_total", kind="item") >= 2


def test_only_actions_before_the_request_are_history(client):
    at = MIDNIGHT + 10**6
    events = [CLICK | {"user": "new", "item": f"at{n}", "time": at + n} for n in (1, 0, -1)]
    late = CLICK | {"user": "new", "time": at - 600_000, "arrival": at + 300_000}
    post(client, "events", {"events": [*events, late]})
    assert rank(client, "new", time=at, explain=True)["features"]["history"] == ["at-1"]
    assert len(rank(client, "new", time=at + 300_001, explain=True)["features"]["history"]) == 4


def test_times_may_be_text_or_seconds_and_default_to_now(client):
    answers = [rank(client, time=each) for each in (1741113000_000, 1741113000, "2025-03-05T00:00")]
    assert scores(answers[0]) == pytest.approx(scores(answers[1])) == scores(answers[2])
    post(client, "events", {"events": [{"user": "new", "item": "a", "action": "click"}]})
    assert rank(client, "new", time=None, explain=True)["features"]["history"] == ["a"]


def test_ranking_records_nothing_and_a_repeated_event_counts_once(client):
    before = scores(rank(client))
    assert scores(rank(client)) == pytest.approx(before, abs=1e-6)
    assert post(client, "events", {"events": [CLICK | {"id": "e"}] * 2}) == {"accepted": 1}
    after = scores(rank(client))
    assert post(client, "events", {"events": [CLICK | {"id": "e"}]}) == {"accepted": 0}
    assert scores(rank(client)) == pytest.approx(after, abs=1e-6) != before


def test_the_largest_request_scores_each_item_as_a_small_one_would(client):
    items = [*(f"x{n}" for n in range(9_998)), "0", "i3"]
    whole = scores(rank(client, items=items))
    assert len(whole) == 10_000
    assert scores(rank(client)) == pytest.approx({"0": whole["0"], "i3": whole["i3"]}, abs=1e-5)


def test_a_bad_request_names_its_field_and_stores_nothing(client):
    good = {"user": "u", "items": ["a"]}
    item = {"item": "0", "values": {"price": 1}}
    for path, body, field in [
        ("rank", {"items": ["a"]}, "user"),
        ("rank", good | {"user": ["u"]}, "user"),
        ("rank", good | {"items": ["a", True]}, "items.1"),
        ("rank", good | {"items": ["a", {"context": {}}]}, "items.1.item"),
        ("rank", good | {"items": [{"item": "a", "price": 1}]}, "items.0.price"),
        ("rank", good | {"items": ["a"] * 10_001}, "items"),
        ("rank", good | {"time": "soon"}, "time"),
        ("rank", good | {"time": 10**30}, "time"),
        ("rank", good | {"top_k": 0}, "top_k"),
        ("rank", good | {"topk": 1}, "topk"),
        ("rank", good | {"context": {"distance": "far"}}, 'context: "distance"'),
        ("events", {"events": [CLICK, {"user": "u", "item": "a"}]}, "events.1.action"),
        ("events", {"events": [CLICK, CLICK | {"time": 9 * 10**12}]}, "events.1.time"),
        ("events", {"events": [CLICK] * 10_001}, "events"),
        ("items", {"items": [item, {"item": "0", "values": {"prize": 1}}]}, "items.1.values"),
        ("items", {"items": [{"item": "0", "values": {"look": [1]}}]}, "items.0.values"),
    ]:
        response = client.post(f"/v1/{path}", json=body)
        assert response.status_code == 422 and response.json()["detail"].startswith(field), body
    assert client.post("/v1/rank", content=b'{"user": ').status_code == 400
    assert client.post("/v1/rank", content=b" " * (MAX_BODY_BYTES + 1)).status_code == 413
    assert client.post("/v1/rank", content=iter([b" " * MAX_BODY_BYTES, b" "])).status_code == 413
    assert (client.get("/v1/rank").status_code, client.get("/v2").status_code) == (405, 404)
    assert list(client.endpoint.store.journal()) == []
    assert not (client.endpoint.settings.workspace / "posted").files()


def test_a_token_guards_every_path_under_v1_and_no_other(shop):
    with shop.client(b"secret") as client:
        for path in ("rank", "events", "items", "users"):
            for header in ("", "Bearer", "Bearer wrong", "Basic secret"):
                response = client.post(f"/v1/{path}", json={}, headers={"Authorization": header})
                assert response.status_code == 401
        for page in ("/healthz", "/metrics", "/docs", "/openapi.json"):
            assert client.get(page).status_code == 200
        client.headers["Authorization"] = "Bearer secret"
        assert rank(client)["items"]


def test_without_a_token_another_sites_page_cannot_post(client):
    for origin, status in (("http://elsewhere.test", 403), ("http://testserver", 200)):
        response = client.post("/v1/events", json={"events": []}, headers={"Origin": origin})
        assert response.status_code == status


def test_overload_is_answered_while_the_model_is_still_busy(shop, monkeypatch):
    with shop.but("serve.max_pending=3").client() as client, ThreadPoolExecutor(8) as pool:
        model, free = client.endpoint.fleet.roles.champion.model, threading.Event()
        score = model.score_request
        monkeypatch.setattr(model, "score_request", lambda *given: free.wait() and score(*given))
        body = {"user": "busy", "items": ["0"]}
        sent = [pool.submit(client.post, "/v1/rank", json=body) for _ in range(8)]
        deadline = time.monotonic() + 30
        while sum(each.done() for each in sent) < 5 and time.monotonic() < deadline:
            time.sleep(0.01)
        early = [each.result() for each in sent if each.done()]
        free.set()
        assert [(each.status_code, each.headers["retry-after"]) for each in early] == [
            (503, "1")
        ] * 5
        assert sum(each.result().status_code == 200 for each in sent) == 3


def test_a_store_outage_is_an_error_and_serving_recovers_with_the_store(shop, tmp_path):
    server = RedisServer(tmp_path).start()
    try:
        (shop := shop.but(f"serve.store={server.url}")).publish()
        with shop.client() as client:
            post(client, "events", {"events": [CLICK]})
            before = scores(rank(client))
            server.kill()
            for path, body in (
                ("rank", {"user": "u", "items": ["a"]}),
                ("events", {"events": [CLICK]}),
            ):
                response = client.post(f"/v1/{path}", json=body)
                assert response.status_code == 503 and "online store" in response.text
            assert metric(client, "rankline_errors_total", cause="unavailable") == 2
            server.start()
            assert scores(rank(client)) == pytest.approx(before, abs=1e-6)

            client.endpoint.store.backend._client.flushall()
            response = client.post("/v1/rank", json={"user": "busy", "items": ["a"]})
            assert response.status_code == 503 and "empty" in response.text
    finally:
        server.kill()


def test_metrics_are_by_version_and_any_replica_shows_all(shop):
    shop = shop.but("serve.replicas=2")
    with shop.client() as first, shop.client() as second:
        post(first, "events", {"events": [CLICK]})
        for client in (first, first, first, second):
            rank(client)
        first.endpoint.report()
        assert metric(second, "rankline_requests_total", version="1", route="/v1/rank") == 4
        assert metric(second, "rankline_request_seconds_count", version="1") == 5
        assert metric(second, "rankline_score_count", version="1") >= 4
        assert metric(second, "rankline_cache_total", version="1", result="hit") == 2
        assert metric(second, "rankline_feature_age_seconds", version="1", kind="posted") > 0


def test_the_cache_keeps_the_recent_contexts_within_its_bound():
    cache = ContextCache(100_000)
    for user in range(1000):
        cache.put("1", user, np.zeros(1000 + user))
        cache.put("1", 0, np.zeros(1))
        assert cache.nbytes <= 100_000
    cache.put("1", -1, np.zeros(100_000))
    kept = [user for user in range(-1, 1000) if cache.take("1", user) is not None]
    assert kept == [0, 996, 997, 998, 999] and cache.nbytes == 0


@pytest.mark.filterwarnings("ignore:Do not use the `random` module")
def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(client):
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    operations = [each.ok() for each in schema.get_all_operations()]
    assert len(operations) == 6
    schemathesis.checks.load_all_checks()
    names = ["not_a_server_error", "status_code_conformance", "response_schema_conformance"]
    checks = schemathesis.checks.CHECKS.get_by_names(names)
    strategies = [
        operation.as_strategy(generation_mode=mode)
        for operation in operations
        if operation.method == "post"
        for mode in schemathesis.GenerationMode
    ]
    statuses = set()

    @settings(
        max_examples=200, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
    )
    @given(st.one_of(strategies))
    def check(case):
        body = {"content" if isinstance(case.body, bytes) else "json": case.body}
        response = client.post(case.path, **body)
        statuses.add(response.status_code)
        case.validate_response(response, checks=checks)

    check()
    assert {200, 422} <= statuses
