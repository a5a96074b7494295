"""Runs one step with its retries and its time limit."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
from dataclasses import replace
from multiprocessing.connection import Connection

from ..features.errors import RanklineError, Refused, UsageError
from ..features.progress import silent
from ..features.section import milliseconds
from .actions import needs_ray, perform
from .cluster import ray_address, ray_session
from .failures import explained
from .step import StepContext, StepResult
from .terminal import errors, verbose
from .workflow import Step


def attempt(name: str, step: Step, context: StepContext) -> StepResult | RanklineError:
    """A refusal or a mistake in the call is final; any other failure is tried again."""
    outcome = _once(name, step, context)
    for _ in range(step.retries):
        if isinstance(outcome, StepResult | Refused | UsageError):
            break
        errors.print(f"{name} failed; trying again in {step.retry_delay}: {outcome}")
        time.sleep(milliseconds(step.retry_delay) / 1000)
        outcome = _once(name, step, context)
    return outcome


def _once(name: str, step: Step, context: StepContext) -> StepResult | RanklineError:
    if step.timeout is None:
        return _caught(step, context)
    # A thread cannot be stopped. A process can, and Ray then ends the tasks that it started.
    spawner = multiprocessing.get_context("spawn")
    ours, theirs = spawner.Pipe()
    arguments = (theirs, ray_address(), step, replace(context, progress=silent))
    process = spawner.Process(target=_in_own_process, args=arguments)
    process.start()
    theirs.close()
    try:
        ours.recv()  # The clock starts once the process is ready.
        if not ours.poll(milliseconds(step.timeout) / 1000):
            return RanklineError(f"{name} took over {step.timeout}. Raise its timeout if need be.")
        outcome: StepResult | RanklineError = ours.recv()
        return outcome
    except EOFError:
        return RanklineError(f"The process of {name} died. Check the machine's free memory.")
    finally:
        process.kill()
        process.join()


def _caught(step: Step, context: StepContext) -> StepResult | RanklineError:
    try:
        return perform(step, context)
    except Exception as error:
        if verbose():
            errors.print_exception()
        return explained(error)


def _in_own_process(
    runner: Connection, address: str | None, step: Step, context: StepContext
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(runner,), daemon=True).start()
    # Not through RAY_ADDRESS, which would tell `deploy` that a local Ray is a lasting cluster.
    with ray_session(address=address) if address and needs_ray(step) else contextlib.nullcontext():
        runner.send(None)
        runner.send(_caught(step, context))


def _end_with(runner: Connection) -> None:
    """The workspace's lock ends with the runner, so the step must end too."""
    runner.poll(None)
    os._exit(1)
