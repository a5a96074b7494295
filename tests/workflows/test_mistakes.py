"""Likely mistakes, through the command line: each names its cause and remedy before Ray starts."""

import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from rankline.workflows import cli, cluster
from rankline.workflows.project import load_project
from rankline.workflows.runs import Runs

from .programs import BIN
from .test_project import SMALLEST

LOGS = "u,i,t,clicked\n" + "".join(
    f"u{n % 7},i{n % 5},2025-03-0{1 + n % 3}T10:00:{n:02},{n % 2}\n" for n in range(60)
)
FILES = {
    "rankline.yaml": SMALLEST,
    "logs/shown.csv": LOGS,
    "misspelt.yaml": f"{SMALLEST}trian: {{epochs: 2}}\n",
    "tabs.yaml": SMALLEST.replace("  ", "\t"),
    "unlabelled.yaml": SMALLEST.partition("labels")[0],
    "odd/shown.csv": "u,i,t,clicked\na,b,last Tuesday,1\n",
}
SHOWN = "--set sources.impressions"
CLUSTER, S3 = "RAY_ADDRESS=127.0.0.1:{closed}", "--set workspace=s3://bucket/shop"

# The command line, its exit status, and words of the cause and of the remedy.
MISTAKES = [
    ("run -f absent.yaml", 2, "no project file", "rankline init"),
    ("run -f misspelt.yaml", 2, "line 5: trian", '"train"'),
    ("run -f tabs.yaml", 2, "line 2: not valid YAML", "Indent with spaces"),
    ("run -f unlabelled.yaml", 2, "labels: this key is required", "Add it"),
    ("run --set train.epochs", 2, "--set train.epochs", "key=value"),
    ("run --set model.name=mtrg", 2, "mtrg", "mtgr"),
    ("run --set timezone=Shanghai", 2, "not a time zone", "Asia/Shanghai"),
    (f"run {SHOWN}.path=lgos", 2, "no files at", "Correct the path"),
    (f"run {SHOWN}.path=odd", 2, "is not a time", "time_format"),
    ("run --set labels.click.column=clickd", 2, '"clickd"', '"clicked"'),
    ("run --set train.workers=1024", 2, "train.workers is 1024", "Lower it"),
    ("run --set gate.tasks=[order]", 2, '"order"', "the labels are click"),
    ("run --set serve.blend.order=1", 2, '"order"', "The labels are click"),
    ("run --set serve.store=redis://127.0.0.1:{closed}", 1, "Redis at", "Check that it is running"),
    ("run --set serve.store=redis://127.0.0.1:port", 2, "serve.store", "redis://localhost:6379"),
    ("run --set workspace=rankline.yaml", 1, "rankline.yaml", "another path"),
    (f"run {S3} --set serve.store_path=store", 1, "S3 error", "AWS_ENDPOINT_URL"),
    (f"status {S3}", 1, "S3 error", "AWS_ENDPOINT_URL"),
    (f"check {S3}", 2, "needs a local disk", "serve.store_path"),
    (f"{CLUSTER} run", 1, "Cannot join the Ray cluster", "unset RAY_ADDRESS"),
    ("RAY_ADDRESS=http://127.0.0.1:{closed} run", 2, "RAY_ADDRESS is http", "ray job submit"),
    ("run dialy", 2, 'no workflow "dialy"', '"daily"'),
    ("run --until trian", 2, 'no step "trian"', '"train"'),
    ("run --date 14/03/2026", 2, "is not a day", "2026-03-14"),
    ("run --from 2025-03-01", 2, "takes no --from", "backfill"),
    ("run backfill", 2, "day by day", "Give --from"),
    ("run score", 2, "no champion model yet", "rankline run"),
    ("predict -o scores.parquet", 2, "no champion model yet", "rankline run"),
    ("features -o logs", 2, "is a folder", "Name a file"),
    (f"features -o rows.parquet {SHOWN}.path=lgos", 2, "no files at", "Correct the path"),
    ("serve --port {closed}", 2, "no model to serve yet", "rankline run"),
    ("serve --port {busy}", 2, "already in use", "--port"),
    ("serve --host 0.0.0.0", 2, "needs a token", "RANKLINE_TOKEN"),
    ("promote 7", 2, 'no model version "7"', "rankline run"),
    ("rollback", 2, "no earlier champion", "rankline promote"),
    ("compare mtgr dlmr", 2, "dlmr", "dlrm"),
    ("compare dnn --set labels.click.column=clickd", 2, '"clickd"', '"clicked"'),
    ("schedule --set schedule=nightly", 2, "not a cron line", "0 3 * * *"),
    ("report -o logs", 1, "Is a directory", "Name a file"),
]


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    """Runs a command line in a small project, and gives its exit status and its errors."""
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("RAY_ADDRESS", "RANKLINE_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    # The Ray that other tests share stays out of sight, and stays up.
    if ray := sys.modules.get("ray"):
        monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(cluster, "_shut_down", lambda: None)
    monkeypatch.setattr(cluster, "_start", lambda *_: pytest.fail("Ray was started first."))

    with socket.create_server(("127.0.0.1", 0)) as probe:
        closed = probe.getsockname()[1]
    storage = {"ENDPOINT_URL": f"http://127.0.0.1:{closed}", "ALLOW_HTTP": "true"}
    storage |= {"ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "key", "REGION": "us-east-1"}
    for name, value in storage.items():
        monkeypatch.setenv(f"AWS_{name}", value)

    def call(line):
        with socket.create_server(("127.0.0.1", 0)) as busy:
            words = shlex.split(line.format(closed=closed, busy=busy.getsockname()[1]))
            if "=" in words[0]:
                monkeypatch.setenv(*words.pop(0).split("="))
            monkeypatch.setattr(sys, "argv", ["rankline", *words])
            with pytest.raises(SystemExit) as ending:
                cli.main()
        return ending.value.code, capsys.readouterr().err

    return call


@pytest.mark.parametrize(("line", "status", "cause", "remedy"), MISTAKES)
def test_a_mistake_names_its_cause_and_its_remedy(call, line, status, cause, remedy):
    found, message = call(line)
    assert cause in message and remedy in message, message
    assert "traceback" not in message.lower() and len(message.splitlines()) < 8, message
    assert found == status


def test_a_mistake_found_ahead_of_its_step_is_recorded_as_that_steps_failure(call):
    call("run --set train.workers=1024")
    (run,) = Runs(load_project().folder).all()
    assert [(step.name, step.state) for step in run.steps] == [("train", "failed")]
    assert run.state == "failed" and "train.workers" in run.error


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_under_an_output_is_named(call):
    status, message = call("report -o /dev/full")
    assert status == 1 and "No space left" in message and "Free some space" in message


def test_a_full_disk_under_the_workspace_is_named(call):
    Path("workspace").mkdir()
    mount = "mount -t tmpfs -o size=4k none workspace && echo full > workspace/filler"
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*private, mount]).returncode:
        pytest.skip("needs a mount namespace")
    # The wrong path keeps Ray from starting, should the disk have room after all.
    line = f'{mount} && exec "$0" run {SHOWN}.path=absent'
    done = subprocess.run([*private, line, BIN / "rankline"], capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "No space left" in done.stderr and "Free some space" in done.stderr
