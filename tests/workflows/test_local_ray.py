"""The Ray that a command starts for itself, seen from outside through its processes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from .test_project import SMALLEST

WAIT = """
import os, time, ray

def wait(context):
    assert ray.get(ray.remote(lambda: open(os.path.expanduser("~/mine")).read()).remote())
    print("READY", ray.get_runtime_context().gcs_address, flush=True)
    time.sleep(120)
"""


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_a_local_ray_is_private_and_ends_with_its_command(tmp_path, number):
    (tmp_path / "rankline.yaml").write_text(SMALLEST)
    (tmp_path / "own.py").write_text(WAIT)
    (tmp_path / "own.yaml").write_text('steps: {wait: {uses: "own.py:wait"}}')
    # This home has Ray's marker file too, so that a fault here still sends no request.
    home = tmp_path / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{} # the user's")
    (home / "mine").write_text("seen by workers")
    environment = {name: value for name, value in os.environ.items() if "RAY_" not in name}
    command = subprocess.Popen(
        [Path(sys.executable).with_name("rankline"), "run", "own.yaml"],
        cwd=tmp_path,
        env=environment | {"HOME": str(home), "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    try:
        assert command.stdout.readline().startswith("READY 127.0.0.1:")
        children = psutil.Process(command.pid).children(recursive=True)
        # Workers overwrite their environment's memory with their title.
        services = psutil.Process(command.pid).children()
        assert {"gcs_server", "raylet"} <= {service.name() for service in services}
        for service in services:
            variables = service.environ()
            assert variables["RAY_AUTH_MODE"] == "token"
            assert len(variables["RAY_AUTH_TOKEN"]) == 64
            assert variables["RAY_USAGE_STATS_ENABLED"] == "0"
            private = Path(variables["HOME"])
            assert (private / "ray_bootstrap_config.yaml").read_text() == "{}"
        sockets = [socket for child in children for socket in child.net_connections("tcp")]
        listening = {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"}
        assert listening and listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
        command.send_signal(number)
        output = command.communicate(timeout=60)[0]
    finally:
        command.kill()
    assert command.returncode == 130
    assert "Traceback" not in output
    _, alive = psutil.wait_procs(children, timeout=10)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    assert not private.exists()
    assert sorted(path.name for path in home.iterdir()) == ["mine", "ray_bootstrap_config.yaml"]
