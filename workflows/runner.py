"""Runs a workflow's steps in the order of their needs, side by side where they are independent."""

import datetime as dt
import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, replace
from typing import Any

from ..features.errors import RanklineError, Refused, TooEarly
from .actions import check_action, needs_ray
from .attempts import attempt
from .cluster import project_session, ray_address
from .expressions import evaluate, fill
from .failures import explained
from .lock import exclusive
from .project import Project
from .readiness import check_ready
from .runs import RunRecord, Runs, State, StepRecord
from .step import StepContext, StepResult
from .terminal import console, errors, progress_bar
from .workflow import Workflow, load_workflow

Session = Callable[[Project], AbstractContextManager[None]]


def plan(
    project: Project, name: str, until: str | None = None, params: Mapping[str, Any] | None = None
) -> Workflow:
    """The workflow as it would run, with every mistake that shows beforehand refused."""
    workflow = load_workflow(name, project.directory).until(until).given(params or {})
    for step in workflow.steps.values():
        for action in step.uses:
            check_action(action, project.directory)
    return workflow


def run_workflow(
    project: Project,
    name: str = "daily",
    *,
    date: dt.date | None = None,
    until: str | None = None,
    params: Mapping[str, Any] | None = None,
    session: Session = project_session,
    may_be_early: bool = False,
) -> RunRecord:
    """Raises the first step's failure, or else the first refusal, once all that can run has.

    With `may_be_early`, a day too early to train on is passed over, and that is no failure.
    """
    workflow = plan(project, name, until, params)
    with exclusive(project.folder), ExitStack() as stack:
        runs = Runs(project.folder)
        record = runs.begin(name, date, until)
        try:
            _check_steps(project, workflow, record)
            if any(map(needs_ray, workflow.steps.values())):
                stack.enter_context(session(project))
            if ray_address() and any("publish" in step.uses for step in workflow.steps.values()):
                from .endpoint import check_cluster

                check_cluster(project)
            _Run(workflow, StepContext(project, date), record, runs, may_be_early).finish()
            record.state = "done"
        except BaseException as error:
            record.state = "refused" if isinstance(error, Refused) else "failed"
            record.error = str(explained(error)) if isinstance(error, Exception) else "Interrupted."
            raise
        finally:
            if record.error and (url := workflow.webhook or project.webhook):
                _notify(url, project, record)
            runs.save(record)
    return record


def _check_steps(project: Project, workflow: Workflow, record: RunRecord) -> None:
    for name in workflow.order():
        try:
            check_ready(project, workflow, name)
        except Exception as error:
            record.steps.append(_stopped(name, explained(error)))
            raise


def _stopped(name: str, problem: RanklineError, seconds: float = 0.0) -> StepRecord:
    state: State = "refused" if isinstance(problem, Refused) else "failed"
    return StepRecord(name, state, seconds, summary=str(problem))


class _Run:
    def __init__(
        self,
        workflow: Workflow,
        context: StepContext,
        record: RunRecord,
        runs: Runs,
        may_be_early: bool,
    ) -> None:
        self._workflow, self._context, self._record, self._runs = workflow, context, record, runs
        self._may_be_early = may_be_early
        self._passed_over: set[str] = set()
        self._problems: dict[str, RanklineError] = {}
        self._blocked: set[str] = set()
        self._outputs: dict[str, Mapping[str, Any]] = {}

    def finish(self) -> None:
        sorter = self._workflow.sorter()
        sorter.prepare()
        ended: queue.Queue[StepRecord] = queue.Queue()
        under_way = 0
        while sorter.is_active():
            ready = sorter.get_ready()
            under_way += len(ready)
            for name in ready:
                if under_way == 1:  # In the main thread, Ctrl-C reaches the step itself.
                    ended.put(self._step(name))
                else:
                    threading.Thread(
                        target=lambda name: ended.put(self._step(name)), args=(name,), daemon=True
                    ).start()
            step = ended.get()
            self._note(step)
            sorter.done(step.name)
            under_way -= 1
        if self._problems:
            raise min(self._problems.values(), key=lambda problem: isinstance(problem, Refused))

    def _step(self, name: str) -> StepRecord:
        if obstacle := self._obstacle(name):
            self._blocked.add(name)
            return StepRecord(name, "skipped", summary=f"not run: {obstacle} did not pass")
        started = time.perf_counter()
        try:
            outcome = self._outcome(name)
        except Exception as error:
            outcome = explained(error)
        seconds = round(time.perf_counter() - started, 2)
        if isinstance(outcome, StepResult):
            self._outputs[name] = outputs = dict(outcome.outputs)
            step = StepRecord(name, "done", seconds, outcome.rows, outcome.summary, outputs)
            return replace(step, state="skipped") if outcome.skipped else step
        if self._may_be_early and isinstance(outcome, TooEarly):
            self._passed_over.add(name)
            return StepRecord(name, "skipped", seconds, summary="passed over: too early to train")
        self._problems[name] = outcome
        return _stopped(name, outcome, seconds)

    def _obstacle(self, name: str) -> str | None:
        step = self._workflow.steps[name]
        for need in () if step.when == "always" else step.needs:
            problem = self._problems.get(need)
            excused = step.when == "answered" and isinstance(problem, Refused)
            if need in self._blocked | self._passed_over or (problem and not excused):
                return need
        return None

    def _outcome(self, name: str) -> StepResult | RanklineError:
        step, date = self._workflow.steps[name], self._context.date
        outputs: dict[str, Any] = {}
        for need in self._workflow.upstream(name):
            outputs |= self._outputs.get(need, {})
        names = {"params": self._workflow.params, "outputs": outputs, "date": self._record.date}
        if not evaluate(str(step.condition), names):
            return StepResult("its condition is false", skipped=True)
        with progress_bar(name) as progress:
            options = fill(step.options, names)
            context = StepContext(self._context.project, date, options, outputs, progress)
            return attempt(name, step, context)

    def _note(self, step: StepRecord) -> None:
        self._record.steps.append(step)
        self._record.date = self._record.date or step.outputs.get("last_day")
        self._runs.save(self._record)
        if step.name not in self._blocked:
            # The command ends with the whole message of a step that did not pass.
            summary = "" if step.name in self._problems else step.summary
            console.print(f"{step.name:<9} {step.state:<8}{step.seconds:6.1f}s  {summary}".rstrip())


def _notify(url: str, project: Project, record: RunRecord) -> None:
    import httpx

    # Chat tools show `text`.
    text = f"Rankline {project.name}: {record.workflow} {record.state}. {record.error}"
    body = {"text": text, "project": project.name, **asdict(record)}
    try:
        httpx.post(url, json=body, timeout=10).raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # Such an address is a secret, and the error's own text repeats it.
        errors.print(f"Could not post to the webhook ({type(error).__name__}). Check its address.")
