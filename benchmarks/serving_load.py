"""A project to serve and a light HTTP client, for the serving benchmarks."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import orjson
from prometheus_client.parser import text_string_to_metric_families

from rankline.features.simulator import Simulation, simulate
from rankline.models.registry import Registry
from rankline.pipeline.ingest.job import ingest
from rankline.pipeline.tables import CleanTables
from rankline.pipeline.tasks import run_here
from rankline.pipeline.training.snapshot import Snapshot
from rankline.pipeline.training.versions import train_version
from rankline.workflows.endpoint_settings import settings_of
from rankline.workflows.project import Project, load_project
from rankline.workflows.publishing import plan_publication, publish
from rankline.workflows.snapshots import recipe_of


def prepare(folder: Path, impressions: int, users: int, overrides: Sequence[str]) -> Simulation:
    """Simulates a week. The weights do not affect speed, so the model learns its first days."""
    simulation = simulate(folder, impressions=impressions, users=users, items=3000)
    project = load_project(simulation.project_file, overrides)
    ingest(project.folder, project.sources, project.spec(), run=run_here)
    date, recipe = simulation.days[1], recipe_of(project)
    snapshot = Snapshot(project.folder, CleanTables.open(project.folder, date=date), date)
    record, _ = train_version(snapshot, recipe, snapshot.samples(recipe.spec))
    Registry(project.folder).promote(record.version)
    return simulation


def published(simulation: Simulation, store: str, overrides: Sequence[str]) -> Project:
    """The project with a new store that holds all but the last day."""
    project = load_project(simulation.project_file, [*overrides, f"serve.store_path={store}"])
    tables = CleanTables.open(project.folder, date=simulation.days[-2])
    online = settings_of(project).open_store()
    with closing(online.backend):
        publish(online, tables, plan_publication(tables, [project.spec()], replay=0))
    return project


def message(path: str, body: object) -> bytes:
    content = orjson.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content


def send(url: str, connections: Sequence[Sequence[bytes]]) -> tuple[list[float], float]:
    """Sends each connection's messages in turn. Gives each ranking's seconds, and the total."""
    place, seconds = urlsplit(url), []

    async def converse(messages: Sequence[bytes]) -> None:
        reader, writer = await asyncio.open_connection(place.hostname, place.port)
        for each in messages:
            started = time.perf_counter()
            writer.write(each)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = int(head.partition(b"content-length:")[2].partition(b"\r\n")[0])
            body = await reader.readexactly(length)
            if not head.startswith(b"http/1.1 200"):
                raise RuntimeError(f"A request failed: {head[:12]!r} {body[:200]!r}")
            if each.startswith(b"POST /v1/rank"):
                seconds.append(time.perf_counter() - started)
        writer.close()

    async def together() -> float:
        started = time.perf_counter()
        await asyncio.wait_for(asyncio.gather(*map(converse, connections)), 1800)
        return time.perf_counter() - started

    return seconds, asyncio.run(together())


def metric(url: str, name: str, **labels: str) -> float:
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", trust_env=False).text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
