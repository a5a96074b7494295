"""The daily workflow on clusters that are started apart from Rankline."""

import os
import secrets
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from rankline.features.simulator import simulate
from rankline.serving.environment import free_port
from rankline.workflows.cluster import private_directory, private_home
from rankline.workflows.project import load_project
from rankline.workflows.runs import Runs

from ..serving.redis_server import redis_url  # noqa: F401
from .programs import BIN, answers, call, edit, ranks, status, wait_until


@contextmanager
def own_cluster(command, **options):
    """Runs a command with a token, a home and a temporary folder of its own; ends all of it."""
    with private_directory() as directory:
        with private_home(directory):
            environment = {
                name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"
            }
        environment |= {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": str(directory)}
        environment["PATH"] = f"{BIN}:{environment['PATH']}"
        process = subprocess.Popen(command, env=environment, text=True, **options)
        try:
            yield process, environment
        finally:
            family = [psutil.Process(process.pid)]
            for member in family + family[0].children(recursive=True):
                if member.is_running():
                    member.kill()
            process.wait()


def test_a_submitted_job_leaves_an_endpoint_behind(tmp_path):
    file = simulate(tmp_path / "shop", impressions=30_000, days=4).project_file
    port, dashboard = free_port(), free_port()
    edit(file, model={"name": "dlrm", "size": "tiny"}, serve={"port": port})
    address = f"http://127.0.0.1:{dashboard}"

    flags = {"port": free_port(), "dashboard-port": dashboard, "min-worker-port": 0}
    flags |= {"dashboard-agent-listen-port": free_port(), "ray-client-server-port": free_port()}
    flags |= {"max-worker-port": 0}
    head = [BIN / "ray", "start", "--head", "--block", *(f"--{k}={v}" for k, v in flags.items())]
    with own_cluster(head, stdout=subprocess.DEVNULL) as (_, environment):
        wait_until(lambda: answers(f"{address}/api/jobs/") == 401)

        def submit(*arguments, expect):
            flags = ["--address", address, "--working-dir", file.parent]
            command = ["job", "submit", *flags, "--", "rankline", "run", *arguments]
            return call("ray", *command, env=environment, expect=expect)

        refused = submit(expect=1)
        assert "which Ray deletes" in refused and "exit code 2" in refused
        submit("--set", f"workspace={tmp_path}/shop/workspace", expect=0)
        assert ranks(port)["version"] == status(file.parent)["champion"] == "1"


TWO_NODES = """
from ray.cluster_utils import Cluster

head = {"num_cpus": 1, "include_dashboard": False}
cluster = Cluster(initialize_head=True, head_node_args=head)
node = cluster.add_node(num_cpus=1)
print(cluster.address, flush=True)
input()
cluster.remove_node(node, allow_graceful=False)
print("removed", flush=True)
input()
"""


@pytest.mark.parametrize("loses_a_node", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_daily_workflow_passes_on_two_nodes(tmp_path, redis_url, loses_a_node):  # noqa: F811
    file = simulate(tmp_path, impressions=60_000, days=4).project_file
    port, runs = free_port(), Runs(load_project(file).folder)
    edit(
        file,
        model={"size": "tiny"},
        train={"workers": 1 if loses_a_node else 2},
        serve={"store": redis_url, "port": port},
    )
    with own_cluster(
        [sys.executable, "-P", "-c", TWO_NODES],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as (nodes, environment):
        environment["RAY_ADDRESS"] = nodes.stdout.readline().strip()
        assert environment["RAY_ADDRESS"].startswith("127.0.0.1:")
        with subprocess.Popen([BIN / "rankline", "run"], cwd=tmp_path, env=environment) as run:
            try:
                if loses_a_node:
                    summaries = tmp_path / "workspace/summaries"
                    wait_until(lambda: summaries.exists() or run.poll() is not None)
                    print(file=nodes.stdin, flush=True)
                    assert nodes.stdout.readline() == "removed\n"
                    assert len(runs.latest().steps) == 2
                assert run.wait(900) == 0
            finally:
                run.kill()
        steps = {step.name: step for step in runs.latest().steps}
        assert steps["samples"].rows == steps["ingest"].outputs["ingest"]["impressions"]["read"]
        assert ranks(port)["version"] == "1"
