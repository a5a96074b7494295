"""The manual's YAML is loaded and its commands are parsed; `test_daily` runs them."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer.main
import yaml

from rankline.workflows.cli import application
from rankline.workflows.project import Project
from rankline.workflows.workflow import load_workflow
from rankline.workflows.yaml_file import YamlFile

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALLEST = {
    "sources": {"impressions": {"path": "logs", "user": "u", "item": "i", "time": "t"}},
    "labels": {"click": {"column": "clicked"}},
}


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def commands(page):
    lines = "".join(blocks(page, "sh", "bash", "console")).splitlines()
    return [line.removeprefix("$ ") for line in lines if re.match(r"(\$ )?rankline ", line)]


def each(find):
    return [pytest.param(text, id=page.stem) for page in PAGES for text in find(page)]


@pytest.mark.parametrize("text", each(lambda page: blocks(page, "yaml")))
def test_yaml_is_a_valid_part_of_a_project_or_a_workflow(text, tmp_path):
    (path := tmp_path / "shown.yaml").write_text(text)
    if "steps" in yaml.safe_load(text):
        assert load_workflow(str(path), tmp_path).order()
        return
    file = YamlFile.read(path)
    project = file.parse(Project, SMALLEST | file.content)
    assert project.model_fields_set >= set(file.content)
    if not project.model.file:
        project.check_model()


@pytest.mark.parametrize("line", each(commands))
def test_a_command_has_only_real_flags(line):
    _, name, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
    command = typer.main.get_command(application([name])).commands[name]
    assert command.make_context(name, arguments).args == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_wheel_lists_every_package():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = (
        path.parent.relative_to(ROOT)
        for top in settings["package-dir"].values()
        for path in (ROOT / top).rglob("__init__.py")
    )
    assert {".".join(("rankline", *each.parts)) for each in folders} == set(settings["packages"])
