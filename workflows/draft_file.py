"""Writes a draft as YAML with comments."""

import math
import re
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import yaml

if TYPE_CHECKING:
    from ..pipeline.preflight.draft import Draft, Key

_WIDTH = 100
_NOTE_COLUMN = 36
_OPENING = (
    "# Drafted by `rankline init` from a sample of the files. Read the lines marked as guessed,",
    "# then run `rankline check` and `rankline run`.",
)


def as_yaml(draft: "Draft") -> str:
    lines = list(_OPENING)
    for name, value in draft.content.items():
        lines += [""] * isinstance(value, dict) + list(_entry(draft, (name,), value))
    if draft.unused:
        lines += ["", *(_comment(f"Not used: {path}") for path in draft.unused)]
    return "\n".join(lines) + "\n"


def _entry(draft: "Draft", key: "Key", value: Any) -> Iterator[str]:
    indent = "  " * (len(key) - 1)
    start = f"{indent}{_flow(key[-1])}:"
    short = len(key) > 1 and key[0] != "sources" and len(start + _flow(value)) < _WIDTH
    if isinstance(value, dict) and value and not short:
        yield _noted(start, draft.notes.get(key))
        for name, child in value.items():
            yield from _entry(draft, (*key, name), child)
        for advice, settings in draft.offers.get(key, ()):
            offered = [
                line for name in settings for line in _entry(draft, (*key, name), settings[name])
            ]
            wrapped = [line for text in advice for line in textwrap.wrap(text, _WIDTH - 6)]
            yield from (f"{indent}  {_comment(line)}" for line in wrapped)
            yield from (f"{indent}  {_comment(line[len(indent) + 2 :])}" for line in offered)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        yield _noted(start, draft.notes.get(key))
        yield from (f"{indent}  - {_flow(each)}" for each in value)
    else:
        words = [f"{_flow(each)}," for each in value] if isinstance(value, list) and value else []
        if words:
            words[0] = f"[{words[0]}"
            words[-1] = f"{words[-1][:-1]}]"
        lines = [start]
        for word in words or [_flow(value)]:
            if len(lines[-1]) + len(word) >= _WIDTH and lines[-1] != start:
                lines.append(f"{indent} ")
            lines[-1] += f" {word}"
        yield from [*lines[:-1], _noted(lines[-1], draft.notes.get(key))]


def _flow(value: Any) -> str:
    """One line of YAML, with quotes wherever text needs them."""
    text = yaml.dump(
        [value],
        Dumper=_Dumper,
        default_flow_style=True,
        width=math.inf,
        sort_keys=False,
        allow_unicode=True,
    )
    return text.strip()[1:-1]


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        # The project file reads 1e-5 as a number, though PyYAML would not.
        plain = data.isprintable() and not re.fullmatch(r"[-+.0-9][-+.0-9_eE]*", data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if plain else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def _noted(line: str, note: str | None) -> str:
    return f"{line:<{_NOTE_COLUMN - 2}}  # {note}" if note else line


def _comment(text: str) -> str:
    """A line break in a column's or a file's name must not end the comment."""
    return "# " + "".join(each if each.isprintable() else " " for each in text)
