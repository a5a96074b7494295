"""Holds the deployment files to the code. docs/deployment.md says what has never been run."""

import json
import re
import shlex
from importlib import import_module, metadata, resources
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import typer
import yaml

from rankline.serving.environment import serve_environment
from rankline.serving.metrics import Metrics
from rankline.workflows.cli import application
from rankline.workflows.project import load_project

INFRA = Path(__file__).parents[1] / "infra"
PROJECT = INFRA / "kubernetes/rankline.yaml"


def read(name):
    return yaml.safe_load((INFRA / name).read_text())


def commands():
    services = read("compose.yaml")["services"]
    job = read("kubernetes/ray-cron-job.yaml")["spec"]["jobTemplate"]
    return [
        *(services[name]["command"] for name in ("schedule", "serve")),
        shlex.split(job["entrypoint"]),
    ]


@pytest.mark.parametrize("words", commands(), ids=" ".join)
def test_commands_use_real_options_and_keys(words):
    _, name, *arguments = words
    command = typer.main.get_command(application([name])).commands[name]
    overrides = command.make_context(name, arguments).params["overrides"]
    assert load_project(PROJECT, overrides).serve.store.startswith("redis://")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_service_names_the_real_application_and_settings(tmp_path):
    spec = read("kubernetes/ray-service.yaml")["spec"]
    (app,) = yaml.safe_load(spec["serveConfigV2"])["applications"]
    module, function = app["import_path"].split(":")
    assert callable(getattr(import_module(module), function))
    cluster = spec["rayClusterConfig"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        (container,) = group["template"]["spec"]["containers"]
        variables = {each["name"]: each["value"] for each in container["env"]}
        assert variables.items() <= serve_environment(tmp_path).items()


def test_manifests_name_the_installed_ray():
    texts = [path.read_text() for path in INFRA.glob("kubernetes/ray-*.yaml")]
    versions = [re.search(r'rayVersion: "(\d+\.\d+)', text)[1] for text in texts]
    assert versions == [metadata.version("ray").rpartition(".")[0]] * 3


def test_the_launcher_file_fits_rays_schema():
    schema = json.loads(resources.files("ray").joinpath("autoscaler/ray-schema.json").read_text())
    validator = jsonschema.validators.validator_for(schema)(schema)
    assert list(validator.iter_errors(read("ray-cluster-aws.yaml"))) == []


def test_the_dashboard_asks_only_for_metrics_and_labels_that_exist():
    metrics = Metrics()
    metrics.scores.observe("1", np.zeros(1))
    for each in vars(metrics).values():
        if names := getattr(each, "_labelnames", ()):
            each.labels(*names)
    families = json.loads(metrics.snapshot())["families"]
    served = {name: set(labels) for _, samples in families for name, labels, _ in samples}
    panels = json.loads((INFRA / "monitoring/dashboard.json").read_text())["panels"]
    for query in (target["expr"] for panel in panels for target in panel["targets"]):
        labels = set(re.findall(r"(\w+)=", query))
        labels |= set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        names = re.findall(r"rankline_\w+", query)
        assert names and all(labels <= served[name] for name in names), query
