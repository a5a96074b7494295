"""The expressions of a workflow file, in Jinja's syntax and sandbox."""

import re
from collections.abc import Mapping
from typing import Any

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from ..features.errors import UsageError

_JINJA = SandboxedEnvironment(undefined=StrictUndefined)
_EXPRESSION = re.compile(r"\{\{((?:(?!\}\}).)*)\}\}")


def evaluate(expression: str, names: Mapping[str, Any]) -> Any:
    """The value of one expression, with or without braces."""
    braced = _EXPRESSION.fullmatch(expression)
    source = braced[1] if braced else expression
    try:
        value = _JINJA.compile_expression(source, undefined_to_none=False)(names)
        bool(value)  # An undefined name raises only once it is used.
    except (TemplateError, TypeError) as error:
        raise UsageError(
            f'Cannot work out "{expression}": {error}. '
            f"The names at hand are {', '.join(names)}; parameters are declared under params."
        ) from None
    return value


def fill(value: Any, names: Mapping[str, Any]) -> Any:
    """Replaces each `{{ ... }}`. One that is the whole text keeps its type."""
    if isinstance(value, dict):
        return {key: fill(child, names) for key, child in value.items()}
    if isinstance(value, list):
        return [fill(child, names) for child in value]
    if not isinstance(value, str):
        return value
    if _EXPRESSION.fullmatch(value):
        return evaluate(value, names)
    return _EXPRESSION.sub(lambda match: str(evaluate(match[1], names)), value)
