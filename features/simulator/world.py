"""The simulated users and shops, and the hidden traits that make them click and order.

Shapes: U users, I items, K cuisines, D days, F hidden factors, M meals.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Doubles, Floats, Ints

CUISINES = (
    *("bakery", "burgers", "chinese", "coffee", "indian", "italian"),
    *("korean", "mexican", "pizza", "salads", "sushi", "thai"),
)
CITIES = ("arden", "belmar", "corvo", "dunmore", "elgin", "farrow")
PAGES = ("home", "nearby", "offers", "search")
TAGS = ("family", "fast", "halal", "late", "spicy", "vegan")
MEALS = 4
_FACTORS = 4
_OPENED_LATER = 0.02
"""The share of the catalogue that opens each day."""
_REPRICED = 0.01
"""The share of shops that change their price each day."""


@dataclass(frozen=True)
class Users:
    city: Ints
    age: Ints
    activity: Doubles
    """[U] the cumulative share of sessions."""
    eagerness: Floats
    thrift: Floats
    taste_UK: Floats
    factors_UF: Floats


@dataclass(frozen=True)
class Items:
    """In order of opening."""

    cuisine: Ints
    tags: Ints
    """[I] one bit for each of `TAGS`."""
    opens: Ints
    """[I] the first day on which a shop is shown."""
    price_DI: Doubles
    appeal: Floats
    """[I] what makes people click."""
    quality: Floats
    """[I] what makes them order."""
    exposure: Doubles
    """[I] how often the app's present ranker shows a shop."""
    factors_IF: Floats


@dataclass(frozen=True)
class World:
    users: Users
    items: Items
    appetite_MK: Floats
    """How well each cuisine suits each meal."""


def create_world(random: np.random.Generator, users: int, items: int, days: int) -> World:
    return World(
        _users(random, users),
        _items(random, items, days),
        _normal(random, 0.35, MEALS, len(CUISINES)),
    )


def _users(random: np.random.Generator, count: int) -> Users:
    city = random.integers(len(CITIES), size=count)
    age = random.integers(18, 70, size=count)
    years = ((age - 44) / 15).astype(np.float32)
    activity = np.cumsum(random.lognormal(0, 1.1, count))
    # A part of taste shows in the profile; the rest only in what a user does.
    taste_UK = (
        _normal(random, 0.3, len(CITIES), len(CUISINES))[city]
        + years[:, None] * _normal(random, 0.2, len(CUISINES))
        + _normal(random, 0.6, count, len(CUISINES))
    )
    return Users(
        city=city,
        age=age,
        activity=activity / activity[-1],
        eagerness=_normal(random, 0.5, count),
        thrift=0.6 - 0.2 * years + _normal(random, 0.25, count),
        taste_UK=taste_UK,
        factors_UF=_normal(random, 0.4, count, _FACTORS),
    )


def _items(random: np.random.Generator, count: int, days: int) -> Items:
    daily = max(1, round(count * min(_OPENED_LATER, 0.5 / days)))
    later = min(daily * (days - 1), count // 2)
    opens = np.concatenate([np.zeros(count - later, np.int64), 1 + np.arange(later) // daily])
    changes_DI = np.where(
        random.random((days, count)) < _REPRICED, random.normal(0, 0.15, (days, count)), 0
    )
    cuisine = random.integers(len(CUISINES), size=count)
    appeal = _normal(random, 0.25, len(CUISINES))[cuisine] + _normal(random, 0.55, count)
    return Items(
        cuisine=cuisine,
        tags=(random.random((count, len(TAGS))) < 0.25) @ (1 << np.arange(len(TAGS))),
        opens=opens,
        price_DI=np.round(random.lognormal(3, 0.45, count) * np.exp(changes_DI.cumsum(0)), 1),
        appeal=appeal,
        quality=0.4 * appeal + _normal(random, 0.5, count),
        exposure=np.exp(0.5 * appeal + random.normal(0, 0.9, count)),
        factors_IF=_normal(random, 0.4, count, _FACTORS),
    )


def _normal(random: np.random.Generator, scale: float, *shape: int) -> Floats:
    return np.float32(scale) * random.standard_normal(shape, np.float32)
