"""Finds what a user meant by a misspelt name or key."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel


def closest(word: str, choices: Iterable[str], plain: Callable[[str], str] = str) -> str | None:
    """The choice spelt most like `word`, if any is near. Both are compared in `plain` form."""
    spelt = {plain(choice): choice for choice in choices}
    return next((spelt[near] for near in get_close_matches(plain(word), spelt, n=1)), None)


def nearest(word: str, choices: Sequence[str], otherwise: str = "") -> str:
    """A sentence that offers the closest choice, or all of them."""
    if meant := closest(word, choices):
        return f'Did you mean "{meant}"?'
    return otherwise or f"Choose from: {', '.join(choices)}."


def keys_at(settings: type[BaseModel], path: Iterable[str | int]) -> list[str]:
    """The keys of the section that lies at `path` inside `settings`."""
    for part in path:
        settings = next(_sections(_fields(settings).get(str(part))), settings)
    return list(_fields(settings))


def _fields(settings: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in settings.model_fields.items()}


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections(argument)
