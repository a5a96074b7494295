"""The `rankline` command."""

import importlib
import logging
import signal
import sys
from typing import Annotated

import typer

from .cluster import prepare_environment
from .failures import explained
from .terminal import errors, log, verbose

# Each is a function of that name in the module of that name, listed in the order of `--help`.
COMMANDS = {
    "Start": ["demo", "init", "check", "schema"],
    "Build": ["run", "schedule", "compare", "retrain", "release"],
    "Look": ["status", "features", "predict", "explain", "diagnose", "report"],
    "Serve": ["serve", "promote", "rollback", "canary"],
}


def _options(
    show_all: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show tracebacks and Ray's own logs.")
    ] = False,
) -> None:
    """From a recommender's raw logs to a served ranking model."""
    log.setLevel(logging.DEBUG if show_all else logging.INFO)


def application(arguments: list[str]) -> typer.Typer:
    """Imports only the command that `arguments` call, or all of them if they name none."""
    app = typer.Typer(callback=_options, no_args_is_help=True, pretty_exceptions_enable=False)
    commands = {name: group for group, names in COMMANDS.items() for name in names}
    called = next((word for word in arguments if not word.startswith("-")), "")
    for name in [called] if called in commands else commands:
        module = importlib.import_module(f"{__package__}.commands.{name}")
        app.command(name, rich_help_panel=commands[name])(getattr(module, name))
    return app


def main() -> None:
    prepare_environment()
    # Unwind as on Ctrl-C, so that a local Ray is shut down and the run is recorded.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        application(sys.argv[1:])(prog_name="rankline")
    except Exception as error:
        if verbose():
            errors.print_exception()
        problem = explained(error)
        errors.print(str(problem))
        sys.exit(problem.exit_status)
