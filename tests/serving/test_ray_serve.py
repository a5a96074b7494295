"""The endpoint on real Ray Serve."""

import itertools
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import httpx
import psutil
import pytest

from rankline.features.errors import RanklineError
from rankline.serving.environment import free_port
from rankline.workflows.endpoint import serving
from rankline.workflows.step import StepContext
from rankline.workflows.steps import deploy
from tests.serving.shop import MIDNIGHT, corrupt, post, rank


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def connect(port, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    base = f"http://127.0.0.1:{port}"
    return httpx.Client(base_url=base, headers=headers, timeout=60, trust_env=False)


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, 5)


@contextmanager
def foreground(shop, *arguments):
    """`rankline serve` on a Ray of its own. Gives its port and all its processes."""
    port = free_port()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    command = [sys.executable, "-m", "rankline.workflows", "serve", "--port", str(port), *arguments]
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:
        environment |= {"RAY_TMPDIR": sockets, "PYTHONUNBUFFERED": "1"}
        server = psutil.Popen(command, cwd=shop.folder, env=environment, stdout=subprocess.PIPE)
        processes = [server]
        try:
            assert b"Serving at" in server.stdout.readline()
            processes += server.children(recursive=True)
            yield port, processes
        finally:
            with suppress(psutil.NoSuchProcess):
                processes += server.children(recursive=True)
            kill(processes)
            server.stdout.close()


