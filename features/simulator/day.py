"""One day in the app: sessions of requests, what they show, and what people do about it."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Doubles, Flags, Ints, offsets_of, owners
from ..section import DAY_MS
from .world import CUISINES, MEALS, PAGES, World

CLICK_WINDOW = "30m"
ORDER_WINDOW = "2h"
_MINUTE, _HOUR = 60_000, 3_600_000
_MOST_ITEMS, _MOST_REQUESTS = 8, 6
_LONGEST_PAUSE = 5 * _MINUTE
_LAST_SESSION = DAY_MS - _MOST_REQUESTS * _LONGEST_PAUSE - 2 * _MINUTE
_HOURLY = np.array([3, 2, 1, 1, 1, 1, 2, 4, 5, 4, 6, 12, 14, 9, 5, 4, 6, 11, 15, 13, 9, 7, 5, 3])
_MEAL_STARTS = (6 * _HOUR, 11 * _HOUR, 16 * _HOUR, 22 * _HOUR)
_PAGE_SHARES = (0.5, 0.2, 0.15, 0.15)
_PAGE_EFFECTS = np.array([0.0, 0.1, -0.3, 0.5])


@dataclass(frozen=True)
class Day:
    """One entry per impression, in order of time. Times are milliseconds since the day began."""

    request: Ints
    user: Ints
    item: Ints
    time: Ints
    page: Ints
    position: Ints
    distance: Doubles
    p_click: Doubles
    p_order: Doubles
    """The probability of a click and then an order."""
    clicked: Flags
    ordered: Flags
    click_time: Ints
    order_time: Ints


@dataclass(frozen=True)
class _Requests:
    user: Ints
    time: Ints
    intent: Ints
    """The cuisine that the user is after in this session."""
    page: Ints
    size: Ints


def simulate_day(world: World, day: int, impressions: int, random: np.random.Generator) -> Day:
    users, items = world.users, world.items
    requests = _requests(world, impressions, random)
    offsets = offsets_of(requests.size)
    request = owners(offsets)
    position = np.arange(impressions) - offsets[request]
    item = _shown_items(world, day, len(requests.size), random)[request, position]
    # Items come into view one after another as the user scrolls.
    time = requests.time[request] + position * random.integers(300, 2500, len(offsets))[request]

    order = np.argsort(time, kind="stable")
    request, position, item, time = request[order], position[order], item[order], time[order]
    user, page, cuisine = requests.user[request], requests.page[request], items.cuisine[item]
    distance = np.round(0.2 + random.gamma(2.0, 1.1, impressions), 2)

    taste = users.taste_UK[user, cuisine]
    fit = np.einsum("nf,nf->n", users.factors_UF[user], items.factors_IF[item])
    cost = users.thrift[user] * (np.log(items.price_DI[day, item]) - 3)
    wanted = cuisine == requests.intent[request]
    meal = np.searchsorted(_MEAL_STARTS, time, side="right") % MEALS
    p_click = _sigmoid(
        -1.3
        + users.eagerness[user]
        + items.appeal[item]
        + taste
        + fit
        + 1.2 * wanted
        + world.appetite_MK[meal, cuisine]
        + _PAGE_EFFECTS[page]
        - cost
        - 0.7 * np.log1p(distance)
        - 0.03 * position
    )
    p_order_if_clicked = _sigmoid(
        -1.0 + items.quality[item] + 0.5 * taste + fit + 0.6 * wanted - cost - 0.15 * distance
    )
    clicked = random.random(impressions) < p_click
    # Delays are cut to fit the label windows, so that the probabilities are the labels' own.
    click_time = time + _delays(random, impressions, median=8_000, longest=25 * _MINUTE)
    order_time = click_time + _delays(random, impressions, median=4 * _MINUTE, longest=90 * _MINUTE)
    return Day(
        request=request,
        user=user,
        item=item,
        time=time,
        page=page,
        position=position,
        distance=distance,
        p_click=p_click,
        p_order=p_click * p_order_if_clicked,
        clicked=clicked,
        ordered=clicked & (random.random(impressions) < p_order_if_clicked),
        click_time=click_time,
        order_time=order_time,
    )


def _requests(world: World, impressions: int, random: np.random.Generator) -> _Requests:
    """Requests that show exactly `impressions` items between them."""
    sizes = random.integers(3, _MOST_ITEMS + 1, impressions // 3 + 1)
    sizes = _cut_to(sizes, impressions)
    lengths = np.minimum(random.geometric(0.4, len(sizes)), _MOST_REQUESTS)
    offsets = offsets_of(_cut_to(lengths, len(sizes)))
    sessions, session = len(offsets) - 1, owners(offsets)

    user = np.searchsorted(world.users.activity, random.random(sessions))
    hours = random.choice(24, sessions, p=_HOURLY / _HOURLY.sum()) + random.random(sessions)
    start = (hours / 24 * _LAST_SESSION).astype(np.int64)
    craving_SK = world.users.taste_UK[user] + random.gumbel(size=(sessions, len(CUISINES)))
    elapsed = np.cumsum(20_000 + _delays(random, len(sizes), 40_000, _LONGEST_PAUSE - 20_000))
    return _Requests(
        user=user[session],
        time=start[session] + elapsed - elapsed[offsets[session]],
        intent=craving_SK.argmax(axis=1)[session],
        page=random.choice(len(PAGES), len(sizes), p=_PAGE_SHARES),
        size=sizes,
    )


def _shown_items(world: World, day: int, requests: int, random: np.random.Generator) -> Ints:
    """[requests, positions] open shops, drawn by exposure, none twice in a request."""
    opens = world.items.opens[world.items.opens <= day]
    promotion = np.where((opens > 0) & (opens > day - 3), 2.0, 1.0)
    cumulative = np.cumsum(world.items.exposure[: len(opens)] * promotion)
    shown = np.empty((_MOST_ITEMS, requests), np.int64)
    for position in range(_MOST_ITEMS):
        rows = np.arange(requests)
        while len(rows):
            drawn = np.searchsorted(cumulative, random.random(len(rows)) * cumulative[-1])
            shown[position, rows] = drawn
            rows = rows[(shown[:position, rows] == drawn).any(axis=0)]
    return shown.T


def _cut_to(sizes: Ints, total: int) -> Ints:
    """The leading sizes that add up to `total`, the last one shortened."""
    ends = np.cumsum(sizes)
    ends = np.minimum(ends[: np.searchsorted(ends, total) + 1], total)
    return np.diff(ends, prepend=0)


def _delays(random: np.random.Generator, count: int, median: int, longest: int) -> Ints:
    return np.clip(random.lognormal(np.log(median), 1.2, count), 500, longest).astype(np.int64)


def _sigmoid(logits: Doubles) -> Doubles:
    probabilities: Doubles = 1 / (1 + np.exp(-logits))
    return probabilities
