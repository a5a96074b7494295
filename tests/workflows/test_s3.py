"""Sources and workspace on a real S3 server: SeaweedFS, on loopback."""

import json
import subprocess
import time

import pyarrow.parquet as pq
import pytest

from rankline.features.simulator import simulate
from rankline.models.storage import Folder
from rankline.serving.environment import free_port
from rankline.workflows.lock import exclusive

from .programs import BIN, answers, edit, rankline, ranks, status, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    identity = {"name": "test", "actions": ["Admin"]}
    identity["credentials"] = [{"accessKey": "test", "secretKey": "test-secret"}]
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3": "true"}
    for part in ("master", "volume", "filer", "s3"):
        flags |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
    flags |= {"s3.port": port, "s3.config": folder / "s3.json", "master.telemetry": "false"}
    flags |= {"s3.port.iceberg": 0}
    flags |= {"master.volumeSizeLimitMB": 64, "volume.max": 64}
    command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet) as server, pytest.MonkeyPatch.context() as patch:
        try:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            patch.setenv("AWS_ALLOW_HTTP", "true")
            patch.setenv("AWS_REGION", "us-east-1")
            patch.setenv("AWS_ACCESS_KEY_ID", "test")
            patch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.delenv("RAY_ADDRESS", raising=False)  # The shared Ray has no credentials.
            wait_until(lambda: answers(f"http://127.0.0.1:{port}"))
            time.sleep(3)
            shell = [
                "weed",
                "shell",
                f"-master=127.0.0.1:{flags['master.port']}.{flags['master.port.grpc']}",
            ]
            subprocess.run(
                shell, input="s3.bucket.create -name shop", text=True, check=True, timeout=60
            )
            yield Folder("s3://shop")
        finally:
            server.kill()


def test_only_one_writer_creates_a_name(bucket):
    with exclusive(bucket / "race"):
        assert [(bucket / "race").create("a", text) for text in (b"1", b"2")] == [True, False]
    assert (bucket / "race").read("a") == b"1"


def test_two_days_run_and_serve_from_s3(bucket, tmp_path):
    simulation = simulate(tmp_path, impressions=50_000, days=5)
    for path in [*tmp_path.glob("logs/*/*"), *tmp_path.glob("*.parquet")]:
        bucket.write(str(path.relative_to(tmp_path)), path.read_bytes())
        path.unlink()
    file = simulation.project_file
    file.write_text(file.read_text().replace("path: ", "path: s3://shop/"))
    edit(file, workspace="s3://shop/workspace", model={"size": "tiny"})
    assert "serve.store_path" in rankline("check", cwd=tmp_path, expect=2)
    edit(file, serve={"store_path": "store"})
    for day in simulation.days[-2:]:
        rankline("run", f"--date={day}", cwd=tmp_path)
    state = status(tmp_path)
    assert (state["champion"], state["versions"][1]["parent"]) == ("2", "1")
    rankline("predict", "-o", "scores.parquet", cwd=tmp_path)
    assert len(pq.read_table(tmp_path / "scores.parquet")) == 50_000

    port = free_port()
    with subprocess.Popen([BIN / "rankline", "serve", f"--port={port}"], cwd=tmp_path) as server:
        try:
            wait_until(lambda: answers(f"http://127.0.0.1:{port}/healthz") == 200)
            assert ranks(port)["version"] == "2"
            rankline("rollback", cwd=tmp_path)
            wait_until(lambda: ranks(port)["version"] == "1", 60)
        finally:
            server.terminate()
    assert not (tmp_path / "workspace").exists()
