"""The names and order of the columns in a sample: all that a model knows about features."""

from dataclasses import dataclass
from typing import Literal

Origin = Literal["user", "item", "context", "cross", "item_stats"]


@dataclass(frozen=True)
class Feature:
    """One named input. `width` is above 1 only for a precomputed vector."""

    name: str
    origin: Origin
    width: int = 1


@dataclass(frozen=True)
class Side:
    """The features of the user or of a candidate, in the order of their `Fields`."""

    categorical: tuple[Feature, ...] = ()
    numeric: tuple[Feature, ...] = ()
    tags: tuple[Feature, ...] = ()
    vectors: tuple[Feature, ...] = ()


@dataclass(frozen=True)
class Task:
    """One model output: a probability, or an amount if `numeric`."""

    name: str
    numeric: bool = False
    weight: float = 1.0
    factor: int | None = None
    """The position of a task whose probability multiplies this one's."""


@dataclass(frozen=True)
class Layout:
    """`history` lists what a token carries: the item's id, then its categorical columns.

    A history feature and a candidate feature of one name draw on the same values.
    """

    user: Side
    history: tuple[Feature, ...]
    candidate: Side
    tasks: tuple[Task, ...]
