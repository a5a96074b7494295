"""A real Redis for tests, on a free loopback port."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest
import redis

from rankline.serving.environment import free_port


class RedisServer:
    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def start(self) -> "RedisServer":
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        assert program, "The tests need redis-server on PATH; `make test` installs it."
        options = {"bind": "127.0.0.1", "port": self.port, "dir": self.folder, "save": ""}
        options |= {"appendonly": "yes", "logfile": self.folder / "log"}
        arguments = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
        self.process = subprocess.Popen([program, *arguments])
        for _ in range(500):
            try:
                with redis.Redis.from_url(self.url, retry=None) as client:
                    client.ping()
                return self
            except redis.ConnectionError:
                time.sleep(0.02)
        self.kill()
        raise AssertionError((self.folder / "log").read_text())

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    """Each workspace has its own keys, so tests can share the server."""
    server = RedisServer(tmp_path_factory.mktemp("redis")).start()
    yield server.url
    server.kill()
