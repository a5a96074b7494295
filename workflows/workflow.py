"""The workflow file: a graph of steps."""

import graphlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ..features.errors import UsageError
from ..features.hints import nearest
from ..features.section import Duration, Section
from .yaml_file import YamlFile

BUILT_IN = Path(__file__).parent / "builtin"

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class Step(Section):
    uses: Annotated[Names, Field(min_length=1)]
    """A built-in action or `file.py:function`; a list runs them one after another."""
    needs: Names = ()
    options: dict[str, Any] = Field({}, alias="with")
    """Given to the action. `{{ ... }}` may use `params`, `outputs` and `date`."""
    condition: str | bool = Field(True, alias="if")
    """An expression over the same names. Where it is false, the step is skipped."""
    when: Literal["passed", "answered", "always"] = "passed"
    """What its needs must have done: all passed, all passed or refused, or anything."""
    retries: Annotated[int, Field(ge=0, le=100)] = 0
    retry_delay: Duration = "10s"
    timeout: Duration | None = None
    """The limit for one attempt."""
    cache: bool = True
    """Skip a Python step whose file, options, inputs and project are as in a finished run."""


class Workflow(Section):
    extends: str | None = None
    """A built-in workflow whose parameters and steps this one adds to or overrides."""
    params: dict[str, Any] = {}
    """Names and defaults for `--param`."""
    each_day: bool = False
    """Run once for each day from `--from` to `--to`."""
    webhook: Annotated[str, Field(pattern=r"^https?://")] | None = None
    """Where to post a run that fails or is refused, in place of the project's."""
    steps: Annotated[dict[str, Step], Field(min_length=1)]

    @model_validator(mode="after")
    def _is_a_graph(self) -> Self:
        for name, step in self.steps.items():
            for need in step.needs:
                if need not in self.steps:
                    choices = nearest(need, list(self.steps))
                    raise ValueError(f'step "{name}" needs "{need}", which is no step. {choices}')
        try:
            self.sorter().prepare()
        except graphlib.CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise ValueError(f"steps wait for each other: {cycle}. Remove one need.") from None
        return self

    def sorter(self) -> "graphlib.TopologicalSorter[str]":
        return graphlib.TopologicalSorter({name: step.needs for name, step in self.steps.items()})

    def order(self) -> list[str]:
        return list(self.sorter().static_order())

    def upstream(self, name: str) -> list[str]:
        """The steps that `name` needs, directly or not, in running order."""
        needed = set(self.steps[name].needs)
        for other in reversed(self.order()):
            if other in needed:
                needed.update(self.steps[other].needs)
        return [other for other in self.order() if other in needed]

    def until(self, last: str | None) -> "Workflow":
        """Only `last` and what it needs."""
        if last is None:
            return self
        if last not in self.steps:
            raise UsageError(f'--until: there is no step "{last}". {nearest(last, [*self.steps])}')
        steps = {name: self.steps[name] for name in [*self.upstream(last), last]}
        return self.model_copy(update={"steps": steps})

    def given(self, params: Mapping[str, Any]) -> "Workflow":
        """With these parameters in place of the defaults."""
        for name in params.keys() - self.params.keys():
            hint = nearest(name, [*self.params]) if self.params else "Declare it under params."
            raise UsageError(f'--param: the workflow has no parameter "{name}". {hint}')
        return self.model_copy(update={"params": {**self.params, **params}})


def load_workflow(name: str, directory: Path) -> Workflow:
    """Finds a YAML file by path, or by name under `directory/workflows`, or else a built-in."""
    if name.endswith((".yaml", ".yml")):
        places = [Path(name), directory / name]
    else:
        places = [folder / f"{name}.yaml" for folder in (directory / "workflows", BUILT_IN)]
    path = next(filter(Path.is_file, places), None)
    if path is None:
        own = [path.stem for path in (directory / "workflows").glob("*.yaml")]
        raise UsageError(
            f'There is no workflow "{name}". {nearest(name, _built_in_names() + own)} '
            "Your own goes by its path, or by its name in workflows/ beside the project file."
        )
    file = YamlFile.read(path)
    return file.parse(Workflow, _extended(file))


def _built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def _extended(file: YamlFile) -> Any:
    base = file.content.get("extends")
    if base is None:
        return file.content
    if base not in _built_in_names():
        choices = nearest(str(base), _built_in_names())
        raise UsageError(f'{file.place(("extends",))}: "{base}" is not built in. {choices}')
    return _merged(_extended(YamlFile.read(BUILT_IN / f"{base}.yaml")), file.content)


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
