"""Logs judged versions to MLflow, for teams that keep their experiments there."""

import importlib.util
import os
from collections.abc import Iterator, Mapping

from ...features.errors import UsageError
from ...models.records import Version
from ...models.registry import Registry
from ...models.registry_config import Mlflow


def check_mlflow() -> None:
    if importlib.util.find_spec("mlflow") is None:
        raise UsageError(
            "registry.mlflow is set, but MLflow is not installed. "
            'Run `pip install "rankline[mlflow]"`, or remove the key.'
        )


def log_version(config: Mlflow, project: str, registry: Registry, record: Version) -> None:
    """One MLflow run for each version; logging it again updates that run."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, RunTag

    client, name = MlflowClient(config.uri), config.experiment or project
    found = client.get_experiment_by_name(name)
    experiment = found.experiment_id if found else client.create_experiment(name)
    moment = int(record.created.timestamp() * 1000)
    identity = f"{record.version}-{moment}"
    runs = client.search_runs([experiment], f"tags.rankline_id = '{identity}'")
    title, tags = f"{record.model} {record.version}", {"rankline_id": identity}
    run = runs[0] if runs else client.create_run(experiment, moment, tags, title)
    figures = {"impressions_per_second": record.impressions_per_second, "rows": record.rows}
    for place, (task, measured) in enumerate(record.metrics.items()):
        # MLflow allows few characters in a key.
        label = task if task.isascii() and task.isidentifier() else f"task_{place}"
        wanted = measured.model_dump(include={"auc", "gauc", "logloss", "rmse", "calibration"})
        figures |= {f"{label}.{key}": value for key, value in wanted.items() if value is not None}
    metrics = [Metric(key, value, moment, 0) for key, value in figures.items()]
    curve = registry.training(record.version).curve
    metrics += [Metric("loss", point.loss, moment, point.rows) for point in curve]
    settings = {key: record.config[key] for key in ("model", "train", "precision")}
    settings["delta"] = {**record.data.tables, "samples": record.data.samples}
    verdict = record.verdict
    said = {
        "version": record.version,
        "parent": record.parent or "",
        "bundle": str(registry.bundle(record.version)),
        "verdict": "none" if verdict is None else "passed" if verdict.passed else "refused",
        "reasons": " ".join(verdict.reasons if verdict else ()),
    }
    client.log_batch(
        run.info.run_id,
        metrics,
        [Param(key, value) for key, value in _flattened(settings)],
        [RunTag(key, value) for key, value in said.items()],
    )
    client.set_terminated(run.info.run_id)


def _flattened(settings: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value)
