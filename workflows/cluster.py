"""Joins the cluster in `RAY_ADDRESS`, or starts a local Ray that keeps to this machine."""

import logging
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..features.errors import RanklineError, UsageError
from .reach import check_lasting, check_shared
from .terminal import errors, verbose

if TYPE_CHECKING:
    from .project import Project

# Ray's libraries read these in the driver when they are imported.
_DRIVER = {
    "GX_ANALYTICS_ENABLED": "false",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
}
_PRIVATE = {
    # Without this, Ray swaps 127.0.0.1 for the machine's outward address, on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_AUTH_MODE": "token",
}
_TUNING = {
    # Steps follow each other within seconds, and a new worker takes longer than that to start.
    "RAY_idle_worker_killing_time_threshold_ms": "60000",
    "RAY_worker_niceness": "0",
}
_CONNECT_SECONDS = 5


def prepare_environment() -> None:
    """Sets what Ray reads at import. Call it before anything imports Ray."""
    _set_defaults(_DRIVER)
    if not os.environ.get("RAY_ADDRESS"):
        os.environ.update(_PRIVATE)
        _set_defaults({**_TUNING, "RAY_AUTH_TOKEN": secrets.token_hex(32)})


def _set_defaults(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        os.environ.setdefault(name, value)


@contextmanager
def ray_session(address: str | None = None) -> Iterator[None]:
    """Has Ray up inside the block. A Ray that this call started is gone after it."""
    if ray_address():
        yield
        return
    prepare_environment()
    on_termination = signal.getsignal(signal.SIGTERM)
    with _quiet(), ExitStack() as stack:
        if address := address or os.environ.get("RAY_ADDRESS"):
            stack.callback(_shut_down)
            _join(address)
        else:
            directory = stack.enter_context(private_directory())
            stack.callback(_shut_down)
            _start(directory)
        if callable(on_termination):  # Ray's own handler ends the process without unwinding.
            signal.signal(signal.SIGTERM, on_termination)
        yield


@contextmanager
def project_session(project: "Project") -> Iterator[None]:
    """A `ray_session` on a cluster that can hold the project's workspace."""
    check_lasting(project.folder)
    with ray_session():
        check_shared(project.folder)
        yield


def ray_address() -> str | None:
    """Where another process can join this one's Ray, if it has one."""
    ray = sys.modules.get("ray")
    return ray.get_runtime_context().gcs_address if ray and ray.is_initialized() else None


def _logging() -> dict[str, object]:
    level = logging.INFO if verbose() else logging.ERROR
    return {"log_to_driver": verbose(), "logging_level": level}


def _join(address: str) -> None:
    if "://" in address:
        raise UsageError(
            f"RAY_ADDRESS is {address}, but Rankline must run on one of the cluster's nodes. "
            "There, set it to auto or to the head's HOST:6379. "
            "From elsewhere, use `ray job submit -- rankline ...`."
        )
    try:
        # Ray itself goes on trying for minutes.
        host, _, port = address.rpartition(":")
        if host:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise _not_joined(address, error) from None

    import ray

    try:
        ray.init(address=address, **_logging())
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise _not_joined(address, error) from None


def _not_joined(address: str, error: Exception) -> RanklineError:
    return RanklineError(
        f"Cannot join the Ray cluster at {address}: {error}\n"
        "Check RAY_ADDRESS and RAY_AUTH_TOKEN, or unset RAY_ADDRESS to use a local Ray."
    )


def _shut_down() -> None:
    if ray := sys.modules.get("ray"):
        ray.shutdown(wait_for_processes=True)


def _start(directory: Path) -> None:
    import ray
    from ray._private import ray_constants

    # The variable comes too late in a notebook that has imported Ray already.
    ray_constants.ENABLE_RAY_CLUSTER = False
    with private_home(directory), warnings.catch_warnings(action="ignore"):
        ray.init(
            address="local",
            include_dashboard=False,
            _temp_dir=str(directory),
            **_logging(),
        )


@contextmanager
def private_directory() -> Iterator[Path]:
    """A folder for Ray's sockets and logs; not under TMPDIR, as socket paths must be short."""
    directory = Path(tempfile.mkdtemp(prefix="rl-", dir=os.environ.get("RAY_TMPDIR", "/tmp")))
    try:
        yield directory
    finally:
        if verbose():
            errors.print(f"Ray's logs are in {directory}")
        else:
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def private_home(directory: Path) -> Iterator[None]:
    """Gives the processes started inside a home that links to all that is in the real one.

    Ray asks three clouds' metadata addresses where it runs, even with usage statistics off, unless
    the home folder holds `ray_bootstrap_config.yaml`. The user's own home is left untouched.
    """
    real, home = Path.home(), directory / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for entry in real.glob("*"):
        if not (home / entry.name).exists():
            (home / entry.name).symlink_to(entry)
    os.environ["HOME"] = str(home)
    try:
        yield
    finally:
        os.environ["HOME"] = str(real)


@contextmanager
def _quiet() -> Iterator[None]:
    """Ray's libraries each set up their own loggers, and log every error that they also raise."""
    logging.disable(logging.NOTSET if verbose() else logging.ERROR)
    if not verbose():
        warnings.filterwarnings("ignore", module=r"ray(\.|$)")
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
