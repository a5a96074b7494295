"""Reads `rankline compare`'s models and search space into `--set` overrides."""

import itertools
import math
import random
import re
from collections.abc import Sequence

from ..features.errors import UsageError

_MOST_TRIALS = 1000
_SECTIONS = ("model.", "train.", "features.", "precision=")
_RANGE = re.compile(r"([-+\d.e]*\d)\.\.([-+\d.e]+)")


def parse_entry(entry: str) -> tuple[str, list[str]]:
    """`mtgr:size=tiny,train.epochs=2` is a name with overrides. Bare keys are the model's."""
    name, _, rest = entry.partition(":")
    own = [each if each.startswith(_SECTIONS) else f"model.{each}" for each in _listed(rest)]
    return name, own


def search_points(grid: Sequence[str], trials: int | None, seed: int = 0) -> list[tuple[str, ...]]:
    """Every combination of `key=a,b,c`, or `trials` random ones, where `key=low..high` may be."""
    axes = dict(map(_axis, grid))
    ranges = {key: found for key, values in axes.items() if (found := _range(key, values))}
    size = math.inf if ranges else math.prod(map(len, axes.values()))
    if trials and not axes:
        raise UsageError("--trials draws from --grid. Add one, such as --grid train.epochs=1,2.")
    if ranges and not trials:
        raise UsageError(f"--grid {next(iter(ranges))} is a range. Say how many --trials to draw.")
    if (count := min(size, trials or size)) > _MOST_TRIALS:
        raise UsageError(
            f"That is {count:,} trials, and the limit is {_MOST_TRIALS:,}. Use --trials."
        )
    if count == size:
        points = list(itertools.product(*axes.values()))
    else:
        draw, drawn = random.Random(seed), dict[tuple[str, ...], None]()
        # A narrow range of whole numbers may hold fewer points than were asked for.
        for _ in range(100 * int(count)):
            if len(drawn) < count:
                point = (
                    _drawn(draw, *ranges[k]) if k in ranges else draw.choice(axes[k]) for k in axes
                )
                drawn[tuple(point)] = None
        points = list(drawn)
    return [
        tuple(f"{key}={value}" for key, value in zip(axes, point, strict=True)) for point in points
    ]


def _axis(text: str) -> tuple[str, list[str]]:
    key, _, rest = text.partition("=")
    if not (values := list(dict.fromkeys(_listed(rest)))) or not f"{key}=".startswith(_SECTIONS):
        raise UsageError(
            f"--grid {text}: write it as key=a,b,c or key=low..high, "
            "with a key under model, train or features."
        )
    return key, values


def _listed(text: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "[{") - (character in "]}")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def _range(key: str, values: list[str]) -> tuple[float, float] | None:
    if len(values) > 1 or not (match := _RANGE.fullmatch(values[0])):
        return None
    try:
        low, high = (int(end) if end.isdigit() else float(end) for end in match.groups())
    except ValueError:
        raise UsageError(f"--grid {key}: {values[0]} is not a range like 0.001..0.01.") from None
    return min(low, high), max(low, high)


def _drawn(draw: random.Random, low: float, high: float) -> str:
    """Even in the logarithm where the range spans a factor of ten."""
    whole = isinstance(low, int) and isinstance(high, int)
    if low > 0 and high >= 10 * low:
        value = math.exp(draw.uniform(math.log(low), math.log(high)))
    else:
        value = draw.randint(int(low), int(high)) if whole else draw.uniform(low, high)
    return str(round(value)) if whole else f"{value:.3g}"
