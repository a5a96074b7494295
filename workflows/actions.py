"""Finds and calls what a step `uses`: a built-in action or a function in the user's file."""

import ast
import datetime as dt
import hashlib
import importlib
import json
import pkgutil
import runpy
import traceback
from dataclasses import asdict, replace
from pathlib import Path
from zoneinfo import ZoneInfo

from ..features.errors import RanklineError, UsageError
from ..features.hints import nearest
from . import steps
from .step import StepContext, StepResult
from .workflow import Step

_WITHOUT_RAY = {"report"}


def needs_ray(step: Step) -> bool:
    """A user's function may use Ray, and must not start an unguarded one of its own."""
    return not _WITHOUT_RAY.issuperset(step.uses)


def check_action(action: str, directory: Path) -> None:
    """Refuses an action that does not exist, without running any of it."""
    if ":" not in action:
        names = [module.name for module in pkgutil.iter_modules(steps.__path__)]
        if action not in names:
            raise UsageError(
                f'There is no action "{action}". {nearest(action, names)} '
                "Name your own as file.py:function."
            )
        return
    path, function = _locate(action, directory)
    if not path.is_file():
        raise UsageError(f"{action}: there is no file {path}. Paths start at the project file.")
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise UsageError(f"{path}, line {error.lineno}: {error.msg}.") from None
    if function not in {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}:
        raise UsageError(f"{path} has no such function. Add `def {function}(context):` to it.")


def perform(step: Step, context: StepContext) -> StepResult:
    """Calls the step's actions in turn; each sees the outputs of those before it."""
    results: list[StepResult] = []
    outputs: dict[str, object] = {}
    for action in step.uses:
        seen = replace(context, outputs={**context.outputs, **outputs})
        if ":" not in action:
            results.append(importlib.import_module(f"{steps.__name__}.{action}").run(seen))
        else:
            results.append((_remembered if step.cache else _call)(action, seen))
        outputs |= results[-1].outputs
    worked = [result for result in results if not result.skipped]
    return StepResult(
        summary="; ".join(result.summary for result in worked or results[:1] if result.summary),
        rows=results[0].rows,
        skipped=not worked,
        outputs=outputs,
    )


def _locate(action: str, directory: Path) -> tuple[Path, str]:
    file, _, function = action.rpartition(":")
    return directory / file, function


def _remembered(action: str, context: StepContext) -> StepResult:
    source = _locate(action, context.project.directory)[0].read_bytes()
    date = context.date
    if date is None and "tables" not in context.outputs:
        # Nothing else tells tonight's run from last night's, as for a step that fetches the logs.
        date = dt.datetime.now(ZoneInfo(context.project.timezone)).date()
    inputs = [action, context.project.fingerprint(), date, context.options, context.outputs]
    described = json.dumps(inputs, sort_keys=True, default=str).encode()
    name = f"v1-{hashlib.sha256(source + described).hexdigest()}.json"
    folder = context.project.folder / "finished_steps"
    try:
        return replace(StepResult(**json.loads(folder.read(name))), skipped=True)
    except FileNotFoundError:
        result = _call(action, context)
    folder.write(name, json.dumps(asdict(result)).encode())
    return result


def _call(action: str, context: StepContext) -> StepResult:
    path, function = _locate(action, context.project.directory)
    try:
        answer = runpy.run_path(str(path))[function](context)
    except RanklineError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise RanklineError(f"{path}{''.join(lines[-1:])}: {error!r}") from error
    try:
        result = answer if isinstance(answer, StepResult) else StepResult(outputs=answer or {})
        return replace(result, outputs=json.loads(json.dumps({**result.outputs})))
    except TypeError as error:
        raise UsageError(
            f"{action} must return nothing, a dictionary of JSON values or a StepResult: {error}."
        ) from None
