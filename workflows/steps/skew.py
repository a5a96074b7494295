"""The `skew` step: how far logged requests' features were from those that the logs now give.

It measures the last day that has both, or `with: {day: ...}`, on at most `with: {requests: N}`.
With `max_share`, it refuses when more of any feature's values differ.
"""

import datetime as dt
import random
from collections import Counter
from typing import Any

import numpy as np
from pydantic import PositiveInt, ValidationError

from ...features.errors import Refused, UsageError
from ...features.section import Section
from ...models.bundle import load_bundle
from ...models.registry import Registry
from ...pipeline.tables import CleanTables
from ...serving.config import ServeConfig, Share
from ...serving.explain import explain
from ...serving.facts import Facts
from ...serving.ranker import Ranker
from ...serving.request_log import RequestLog, logged_query
from ..publishing import scratch_store
from ..step import StepContext, StepResult


class Options(Section):
    day: dt.date | None = None
    requests: PositiveInt = 2000
    max_share: Share = 1.0


def run(context: StepContext) -> StepResult:
    try:
        options = Options.model_validate(context.options)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"The skew step's with.{problem['loc'][0]}: {problem['msg']}.") from None
    folder = context.project.folder
    tables = CleanTables.open(folder, context.outputs.get("tables"), context.date)
    log, registry = RequestLog(folder), Registry(folder)
    day = options.day or max(set(log.days()) & set(tables.days("impressions")), default=None)
    kept = {record.version for record in registry.versions()}
    lines = _sample(log, day, kept, options.requests) if day else []
    if not lines:
        return StepResult("no logged request on a day with logs; see serve.log_share", skipped=True)

    compared: Counter[str] = Counter()
    differing: Counter[str] = Counter()
    gaps = []
    for version in sorted({line["version"] for line in lines}):
        own = [line for line in lines if line["version"] == version]
        model = load_bundle(registry.bundle(version), context.project.precision)
        with scratch_store(tables, model.spec, min(line["time"] for line in own)) as store:
            facts = Facts(store, store.current(), model.spec)
            ranker = Ranker(version, model, facts, ServeConfig())
            for place, scored in ranker.score(list(map(logged_query, own))):
                if isinstance(scored, Exception):
                    raise scored
                line, why = own[place], explain(facts, scored.built)
                served = [line["user_features"], *line["item_features"]]
                for online, offline in zip(served, [why.user, *why.items], strict=True):
                    compared.update(offline.keys())
                    differing.update(name for name in offline if online[name] != offline[name])
                gaps.append(np.abs(line["scores"][ranker.tasks[0]] - scored.predictions[:, 0]))
                context.progress(len(gaps), len(lines))

    shares = dict(sorted(((n, differing[n] / compared[n]) for n in compared), key=lambda p: -p[1]))
    gap, (worst, share) = np.concatenate(gaps), next(iter(shares.items()))
    summary = f"{len(lines):,} requests of {day}: scores differ by {gap.mean():.2g} on average"
    summary += f'; {share:.1%} of "{worst}" differs' if share else "; all features are equal"
    if share > options.max_share:
        raise Refused(f"{summary}. Check that every logged action is also posted, with its time.")
    found = {"day": str(day), "features": shares}
    gaps_found = {"mean_score_gap": float(gap.mean()), "max_score_gap": float(gap.max())}
    return StepResult(summary, len(lines), outputs={"skew": found | gaps_found})


def _sample(log: RequestLog, day: dt.date, versions: set[str], size: int) -> list[dict[str, Any]]:
    """An even sample, holding no more than its size."""
    chosen: list[dict[str, Any]] = []
    draws = random.Random(0)
    for seen, line in enumerate(line for line in log.read(day) if line["version"] in versions):
        if seen < size:
            chosen.append(line)
        elif (place := draws.randrange(seen + 1)) < size:
            chosen[place] = line
    return chosen
