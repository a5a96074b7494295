import contextlib
import datetime as dt
import http.server
import json
import os
import threading
from unittest import mock

import pytest

from rankline.features.errors import RanklineError, Refused, UsageError
from rankline.workflows import attempts
from rankline.workflows.project import load_project
from rankline.workflows.runner import plan, run_workflow
from rankline.workflows.runs import Runs
from rankline.workflows.workflow import Step

from .test_project import SMALLEST

STEPS = """
import os, time
from rankline.features.errors import Refused

def _log(context, text):
    with open(context.project.directory / "calls", "a") as file:
        file.write(text + "\\n")
    return (context.project.directory / "calls").read_text().split()

def note(context):
    _log(context, str(context.options["text"]))
    return {context.options.get("key", "noted"): context.options["text"]}

def refuse(context):
    raise Refused("no")

def crash(context):
    return 1 / 0

def third_time(context):
    if len(_log(context, "try")) < 3:
        raise OSError("not yet")

def meet(context):
    _log(context, "here")
    for _ in range(1000):
        if (context.project.directory / "calls").read_text().count("here") == 2:
            return
        time.sleep(0.01)
    raise TimeoutError

def hang(context):
    _log(context, str(os.getpid()))
    time.sleep(600)
"""


class Bench:
    def __init__(self, directory):
        self.directory = directory
        (directory / "rankline.yaml").write_text(SMALLEST)
        (directory / "s.py").write_text(STEPS)
        self.project = load_project(directory / "rankline.yaml")

    def run(self, workflow, **arguments):
        (self.directory / "own.yaml").write_text(workflow)
        without_ray = lambda project: contextlib.nullcontext()  # noqa: E731
        return run_workflow(self.project, "own.yaml", session=without_ray, **arguments)

    @property
    def calls(self):
        return (self.directory / "calls").read_text().split()

    @property
    def states(self):
        return {step.name: step.state for step in Runs(self.project.folder).latest().steps}


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


CHAIN = """
params: {word: one, third: true}
steps:
  b: {uses: "s.py:note", needs: a, with: {text: "{{ outputs.first }}+{{ date }}"}}
  a: {uses: "s.py:note", with: {text: "{{ params.word }}", key: first}}
  c: {uses: "s.py:note", needs: [b], if: params.third, with: {text: last}}
"""


def test_steps_run_in_the_order_of_their_needs_with_parameters_and_outputs(bench):
    bench.run(CHAIN, date=dt.date(2026, 3, 14), params={"word": "two", "third": False})
    assert bench.calls == ["two", "two+2026-03-14"]
    assert bench.states == {"a": "done", "b": "done", "c": "skipped"}


def test_a_step_is_skipped_until_its_inputs_change(bench):
    bench.run(CHAIN, until="b")
    bench.run(CHAIN)
    assert bench.states == {"a": "skipped", "b": "skipped", "c": "done"}
    bench.run(CHAIN, params={"word": "two"})
    assert bench.calls == ["one", "one+None", "last", "two", "two+None", "last"]


def test_a_parameter_is_never_read_as_an_expression(bench):
    bench.run(CHAIN, params={"word": "{{7*7}}"}, until="b")
    assert bench.calls == ["{{7*7}}", "{{7*7}}+None"]


AFTER = """
steps:
  gate: {uses: "s.py:%s"}
  publish: {uses: "s.py:note", needs: gate, when: answered, with: {text: publish}}
  deploy: {uses: "s.py:note", needs: [gate, publish], with: {text: deploy}}
  report: {uses: "s.py:note", needs: deploy, when: always, with: {text: report}}
"""


def test_a_refusal_stops_only_the_steps_that_need_a_pass(bench):
    with pytest.raises(Refused):
        bench.run(AFTER % "refuse")
    assert bench.calls == ["publish", "report"]
    assert bench.states["gate"] == "refused"


def test_a_failure_names_the_line_and_leaves_only_the_steps_that_always_run(bench):
    with pytest.raises(RanklineError, match=r"s.py, line \d+: ZeroDivisionError") as failure:
        bench.run(AFTER % "crash")
    assert failure.value.exit_status == 1
    assert bench.calls == ["report"]


