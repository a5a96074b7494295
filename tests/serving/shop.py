"""A small shop whose logs have everything that could make serving differ from training.

Its zone is not UTC. Times tie, requests run over midnight, items change category, a label's action
falls on the next day, values are missing, and one user overflows the real-time history.
"""

import datetime as dt
import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from starlette.testclient import TestClient

from rankline.features.section import milliseconds
from rankline.features.times import day_start
from rankline.models.registry import Registry
from rankline.pipeline.ingest.job import ingest
from rankline.pipeline.tables import CleanTables
from rankline.pipeline.tasks import run_here
from rankline.pipeline.training.predictions import write_predictions
from rankline.pipeline.training.snapshot import Snapshot
from rankline.pipeline.training.versions import train_version
from rankline.serving.app import App
from rankline.serving.endpoint import Endpoint
from rankline.serving.tokens import token_digest
from rankline.workflows.endpoint_settings import settings_of
from rankline.workflows.project import load_project
from rankline.workflows.publishing import plan_publication, publish
from rankline.workflows.snapshots import recipe_of

ZONE = "Asia/Kolkata"
DAYS = [dt.date(2025, 3, 1) + dt.timedelta(day) for day in range(6)]
PUBLISHED = DAYS[3]
MIDNIGHT = day_start(DAYS[4], ZONE)
USERS = ["0", "7", "007", "18446744073709551615", "busy", *(f"u{n}" for n in range(5))]
ITEMS = ["0", "7", "1e3", "NA", *(f"i{n}" for n in range(16))]

PROJECT = f"""
timezone: {ZONE}
precision: fp32
sources:
  impressions:
    {{path: shown.parquet, user: user, item: item, time: ts, request: request, anonymous: [guest]}}
  events:
    {{path: events.parquet, user: user, item: item, time: ts, action: type, anonymous: [guest]}}
  users: {{path: users.parquet, key: user, time: since}}
  items: {{path: items.parquet, key: item, time: since}}
labels:
  like: {{column: liked}}
  click: {{action: click, within: 5m}}
features:
  user: {{categorical: [user, city], numeric: [age]}}
  item:
    {{categorical: [item, category], numeric: [price], tags: {{tags: "|"}}, vectors: {{look: 2}}}}
  context:
    categorical: [page, slot]
    numeric: [distance]
    tags: {{words: " "}}
    train_only: {{slot: "0"}}
  history: {{actions: [click, like], length: 12, realtime: 4}}
  cross: [{{by: category, over: [1h, 2d]}}, {{by: item, over: [2d]}}, {{by: user, over: [1h]}}]
  item_stats: [{{over: [2d]}}, {{by: category, over: [1d]}}]
  id_crosses: [[city, category]]
model: {{name: mtgr, size: tiny}}
serve: {{detached: false}}
"""


def write_logs(folder: Path) -> None:
    random, shown, events = np.random.default_rng(0), [], []
    for day in DAYS:
        start = day_start(day, ZONE)
        seconds = [*random.integers(0, 86_400, 25), *range(40_000, 40_600, 100), 5, 86_390]
        users = [*random.choice([*USERS, "guest"], 25), *["busy"] * 8]
        for second, user in zip(seconds, users, strict=True):
            time, page = start + int(second) * 1000, str(random.choice(["home", "search"]))
            for slot, item in enumerate(random.choice(ITEMS, 4, replace=False).tolist()):
                distance = None if random.random() < 0.2 else float(random.integers(3))
                liked, own = random.random() < 0.35, time + slot // 2 * 15_000
                shown.append((f"r{time}", str(user), item, own, page, slot, distance, liked))
                if random.random() < 0.4:
                    events.append(
                        (str(user), item, own + int(random.choice([0, 100_000])), "click")
                    )
    columns = ["request", "user", "item", "ts", "page", "slot", "distance", "liked"]
    frame = pl.DataFrame(shown, columns, orient="row").with_columns(words=pl.col("page") + " soup")
    frame.write_parquet(folder / "shown.parquet")
    columns = ["user", "item", "ts", "type"]
    pl.DataFrame(events, columns, orient="row").write_parquet(folder / "events.parquet")

    long_ago, noon = day_start(DAYS[0], ZONE) - 10**9, MIDNIGHT + 40_250_000
    users = [(u, long_ago, f"c{n % 3}", 20.0 + n if n else None) for n, u in enumerate(USERS[:-1])]
    users.append(("busy", noon, "moved", 61.0))
    columns = ["user", "since", "city", "age"]
    pl.DataFrame(users, columns, orient="row").write_parquet(folder / "users.parquet")
    items = [
        (
            item,
            since,
            f"k{(n + shift) % 4}",
            n / 3 if n % 5 else None,
            f"a{n % 2}|b{n % 3}",
            [n, 0.1],
        )
        for shift, since in enumerate([long_ago, MIDNIGHT - 10**8, noon])
        for n, item in list(enumerate(ITEMS[:-1]))[:: shift + 1]
    ]
    schema = {"item": str, "since": int, "category": str, "price": float, "tags": str}
    frame = pl.DataFrame(items, schema | {"look": pl.List(pl.Float32)}, orient="row", strict=False)
    frame.write_parquet(folder / "items.parquet")
    (folder / "rankline.yaml").write_text(PROJECT)


