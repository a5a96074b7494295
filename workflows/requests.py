"""`rankline predict --requests`: batch scores for pairs of user and item that were never shown.

The file has a row for each pair, with the impressions' columns. The rows go through the serving
code, over a store of its own that is built from the logs.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import orjson
import polars as pl
import pyarrow as pa

from ..features.arrays import Ints
from ..features.errors import UsageError
from ..features.spec import FeatureSpec
from ..features.text import as_text, text_of
from ..features.time_text import parse_times
from ..features.times import day_numbers
from ..models.bundle import load_bundle
from ..models.model import Context
from ..models.registry import Registry
from ..pipeline.parts import write_whole
from ..pipeline.tables import CleanTables
from ..serving.cache import ContextCache
from ..serving.facts import Facts, Query
from ..serving.messages import BadRequest
from ..serving.ranker import Ranker
from ..serving.store.online import now
from .project import Project
from .publishing import scratch_store

MAX_ROWS = 20_000_000
_QUERIES_AT_ONCE = 64


def score_requests(project: Project, requests: Path, output: Path, version: str | None) -> int:
    """Writes `user`, `item`, `request`, `time`, `p_{label}` and `score`, in the file's order."""
    registry = Registry(project.folder)
    version = registry.chosen(version).version
    model = load_bundle(registry.bundle(version), project.precision)
    table = _read(requests, model.spec)
    ids = _ids(project, requests, table)
    predictions = np.zeros((len(ids), len(model.spec.labels)), np.float32)
    scores = np.zeros(len(ids))
    earliest = int(ids["asked"].to_numpy().min(initial=now()))
    with scratch_store(CleanTables.open(project.folder), model.spec, earliest) as store:
        ranker = Ranker(version, model, Facts(store, store.current(), model.spec), project.serve)
        context = table.select([n for n in ranker.facts.context_columns if n in table.column_names])
        queries = _queries(ids, context, project)
        cache: ContextCache[Context] = ContextCache(2**26)
        while batch := list(itertools.islice(queries, _QUERIES_AT_ONCE)):
            for place, scored in ranker.score([query for query, _ in batch], cache):
                rows = batch[place][1]
                if isinstance(scored, BadRequest):
                    raise UsageError(f"{requests}: the request at row {rows[0] + 1}: {scored}.")
                if isinstance(scored, Exception):
                    raise scored
                predictions[rows], scores[rows] = scored.predictions, scored.scores
    scored_rows = ids.select(
        "user", "item", "request", pl.col("time").cast(pl.Datetime("ms", "UTC"))
    )
    columns = {
        f"p_{task}": column for task, column in zip(ranker.tasks, predictions.T, strict=True)
    }
    result = scored_rows.with_columns(**columns, score=scores).to_arrow(
        compat_level=pl.CompatLevel.oldest()
    )
    write_whole([result], result.schema, output)
    return len(ids)


def _read(path: Path, spec: FeatureSpec) -> pa.Table:
    try:
        if path.suffix == ".parquet" or path.is_dir():
            table = pl.read_parquet(path, n_rows=MAX_ROWS + 1).to_arrow()
        elif path.suffix in (".jsonl", ".ndjson", ".json"):
            table = _json_lines(path, spec)
        else:
            separator = "\t" if ".tsv" in path.suffixes else ","
            frame = pl.read_csv(path, separator=separator, infer_schema=False, n_rows=MAX_ROWS + 1)
            table = frame.to_arrow()
    except (pl.exceptions.PolarsError, ValueError) as error:
        raise UsageError(
            f"{path} cannot be read: {str(error).splitlines()[0]}. "
            "Give Parquet, CSV or JSON Lines with one row for each user and item."
        ) from None
    if len(table) > MAX_ROWS:
        raise UsageError(f"{path} has over {MAX_ROWS:,} rows. Split it.")
    return table


def _json_lines(path: Path, spec: FeatureSpec) -> pa.Table:
    """Single values become text, so that a column may mix `7` with `"7"`."""
    rows = [orjson.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    if not all(isinstance(row, dict) for row in rows):
        raise ValueError("a line is not a JSON object")
    vectors, separators = (
        {each.column for each in spec.context.vectors},
        spec.separators("impressions"),
    )
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        try:
            if name in vectors:
                columns[name] = pa.array(values, pa.list_(pa.float64()))
            else:
                texts = [text_of(value, separators.get(name)) for value in values]
                columns[name] = pa.array(texts, pa.string())
        except (TypeError, ValueError) as error:
            raise ValueError(f'"{name}" {error}') from None
    return pa.table(columns)


def _ids(project: Project, path: Path, table: pa.Table) -> pl.DataFrame:
    """`user`, `item`, `request` and `time`, and in `asked` the time of each row's request."""
    source, columns = project.sources.impressions, {}
    for role in ("user", "item", "request", "time"):
        logged = getattr(source, role)
        name = next((each for each in (logged, role) if each in table.column_names), None)
        if name is None and logged and role in ("user", "item"):
            found = ", ".join(table.column_names)
            raise UsageError(f'{path} has no column "{logged}" or "{role}"; it has {found}.')
        if name is None:
            empty = (
                pa.repeat(now(), len(table))
                if role == "time"
                else pa.nulls(len(table), pa.string())
            )
            columns[role] = empty
            continue
        values = table[name].combine_chunks()
        if role == "time":
            columns[role] = parse_times(values, project.timezone, source.time_format)
        else:
            columns[role] = as_text(values)
        if role in ("item", "time") and columns[role].null_count:
            row = int(np.asarray(columns[role].is_null()).argmax())
            raise UsageError(
                f'{path}: row {row + 1}, column "{name}": "{values[row]}" is no {role}.'
            )
    first = pl.col("time").min().over("user", "request")
    asked = pl.when(pl.col("request").is_null()).then("time").otherwise(first)
    return pl.DataFrame(pa.table(columns)).with_columns(asked=asked)


def _queries(
    ids: pl.DataFrame, context: pa.Table, project: Project
) -> Iterator[tuple[Query, Ints]]:
    """By day and then by user, so that each day's statistics and each history are made once."""
    days = day_numbers(ids["asked"].to_numpy(), project.timezone)
    grouped = ids.with_row_index("row").with_columns(day=days).group_by("day", "user", "asked")
    requests = grouped.agg("row", "item").sort("day", "user", "asked").drop("day")
    for user, time, rows, items in requests.iter_rows():
        known = None if user in project.sources.impressions.anonymous else user
        own = context.take(rows).to_pylist() if context.num_columns else None
        yield Query(known, time, items, {}, own), np.array(rows)
