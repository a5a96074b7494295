"""Latency and requests per second over HTTP, features included, beside stock Ray Serve.

    python -m benchmarks.serving

The traffic is a simulated day in order: the requests of the users with a full history, each padded
with random items to the size under test, and before each the actions since that user's last one.
Those posts take their share of the time but are not counted as requests. The client runs on the
same cores. The peer has the same weights, precision, store and feature code, behind FastAPI and
Ray Serve's default proxy, with no cache. It and Rankline without its cache are measured at the
sizes in `--compare`; of the rest of the day they get the events alone.
"""

import argparse
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path

import httpx
import numpy as np
import polars as pl

from benchmarks.serving_load import message, metric, prepare, published, send
from rankline.features.simulator import Simulation
from rankline.serving import hosting
from rankline.serving.environment import free_port
from rankline.serving.messages import MAX_EVENTS
from rankline.workflows.cluster import ray_session
from rankline.workflows.endpoint import serving
from rankline.workflows.endpoint_settings import settings_of
from rankline.workflows.project import Project

FULL_SIZE = 500
"""Larger requests are measured on proportionally fewer."""

Visit = tuple[dict, list[dict]]
"""A request, and its user's actions that have not been posted before it."""


@contextmanager
def stock(project: Project) -> Iterator[str]:
    """The deployment that Ray Serve's own guide leads to."""
    from fastapi import FastAPI, Request
    from fastapi.responses import JSONResponse
    from ray import serve

    api = FastAPI()

    @serve.deployment(logging_config={"enable_access_log": False})
    @serve.ingress(api)
    class Stock:
        def __init__(self, settings) -> None:
            import torch

            from rankline.serving.endpoint import Endpoint

            torch.set_num_threads(1)
            self.settings, endpoint = settings, Endpoint(settings)
            endpoint.fleet.refresh()
            self.ranker, self.store = endpoint.fleet.roles.champion, endpoint.store

        @api.post("/v1/rank")
        async def rank(self, request: Request):
            from rankline.serving.messages import RankRequest
            from rankline.serving.parsing import query_of

            query = query_of(RankRequest.model_validate_json(await request.body()), self.settings)
            ((_, scored),) = self.ranker.score([query])
            return JSONResponse(self.ranker.ranking(scored, None, None))

        @api.post("/v1/events")
        async def events(self, request: Request):
            from rankline.serving.messages import Events
            from rankline.serving.parsing import events_of

            found = events_of(
                Events.model_validate_json(await request.body()).events, self.settings
            )
            new = self.store.post_actions(found.actions, found.ids, found.names)
            return JSONResponse({"accepted": sum(new)})

    port = free_port()
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    try:
        serve.run(Stock.bind(settings_of(project)))
        yield f"http://127.0.0.1:{port}"
    finally:
        hosting.stop()


def last_day(simulation: Simulation, history: int, limit: int) -> list[Visit]:
    logs, day = simulation.directory / "logs", simulation.days[-1]
    earlier = pl.read_parquet([logs / f"events/{each}.parquet" for each in simulation.days[:-1]])
    users = earlier["user_id"].value_counts().filter(pl.col("count") >= history)["user_id"]
    shown, events = (
        pl.read_parquet(logs / f"{name}/{day}.parquet").filter(
            pl.col("user_id").is_in(users.implode())
        )
        for name in ("impressions", "events")
    )
    names = {"user_id": "user", "item_id": "item", "ts": "time", "type": "action"}
    actions = pl.concat(
        [shown.with_columns(type=pl.lit("impression")).select(*names), events.select(*names)]
    )
    waiting: dict[object, list[dict]] = {}
    for action in actions.rename(names).sort("time", descending=True).to_dicts():
        waiting.setdefault(action["user"], []).append(action)
    visits = []
    for rows in shown.sort("ts").partition_by("request_id")[:limit]:
        user, time, due = rows["user_id"][0], rows["ts"][0], []
        while waiting[user][-1]["time"] < time:
            due.append(waiting[user].pop())
        context = {"page": rows["page"][0]}
        visits.append(
            (
                {
                    "user": user,
                    "time": time,
                    "context": context,
                    "items": rows["item_id"].to_list(),
                },
                due,
            )
        )
    return visits