class Shop:
    """The steps of the daily workflow, in this process."""

    def __init__(self, folder: Path, *overrides: str) -> None:
        self.folder, self.overrides = folder, overrides
        self.project = load_project(folder / "rankline.yaml", overrides)
        self.registry = Registry(self.project.folder)

    def but(self, *overrides: str) -> "Shop":
        return Shop(self.folder, *self.overrides, *overrides)

    def copy(self, folder: Path) -> "Shop":
        shutil.copytree(self.folder, folder)
        return Shop(folder, *self.overrides)

    def snapshot(self, date: dt.date | None = None) -> Snapshot:
        tables = CleanTables.open(self.project.folder, date=date)
        return Snapshot(self.project.folder, tables, date)

    def ingest(self) -> None:
        ingest(self.project.folder, self.project.sources, self.project.spec(), run=run_here)

    def train(self, date: dt.date | None = PUBLISHED) -> str:
        snapshot, recipe = self.snapshot(date), recipe_of(self.project)
        samples = snapshot.samples(recipe.spec)
        return train_version(snapshot, recipe, samples, set(), from_scratch=True)[0].version

    def publish(self, date: dt.date | None = PUBLISHED, *others: "Shop") -> None:
        tables, store = self.snapshot(date).tables, settings_of(self.project).open_store()
        specs = [shop.project.spec() for shop in (self, *others)]
        with closing(store.backend):
            plan = plan_publication(tables, specs, milliseconds(self.project.serve.replay))
            publish(store, tables, plan)

    def predict(self, version: str) -> dict[tuple[str, str], list[float]]:
        """What `rankline predict` writes for the unpublished days, by request and item."""
        output = self.folder / "predicted.parquet"
        record = self.registry.get(version)
        write_predictions(self.snapshot(), record, output, DAYS[4], None, "fp32")
        rows = pl.read_parquet(output, columns=["request", "item", "p_like", "p_click"]).rows()
        return {(request, item): scores for request, item, *scores in rows}

    @contextmanager
    def client(self, token: bytes | None = None):
        """Its `endpoint` follows the registry and the store only when a test refreshes it."""
        with closing(Endpoint(settings_of(self.project))) as endpoint:
            endpoint.fleet.refresh()
            with TestClient(App(endpoint, token_digest(token))) as client:
                client.endpoint = endpoint
                yield client

    def actions(self, since: int = MIDNIGHT) -> list[dict]:
        """The timeline as a caller would post it, oldest first."""
        shown = pl.read_parquet(self.folder / "shown.parquet")
        parts = [
            shown.select("user", "item", time="ts", action=pl.lit("impression")),
            shown.filter("liked").select(
                "user", "item", time=pl.col("ts") + 60_000, action=pl.lit("like")
            ),
            pl.read_parquet(self.folder / "events.parquet").rename(
                {"ts": "time", "type": "action"}
            ),
        ]
        return pl.concat(parts).filter(pl.col("time") >= since).sort("time").to_dicts()

    def requests(self) -> dict[str, dict]:
        """The bodies of the requests that began on the unpublished days, oldest first."""
        bodies = {}
        for row in pl.read_parquet(self.folder / "shown.parquet").sort("ts").to_dicts():
            context = {"page": row["page"], "words": row["words"].split()}
            first = {"user": row["user"], "time": row["ts"], "context": context}
            body = bodies.setdefault(row["request"], first | {"items": []})
            body["items"].append({"item": row["item"], "context": {"distance": row["distance"]}})
        return {name: body for name, body in bodies.items() if body["time"] >= MIDNIGHT}


def post(client, path: str, body: dict) -> dict:
    response = client.post(f"/v1/{path}", json=body)
    assert response.status_code == 200, response.text
    return response.json()


def rank(client, user="busy", items=("0", "i3"), **more) -> dict:
    return post(client, "rank", {"user": user, "items": items, "time": MIDNIGHT + 10**6} | more)


def metric(client, name: str, **labels: str) -> float:
    from prometheus_client.parser import text_string_to_metric_families

    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def corrupt(shop: Shop, version: str) -> None:
    shop.registry.bundle(version).write("weights.safetensors", b"not what was trained")