def test_retries_are_counted(bench):
    flaky = 'steps: {a: {uses: "s.py:third_time", retries: %d, retry_delay: 1ms}}'
    with pytest.raises(RanklineError, match="not yet"):
        bench.run(flaky % 1)
    (bench.directory / "calls").unlink()
    assert bench.run(flaky % 5).state == "done"
    assert len(bench.calls) == 3


def test_independent_steps_run_side_by_side(bench):
    record = bench.run('steps: {a: {uses: "s.py:meet"}, b: {uses: "s.py:meet", cache: false}}')
    assert [step.state for step in record.steps] == ["done", "done"]


def test_a_step_past_its_time_limit_is_ended(bench):
    with pytest.raises(RanklineError, match="took over 1s"):
        bench.run('steps: {a: {uses: "s.py:hang", timeout: 1s}}')
    with pytest.raises(ProcessLookupError):
        os.kill(int(bench.calls[0]), 0)


def test_the_webhook_hears_of_failures_only(bench):
    heard = []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hook = f"webhook: http://127.0.0.1:{server.server_port}/\n"
        bench.run(hook + CHAIN)
        with pytest.raises(Refused):
            bench.run(hook + AFTER % "refuse")
        server.shutdown()
    assert [(body["state"], body["error"]) for body in heard] == [("refused", "no")]


@pytest.mark.parametrize(
    ("workflow", "arguments", "expected"),
    [
        ("steps: {a: {uses: injest}}", {}, '"ingest"'),
        ("steps: {a: {uses: ingest, need: [b]}}", {}, '"needs"'),
        ("steps: {a: {uses: ingest, needs: [aa]}}", {}, "no step"),
        ("steps: {a: {uses: ingest, needs: b}, b: {uses: ingest, needs: a}}", {}, "each other"),
        ('steps: {a: {uses: "s.py:absent"}}', {}, "def absent"),
        ('steps: {a: {uses: "t.py:note"}}', {}, "no file"),
        ("extends: dayly", {}, '"daily"'),
        (CHAIN, {"until": "z"}, "--until"),
        (CHAIN, {"params": {"wrod": 1}}, '"word"'),
    ],
)
def test_a_mistake_in_a_workflow_is_refused_before_anything_runs(
    bench, workflow, arguments, expected
):
    with pytest.raises(UsageError, match=expected):
        bench.run(workflow, **arguments)
    assert Runs(bench.project.folder).all() == []


def test_the_built_in_workflows_are_plain_workflow_files(bench):
    names = ["ingest", "validate", "samples", "train", "evaluate", "gate", "publish", "deploy"]
    assert plan(bench.project, "daily").order() == [*names, "report"]
    assert plan(bench.project, "full-retrain").params == {"from_scratch": True}
    assert plan(bench.project, "backfill").each_day
    assert plan(bench.project, "score").order()[-1] == "predict"


def test_a_step_that_no_logs_feed_runs_again_the_next_night(bench):
    fetch = 'steps: {a: {uses: "s.py:note", with: {text: fetch}}}'
    bench.run(fetch)

    class Tomorrow(dt.datetime):
        @classmethod
        def now(cls, zone=None):
            return super().now(zone) + dt.timedelta(1)

    with mock.patch("rankline.workflows.actions.dt", datetime=Tomorrow):
        bench.run(fetch)
    assert bench.calls == ["fetch", "fetch"]


def test_logs_that_a_python_step_is_to_fetch_are_not_looked_for_ahead(bench):
    with pytest.raises(Refused):
        bench.run('steps: {fetch: {uses: "s.py:refuse"}, ingest: {uses: ingest, needs: fetch}}')


def test_a_time_limit_does_not_make_a_local_ray_look_like_a_cluster(bench, monkeypatch):
    seen = []
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(attempts, "_caught", lambda *_: seen.append(os.environ.get("RAY_ADDRESS")))
    for name in ("ray_session", "signal", "_end_with"):
        monkeypatch.setattr(attempts, name, mock.MagicMock())
    attempts._in_own_process(mock.Mock(), "127.0.0.1:6379", Step(uses="deploy"), None)
    attempts.ray_session.assert_called_once_with(address="127.0.0.1:6379")
    assert seen == [None]