def conversations(
    visits: list[Visit], catalog: list, size: int, connections: int
) -> list[list[bytes]]:
    """A user keeps to one connection, so that their actions come before their requests."""
    random, messages = np.random.default_rng(0), [[] for _ in range(connections)]
    places: dict[object, list[bytes]] = {}
    for request, actions in visits:
        own = places.setdefault(request["user"], min(messages, key=len))
        others = [catalog[each] for each in random.choice(len(catalog), size, replace=False)]
        items = [
            {"item": item, "context": {"distance": round(random.uniform(0, 9), 2)}}
            for item in [*request["items"], *others][:size]
        ]
        own += [message("/v1/events", {"events": actions})] if actions else []
        own.append(message("/v1/rank", request | {"items": items}))
    return messages


def lengths(options) -> list[int]:
    """The requests of the warm-up, then of each size's two measurements."""
    shares = [min(1, FULL_SIZE / size) for size in options.candidates for _ in range(2)]
    return [math.ceil(options.requests * share) for share in (1, *shares)]


def measure(name: str, url: str, visits: list[Visit], catalog: list, options) -> dict[int, float]:
    """Every server gets the same stretch of the day for the same size, after the same events."""
    stretches = (visits[start:stop] for start, stop in pairwise([0, *accumulate(lengths(options))]))

    def run(size: int, connections: int) -> tuple[list[float], float]:
        return send(url, conversations(next(stretches), catalog, size, connections))

    def skip() -> None:
        actions = [action for _, due in next(stretches) for action in due]
        parts = (actions[at : at + MAX_EVENTS] for at in range(0, len(actions), MAX_EVENTS))
        send(url, [[message("/v1/events", {"events": part}) for part in parts]])

    def lookups() -> np.ndarray:
        results = ("hit", "miss") if name == "rankline" else ()
        return np.array([metric(url, "rankline_cache_total", result=each) for each in results])

    run(200, options.connections)
    rates = {}
    for size in options.candidates:
        if name != "rankline" and size not in options.compare:
            skip(), skip()
            continue
        before = lookups()
        p50, p99 = np.quantile(run(size, 1)[0], [0.5, 0.99]) * 1000
        answered, seconds = run(size, options.connections)
        rates[size], looked = len(answered) / seconds, lookups() - before
        hits = f"{looked[0] / looked.sum():.0%}" if looked.sum() else "-"
        print(
            f"| {name} | {size:,} | {p50:.1f} | {p99:.1f} | {rates[size]:,.0f} | {hits} |",
            flush=True,
        )
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--impressions", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=400)
    parser.add_argument("--history", type=int, default=256, help="the least that a user must have")
    parser.add_argument("--candidates", type=int, nargs="+", default=[1, 100, 200, 500, 2000])
    parser.add_argument(
        "--compare", type=int, nargs="+", default=[200], help="the sizes for the other servers too"
    )
    parser.add_argument("--requests", type=int, default=400, help="for each measurement")
    parser.add_argument("--connections", type=int, default=16)
    parser.add_argument("--set", action="append", default=[], metavar="KEY.PATH=VALUE")
    options = parser.parse_args()
    options.candidates = sorted({*options.candidates, *options.compare})
    with tempfile.TemporaryDirectory() as folder:
        simulation = prepare(Path(folder), options.impressions, options.users, options.set)
        visits = last_day(simulation, options.history, needed := sum(lengths(options)))
        if len(visits) < needed:
            parser.error(f"the last day has {len(visits)} requests, and {needed} are needed")
        catalog = (
            pl.read_parquet(Path(folder, "items.parquet"))["item_id"].unique().sort().to_list()
        )
        users = len({request["user"] for request, _ in visits})
        print(f"{needed:,} requests from {users} users.\n")
        rate = f"Requests/s, {options.connections} connections"
        print(f"| Server | Candidates | p50 ms | p99 ms | {rate} | Cache hits |\n{'|---' * 6}|")
        servers = {
            "rankline": (serving, []),
            "cache off": (serving, ["serve.cache_mb=0"]),
            "stock": (stock, ["serve.replicas=1"]),
        }
        rates, scores = {}, {}
        with ray_session():
            for number, (name, (host, settings)) in enumerate(servers.items()):
                with host(published(simulation, f"store{number}", options.set + settings)) as url:
                    rates[name] = measure(name, url, visits, catalog, options)
                    answer = httpx.post(
                        f"{url}/v1/rank", json=visits[-1][0], trust_env=False
                    ).json()
                    scores[name] = sorted(each["score"] for each in answer["items"])
    gap = np.ptp(list(scores.values()), axis=0).max()
    print(f"\nThe servers' scores for the last request are within {gap:.1g} of each other.")
    for size, peer in rates.pop("stock").items():
        ratios = ", ".join(f"{name} {own[size] / peer:.2f}x" for name, own in rates.items())
        print(f"{size:,} candidates, requests per second against stock: {ratios}")


if __name__ == "__main__":
    main()
