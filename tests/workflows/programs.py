"""Calls the installed commands, and the endpoints that they start, as a user would."""

import json
import subprocess
import sys
import time
from pathlib import Path

import httpx
import yaml

BIN = Path(sys.executable).parent


def call(program, *arguments, cwd=None, env=None, expect=0):
    done = subprocess.run(
        [BIN / program, *map(str, arguments)],
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert done.returncode == expect, done.stdout
    return done.stdout


def rankline(*arguments, **options):
    output = call("rankline", *arguments, **options)
    assert "Traceback" not in output
    return output


def status(directory, **options):
    return json.loads(rankline("status", "--json", cwd=directory, **options))


def edit(path, **sections):
    """Replaces whole sections of a project file."""
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | sections, sort_keys=False))


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def answers(url):
    try:
        return httpx.get(url).status_code
    except httpx.TransportError:
        return None


def ranks(port):
    body = {"user": "u1", "items": ["a", "b"]}
    answer = httpx.post(f"http://127.0.0.1:{port}/v1/rank", json=body, timeout=60)
    return answer.raise_for_status().json()
