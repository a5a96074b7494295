"""Writes a simulation as the files that a real app would leave, with a project file for them."""

import datetime as dt
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from ..arrays import Ints
from ..errors import UsageError
from ..progress import Progress, silent
from ..section import DAY_MS
from .day import CLICK_WINDOW, ORDER_WINDOW, Day, simulate_day
from .world import CITIES, CUISINES, PAGES, TAGS, Items, Users, create_world

FileFormat = Literal["csv", "jsonl", "parquet"]

_WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "jsonl": pl.DataFrame.write_ndjson,
    "parquet": pl.DataFrame.write_parquet,
}
_WEEKDAY_TRAFFIC = (0.9, 0.9, 0.95, 1.0, 1.15, 1.25, 1.1)
_FEWEST_ITEMS = 20


@dataclass(frozen=True)
class Simulation:
    directory: Path
    days: tuple[dt.date, ...]

    @property
    def project_file(self) -> Path:
        return self.directory / "rankline.yaml"

    def truth(self) -> pl.LazyFrame:
        """Each impression's `request`, `user`, `item`, `ts`, `p_click`, `p_order` and outcomes."""
        return pl.scan_parquet(self.directory / "truth")


def simulate(
    directory: Path,
    *,
    impressions: int = 60_000,
    days: int = 7,
    seed: int = 0,
    file_format: FileFormat = "parquet",
    start: dt.date = dt.date(2025, 3, 1),
    users: int | None = None,
    items: int | None = None,
    progress: Progress = silent,
) -> Simulation:
    """Writes exactly `impressions` impressions over `days` UTC days, holding one day at a time.

    The files are `logs/impressions/DAY.EXT`, `logs/events/DAY.EXT`, `users.EXT`, `items.EXT`,
    `truth/DAY.parquet` and `rankline.yaml`. The logs stop at the last day's midnight.
    """
    users = users or max(20, impressions // 60)
    items = items or max(50, round(impressions**0.55))
    dates = tuple(start + dt.timedelta(day) for day in range(days))
    if days < 1 or impressions < 2 * days or items < _FEWEST_ITEMS:
        raise UsageError(
            f"Cannot simulate {impressions} impressions of {items} items over {days} days. "
            f"Ask for at least 1 day, 2 impressions a day and {_FEWEST_ITEMS} items."
        )
    if dates[-1] >= dt.datetime.now(dt.UTC).date():
        raise UsageError(f"The last simulated day, {dates[-1]}, is not over. Start earlier.")

    def write(frame: pl.DataFrame, name: str, kind: FileFormat = file_format) -> None:
        path = directory / f"{name}.{kind}"
        path.parent.mkdir(parents=True, exist_ok=True)
        _WRITERS[kind](frame, path)  # type: ignore[operator]

    world = create_world(np.random.default_rng([seed, 0]), users, items, days)
    origin = (start - dt.date(1970, 1, 1)).days * DAY_MS
    user_ids, item_ids = _ids("u", users), _ids("s", items)
    write(_user_table(world.users, user_ids), "users")
    write(_item_table(world.items, item_ids, origin), "items")

    traffic = np.cumsum([0, *(_WEEKDAY_TRAFFIC[date.weekday()] for date in dates)])
    before = np.round(traffic / traffic[-1] * impressions).astype(np.int64)
    pending: list[pl.DataFrame] = []
    for index, date in enumerate(dates):
        random = np.random.default_rng([seed, 1 + index])
        day = simulate_day(world, index, int(before[index + 1] - before[index]), random)
        midnight = origin + index * DAY_MS
        keys = pl.DataFrame(
            {
                "request_id": before[index] + day.request,
                "user_id": user_ids.gather(day.user),
                "item_id": item_ids.gather(day.item),
            }
        )
        write(_impressions(keys, day, midnight), f"logs/impressions/{date}")
        write(_truth(keys, day, midnight), f"truth/{date}", "parquet")
        events = pl.concat([*pending, _events(keys, day, midnight)]).sort("ts", maintain_order=True)
        today = pl.col("ts") < midnight + DAY_MS
        write(events.filter(today), f"logs/events/{date}")
        pending = [events.filter(~today)]
        progress(index + 1, days)

    simulation = Simulation(directory, dates)
    template = resources.files(__package__).joinpath("project.yaml").read_text()
    simulation.project_file.write_text(
        template.replace("$format", file_format)
        .replace("$click_window", CLICK_WINDOW)
        .replace("$order_window", ORDER_WINDOW)
    )
    return simulation


def _ids(prefix: str, count: int) -> pl.Series:
    return prefix + pl.int_range(count, eager=True).cast(pl.String)


def _named(names: tuple[str, ...], codes: Ints) -> pl.Series:
    return pl.Series(names).gather(codes)


def _user_table(users: Users, ids: pl.Series) -> pl.DataFrame:
    return pl.DataFrame({"user_id": ids, "city": _named(CITIES, users.city), "age": users.age})


def _item_table(items: Items, ids: pl.Series, origin: int) -> pl.DataFrame:
    """A row for each opening and change of price, exported a second before the day it applies."""
    days = np.arange(len(items.price_DI))[:, None]
    repriced = np.diff(items.price_DI, axis=0, prepend=0) != 0
    day, item = np.nonzero((days == items.opens) | (repriced & (days > items.opens)))
    tag_sets = tuple(
        "|".join(tag for bit, tag in enumerate(TAGS) if bits >> bit & 1)
        for bits in range(1 << len(TAGS))
    )
    return pl.DataFrame(
        {
            "item_id": ids.gather(item),
            "category": _named(CUISINES, items.cuisine[item]),
            "price": items.price_DI[day, item],
            "tags": _named(tag_sets, items.tags[item]),
            "updated_at": origin + day * DAY_MS - 1000,
        }
    )


def _impressions(keys: pl.DataFrame, day: Day, midnight: int) -> pl.DataFrame:
    return keys.with_columns(
        ts=midnight + day.time,
        page=_named(PAGES, day.page),
        position=day.position,
        distance=day.distance,
    )


def _events(keys: pl.DataFrame, day: Day, midnight: int) -> pl.DataFrame:
    actions = (("click", day.clicked, day.click_time), ("order", day.ordered, day.order_time))
    return pl.concat(
        keys.with_columns(ts=midnight + time, type=pl.lit(name)).filter(happened)
        for name, happened, time in actions
    )


def _truth(keys: pl.DataFrame, day: Day, midnight: int) -> pl.DataFrame:
    return keys.select(
        request=pl.col("request_id").cast(pl.String), user="user_id", item="item_id"
    ).with_columns(
        ts=midnight + day.time,
        p_click=day.p_click.astype(np.float32),
        p_order=day.p_order.astype(np.float32),
        click=day.clicked,
        order=day.ordered,
    )
