"""The contract that every online store keeps."""

import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import redis

from rankline.features.errors import UsageError
from rankline.features.ids import hash_id
from rankline.models.storage import Folder
from rankline.serving.store import records
from rankline.serving.store.backend import JOURNAL_PAGE, Kind, StoreUnavailable
from rankline.serving.store.online import OnlineStore
from rankline.serving.store.publication import Publication
from rankline.serving.store.records import TIME, USER, Update, UserRecord
from tests.serving.redis_server import RedisServer

ANN, BOB = -(2**63) + 1, 2**63 - 1
NONE = np.zeros(0, np.int64)


@pytest.fixture(params=["embedded", "redis"])
def connect(request, tmp_path, redis_url):
    """Opens the same store again, as another replica would."""
    opened = []

    def connect():
        if request.param == "embedded":
            opened.append(OnlineStore.embedded(tmp_path))
        else:
            opened.append(OnlineStore.redis(redis_url, Folder(str(tmp_path)), tmp_path))
        return opened[-1]

    yield connect
    for store in opened:
        store.backend.close()


@pytest.fixture
def store(connect):
    store = connect()
    publish(store)
    return store


def actions(*times, user=ANN, action="click"):
    rows = [[time, hash_id(action), 7, time, user, 0] for time in times]
    return np.array(rows, np.int64).reshape(-1, records.POSTED_WIDTH)


def publish(store, logged=None, events=(), rows=(), twins=NONE, commit=True, forget=0):
    logged = actions() if logged is None else logged
    plan = Publication(
        generation=store.begin(forget),
        key="test",
        watermark=max(events, default=0),
        specs=(),
        row_spans=rows,
        event_spans=events,
        last_action=logged[:, TIME].max(initial=-1),
    )
    store.stage_users(plan.generation, records.user_records(logged, NONE, NONE, []))
    if commit:
        store.commit(plan, np.append(twins, records.action_prints(logged[~plan.covers(logged)])))


def post(store, rows, ids=None):
    return store.post_actions(rows, np.array(ids or [0] * len(rows), np.int64), {7: "seven"})


def timeline(store, user=ANN, generation=None):
    generation = generation or store.current()
    page = store.backend.read(generation.publication.generation, [user], 0)
    assert page.exists
    logged = UserRecord.decode(page.users[0].published).actions
    posted = generation.live(records.posted_actions(page.users[0].actions))
    return sorted([*logged[:, TIME], *posted[:, TIME]])


def journal(store):
    content = b"".join(e.content for page in store.journal() for e in page if not e.kind)
    return records.posted_actions(content)


def test_a_store_with_nothing_published_takes_no_events(connect):
    with pytest.raises(StoreUnavailable, match="rankline run"):
        post(connect(), actions(1))


def test_a_posted_action_is_seen_by_every_replica_and_only_for_its_user(store, connect):
    post(store, np.concatenate([actions(5, 3), actions(4, user=BOB)]))
    other = connect()
    assert (timeline(other), timeline(other, BOB)) == ([3, 5], [4])
    assert other.backend.names([7, 8]) == ["seven", None]


def test_a_repeated_id_counts_once_and_no_id_counts_each_time(store):
    assert post(store, actions(1, 1, 2, 2), [11, 11, 0, 0]) == [True, False, True, True]
    publish(store)
    assert post(store, actions(1), [11]) == [False]
    assert timeline(store) == sorted(journal(store)[:, TIME]) == [1, 2, 2]


def test_old_ids_are_forgotten(store):
    post(store, actions(1), [11])
    publish(store, forget=2**50)
    assert post(store, actions(1), [11]) == [True]


def test_racing_replicas_store_each_id_once(store, connect):
    def send(replica):
        return sum(post(replica, actions(time), [time])[0] for time in range(1, 41))

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(send, [connect() for _ in range(3)])) == 40
    assert timeline(store) == list(range(1, 41))


def test_publishing_replaces_actions_before_the_watermark_and_keeps_the_rest(store):
    post(store, actions(10, 50, 99, 100, 150))
    for _ in range(3):
        publish(store, actions(10, 60), events=(0, 100))
        assert timeline(store) == [10, 60, 100, 150]
    assert sorted(journal(store)[:, TIME]) == [100, 150]


def test_a_day_with_no_logs_keeps_its_posted_actions(store):
    post(store, np.concatenate([actions(50, 150, 250), actions(151, action="impression")]))
    for _ in range(2):
        publish(store, events=(0, 100, 200, 300), rows=(0, 100, 100, 200))
        assert timeline(store) == [150]


def test_a_late_action_counts_unless_the_logs_hold_it(store):
    publish(store, actions(10, 60), events=(0, 100))
    assert post(store, actions(10, 20)) == [True, True]
    assert timeline(store) == [10, 20, 60]
    assert journal(store)[:, TIME].tolist() == [20]


