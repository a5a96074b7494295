"""Reads a YAML file into typed settings, and says on which line a mistake is."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from ..features.errors import UsageError
from ..features.hints import keys_at, nearest

Key = tuple[str | int, ...]
_Settings = TypeVar("_Settings", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Keeps `007`, `no`, `12:30` and dates as text, since ids and column names look like that."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


for _tag, _pattern in {
    "null": r"~|null|",
    "bool": r"true|True|false|False",
    "int": r"-?(0|[1-9][0-9_]*)",
    "float": r"-?(0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?|-?[0-9]+[eE]-[0-9]+",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None
    )


def parse_assignment(assignment: str, flag: str) -> tuple[str, Any]:
    """Splits `key=value`; the value is YAML."""
    key, equals, text = assignment.partition("=")
    if not equals or not key:
        raise UsageError(f"{flag} {assignment}: write it as key=value.")
    try:
        return key, yaml.load(text, _Loader)
    except yaml.YAMLError:
        return key, text


@dataclass(frozen=True)
class YamlFile:
    path: Path
    content: dict[str, Any]
    lines: Mapping[Key, int]
    overridden: tuple[Key, ...] = ()

    @staticmethod
    def read(path: Path, overrides: Sequence[str] = ()) -> "YamlFile":
        """`overrides` are `key.path=value`; a number in the path indexes a list."""
        try:
            text = path.read_bytes()
            lines = dict(_lines(path, yaml.compose(text, _Loader), ()))
            content = yaml.load(text, _Loader)
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            place = f"{path}, line {mark.line + 1}" if mark else path
            raise UsageError(
                f"{place}: not valid YAML: {getattr(error, 'problem', error)}.\n"
                "Indent with spaces, save as UTF-8, and quote values that hold : # * { or [."
            ) from None
        if not isinstance(content, dict):
            raise UsageError(f"{path}: expected keys and values, one `key: value` a line.")
        overridden = tuple(_override(content, assignment) for assignment in overrides)
        return YamlFile(path, content, lines, overridden)

    def parse(self, settings: type[_Settings], content: object = None, at: Key = ()) -> _Settings:
        """Validates the file, or `content` that stands in it under the key `at`."""
        try:
            return settings.model_validate(self.content if content is None else content)
        except ValidationError as error:
            # A misspelt key also makes the right one missing; the misspelling is the cause.
            faults = [fault for fault in error.errors() if fault["type"] == "extra_forbidden"]
            messages = (
                f"{self.place(at + fault['loc'])}: {_explain(settings, fault)}"
                for fault in faults or error.errors()
            )
            raise UsageError("\n".join(dict.fromkeys(messages))) from None

    def place(self, key: Key) -> str:
        """Where a key was written, and its dotted name."""
        key = tuple(part for part in key if "[" not in str(part))  # Pydantic's union tags.
        name = ".".join(map(str, key))
        if key and any(key[: len(other)] == other[: len(key)] for other in self.overridden):
            return f"--set {name}"
        while key and key not in self.lines:
            key = key[:-1]
        line = f", line {self.lines[key]}" if key else ""
        return f"{self.path}{line}: {name}" if name else str(self.path)


def _lines(path: Path, node: yaml.Node | None, key: Key) -> Iterator[tuple[Key, int]]:
    if len(key) > 32:
        raise UsageError(f"{path}: {key[0]} contains itself. Remove the alias.")
    if isinstance(node, yaml.SequenceNode):
        for index, child in enumerate(node.value):
            yield (*key, index), child.start_mark.line + 1
            yield from _lines(path, child, (*key, index))
    elif isinstance(node, yaml.MappingNode):
        seen: set[str] = set()
        for name, child in node.value:
            line, text = name.start_mark.line + 1, str(name.value)
            if text in seen:
                raise UsageError(f'{path}, line {line}: "{text}" is set twice. Keep one.')
            seen.add(text)
            yield (*key, text), line
            yield from _lines(path, child, (*key, text))


def _override(content: dict[str, Any], assignment: str) -> Key:
    name, value = parse_assignment(assignment, "--set")
    parts = name.split(".")
    key: list[Any] = []
    node: Any = content
    try:
        for part in parts:
            if key:
                child = node[key[-1]] if isinstance(node, list) else node.get(key[-1])
                node[key[-1]] = node = {} if child is None else child
            key.append(int(part) if isinstance(node, list) else part)
        node[key[-1]] = value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise UsageError(f"--set {name}: no such place. Set {parts[0]} as a whole.") from None
    return tuple(key)


def _explain(settings: type[BaseModel], fault: Mapping[str, Any]) -> str:
    if fault["type"] == "extra_forbidden":
        keys = keys_at(settings, fault["loc"][:-1])
        return f"unknown key. {nearest(str(fault['loc'][-1]), keys)}"
    if fault["type"] == "missing":
        return "this key is required. Add it."
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    expected = {"tuple_type": "a list such as [a, b]", "model_type": "keys and values"}
    if fault["type"] in expected:
        return f"expected {expected[fault['type']]}, not {fault['input']!r}."
    return f"{fault['msg']}, not {fault['input']!r}."