def refuses_without_rays_token(process, port):
    if "Replica" not in " ".join(process.cmdline()):
        with connect(port) as client:
            return client.get("/metrics").status_code == 401
    with (
        grpc.insecure_channel(f"127.0.0.1:{port}") as channel,
        pytest.raises(grpc.RpcError) as raised,
    ):
        channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=30)
    return raised.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_promotions_under_load_fail_no_request_and_a_kill_loses_no_event(shop):
    corrupt(shop, "3")
    versions, acknowledged, stop = [], [], threading.Event()

    def load(port, name):
        with connect(port) as client:
            for number in itertools.count():
                event = {
                    "user": f"{name}{number}",
                    "item": "0",
                    "action": "click",
                    "time": MIDNIGHT,
                }
                try:
                    post(client, "events", {"events": [event]})
                    acknowledged.append(event["user"])
                    versions.append(rank(client)["version"])
                except (httpx.TransportError, AssertionError):
                    if stop.is_set():
                        return
                    raise

    with ThreadPoolExecutor(2) as pool, foreground(shop) as (port, processes):
        assert any(process.name() == "haproxy" for process in processes)
        open_ports = [
            (process, each.laddr.port)
            for process in processes
            for each in (process.net_connections() if process.is_running() else ())
            if each.status == "LISTEN"
            and "127.0.0.1" not in each.laddr.ip
            and each.laddr.ip != "::1"
        ]
        assert len(open_ports) <= 2
        # HAProxy would fall back to the slow proxy if the replica had no HTTP port of its own.
        (replica,) = (process for process, _ in open_ports if "Replica" in process.cmdline()[0])
        assert any(30_000 <= each.laddr.port <= 31_000 for each in replica.net_connections())
        assert all(itertools.starmap(refuses_without_rays_token, open_ports))

        loads = [pool.submit(load, port, name) for name in "ab"]

        def serves(version):
            assert not any(each.done() and each.result() for each in loads)
            return versions[-4:] == [version] * 4

        for _ in range(10):
            shop.registry.promote("2")
            until(lambda: serves("2"))
            shop.registry.rollback()
            until(lambda: serves("1"))
        shop.registry.promote("3")
        with connect(port) as client:
            until(lambda: 'cause="load"' in client.get("/metrics").text)
        answered = len(versions)
        until(lambda: serves("1") and len(versions) > answered + 4)
        stop.set()
        kill(processes)
    assert set(versions) == {"1", "2"} and all(each.result() is None for each in loads)
    with shop.client() as client:
        for user in acknowledged[:: len(acknowledged) // 50 + 1] + acknowledged[-20:]:
            assert rank(client, user, explain=True)["features"]["history"] == ["0"]
        stored = sum(
            len(entry.content) for page in client.endpoint.store.journal() for entry in page
        )
        assert stored // 48 >= len(acknowledged)


@pytest.mark.slow
def test_ctrl_c_writes_the_request_log_and_leaves_no_process(shop):
    with foreground(shop, "--set", "serve.log_share=1") as (port, processes):
        with connect(port) as client:
            rank(client)
        processes[0].send_signal(signal.SIGINT)
        assert processes[0].wait(120) == 0
        until(lambda: not any(p.is_running() and p.status() != "zombie" for p in processes), 10)
    assert (shop.project.folder / "requests").files()


@pytest.fixture
def hosting(cluster):
    from rankline.serving import hosting

    hosting.stop()
    yield hosting
    hosting.stop()


def test_deploy_starts_a_detached_endpoint_and_later_leaves_it_running(shop, hosting, monkeypatch):
    port = free_port()
    project = shop.but("serve.detached=true", f"serve.port={port}").project
    monkeypatch.setenv("RANKLINE_TOKEN", "secret")
    assert deploy.run(StepContext(project)).outputs["url"] == f"http://127.0.0.1:{port}"
    monkeypatch.delenv("RANKLINE_TOKEN")
    with connect(port, "secret") as client, connect(port) as stranger:
        assert rank(client)["version"] == "1"
        deploy.run(StepContext(project, outputs={"version": "2", "passed": True}))
        until(lambda: rank(client)["version"] == "2")
        # The same replica, with the same token.
        assert 'version="1"' in client.get("/metrics").text
        assert stranger.post("/v1/rank", json={}).status_code == 401


@pytest.mark.slow
def test_deploy_keeps_the_token_of_an_endpoint_that_is_not_well(shop, hosting, monkeypatch):
    port = free_port()
    project = shop.but("serve.detached=true", f"serve.port={port}").project
    corrupt(shop, "1")
    monkeypatch.setenv("RANKLINE_TOKEN", "secret")
    with pytest.raises(RanklineError, match="did not start"):
        deploy.run(StepContext(project))
    monkeypatch.delenv("RANKLINE_TOKEN")
    deploy.run(StepContext(project, outputs={"version": "2", "passed": True}))
    with connect(port, "secret") as client, connect(port) as stranger:
        assert rank(client)["version"] == "2"
        assert stranger.post("/v1/rank", json={}).status_code == 401


@pytest.mark.slow
def test_new_settings_replace_the_replicas_with_no_failed_request(shop, hosting, redis_url):
    port, stop = free_port(), threading.Event()
    (
        shop := shop.but("serve.detached=true", f"serve.port={port}", f"serve.store={redis_url}")
    ).publish()
    deploy.run(StepContext(shop.project))

    def load():
        with connect(port) as client:
            return {rank(client)["items"][0]["score"] > 5 for _ in iter(stop.is_set, True)}

    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load)
        try:
            scaled = shop.but("serve.replicas={min: 2, max: 3}", "serve.blend={like: 100}")
            deploy.run(StepContext(scaled.project))
            time.sleep(1)
        finally:
            stop.set()
        assert loading.result() == {False, True}
    with connect(port) as client:
        until(lambda: client.get("/metrics").text.count("rankline_version_loaded{") == 2)


@pytest.mark.slow
def test_a_replica_that_cannot_start_says_why(shop, hosting):
    corrupt(shop, "1")
    cause = r"did not start\. Version 1 cannot be served: \S+weights.safetensors is damaged"
    with pytest.raises(RanklineError, match=cause), serving(shop.project):
        pass


@pytest.mark.slow
def test_the_same_app_loads_through_serve_run(shop, hosting):
    port = free_port()
    hosting.serve.start(http_options={"host": "127.0.0.1", "port": port})
    program = Path(sys.executable).with_name("serve")
    arguments = ["rankline.workflows.serve_app:build", f"project={shop.folder}/rankline.yaml"]
    subprocess.run([program, "run", "--non-blocking", *arguments], check=True, timeout=300)
    with connect(port) as client:
        assert rank(client)["version"] == "1"