def test_a_logged_action_past_the_watermark_counts_once_whenever_it_is_posted(store):
    post(store, actions(101))
    publish(store, actions(101, 102), events=(0, 100))
    post(store, actions(102))
    assert timeline(store) == [101, 102]


def test_a_replica_reads_its_generation_whole_until_the_one_after_next(store):
    publish(store, actions(10), events=(0, 100))
    post(store, actions(150))
    old = store.current()
    publish(store, actions(10, 150, 160), events=(0, 200))
    assert (timeline(store, generation=old), timeline(store)) == ([10, 150], [10, 150, 160])
    publish(store, commit=False)
    assert not store.backend.read(old.publication.generation, [ANN], 0).exists


def test_a_publication_that_is_cut_short_changes_nothing_and_leaves_nothing(store):
    publish(store, actions(10), events=(0, 100))
    publish(store, actions(20, user=BOB), events=(0, 200), commit=False)
    assert (timeline(store), timeline(store, BOB)) == ([10], [])
    publish(store, actions(30), events=(0, 200))
    assert (timeline(store), timeline(store, BOB)) == ([30], [])


def test_actions_posted_while_publishing_are_all_kept(store, connect):
    done, other = threading.Event(), connect()

    def keep_publishing():
        while not done.wait(0.002):
            publish(other, events=(0, 100))

    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(keep_publishing)
        try:
            for time in range(100, 220):
                post(store, actions(50, time))
        finally:
            done.set()
        publishing.result()
    publish(store, events=(0, 100))
    publish(store, events=(0, 100))
    assert timeline(store) == sorted(journal(store)[:, TIME]) == list(range(100, 220))


def test_the_journal_comes_in_order_a_page_at_a_time(store):
    for time in range(JOURNAL_PAGE + 3):
        post(store, actions(time, user=0))
    assert [len(page) for page in store.journal()] == [JOURNAL_PAGE, 3]
    assert journal(store)[:, TIME].tolist() == list(range(JOURNAL_PAGE + 3))
    assert not journal(store)[:, USER].any()
    assert timeline(store, 0) == []


def test_a_posted_version_stays_until_it_has_come_back_through_the_logs(store):
    first, second = Update(ANN, 1, {"text:city": "a\nb"}), Update(ANN, 2, {"text:city": None})
    store.post_updates(Kind.USERS, [first, second])
    publish(store, twins=records.update_prints([first]))
    publish(store)
    assert records.updates(store.backend.read(0, [ANN], 0).users[0].updates) == [second]


@pytest.mark.parametrize("size", [0, 4 * 2**20, 9 * 2**20])
def test_a_file_of_any_size_comes_back(store, size):
    content = np.random.default_rng(0).bytes(size)
    store.stage_file(1, "items", content)
    assert store.file(1, "items") == content


def test_another_format_is_refused(store):
    store.backend.commit(2, b'{"format": 2}')
    with pytest.raises(StoreUnavailable, match="format 2"):
        store.current()


def test_an_embedded_file_of_another_format_is_refused(tmp_path):
    with sqlite3.connect(tmp_path / "online.sqlite") as db:
        db.execute("PRAGMA user_version = 9")
    with pytest.raises(StoreUnavailable, match="format 9"):
        OnlineStore.embedded(tmp_path).latest()


def test_workspaces_that_share_a_redis_do_not_see_each_other(tmp_path, redis_url):
    first, second = (
        OnlineStore.redis(redis_url, Folder(f"{tmp_path}/{n}"), tmp_path) for n in "ab"
    )
    publish(first)
    assert first.latest() and second.latest() is None


def test_a_redis_that_evicts_is_refused_and_its_password_is_never_shown(tmp_path):
    server = RedisServer(tmp_path).start()
    try:
        client = redis.Redis.from_url(server.url)
        client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
        client.config_set("requirepass", "hunter2")
        store = OnlineStore.redis(
            server.url.replace("//", "//:hunter2@"), Folder(str(tmp_path)), tmp_path
        )
        with pytest.raises(UsageError, match="noeviction"):
            publish(store)
    finally:
        server.kill()
    with pytest.raises(StoreUnavailable, match=str(server.port)) as raised:
        store.latest()
    assert "hunter2" not in str(raised.value)


def test_an_embedded_store_that_is_removed_takes_no_event_until_it_is_published_again(tmp_path):
    publish(store := OnlineStore.embedded(tmp_path / "store"))
    shutil.rmtree(tmp_path / "store")
    for use in (lambda: post(store, actions(1)), lambda: store.backend.read(1, [ANN], 0)):
        with pytest.raises(StoreUnavailable):
            use()
    publish(OnlineStore.embedded(tmp_path / "store"), actions(5))
    assert timeline(store) == [5]
