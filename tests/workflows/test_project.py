import pickle

import pytest

from rankline.features.errors import UsageError
from rankline.workflows.project import Project, load_project

SMALLEST = """\
sources:
  impressions: {path: logs, user: u, item: i, time: t}
labels:
  click: {column: clicked}
"""


@pytest.fixture
def write(tmp_path):
    def write(extra="", base=SMALLEST):
        path = tmp_path / "rankline.yaml"
        path.write_text(base + extra)
        return path

    return write


def test_only_impressions_and_labels_are_required(write, tmp_path, monkeypatch):
    monkeypatch.chdir("/")
    project = load_project(write())
    assert (project.model.name, project.model.size) == ("mtgr", "small")
    assert project.sources.impressions.path == str(tmp_path / "logs")
    assert project.folder.local == tmp_path / "workspace"
    assert pickle.loads(pickle.dumps(project)).directory == tmp_path


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ("trian: {}", ["line 5", '"train"']),
        ("train:\n  seed: 1\n  wrokers: 2", ["line 7", "train.wrokers", '"workers"']),
        ("  like: {colunm: x}", ["line 5", '"column"']),
        ("features:\n  cross:\n    - {by: user, ovre: [1d]}", ["line 7", '"over"']),
        ("features:\n  history: {max_age: a year}", ["line 6", "7d"]),
        ("features:\n  context: {numeric: price}", ["line 6", "a list"]),
        ("model: {name: mtgr, layrs: 2}", ["line 5", "layers"]),
        ("model: {name: mgtr}", ["line 5", '"mtgr"']),
        ("timezone: Asia/Shangai", ["line 5", "Asia/Shanghai"]),
        ("schedule: nightly", ["line 5", "cron"]),
        ("labels: {}", ["line 5", "twice"]),
        ("train: {seed: 1", ["not valid YAML"]),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_the_way_out(write, extra, expected):
    with pytest.raises(UsageError) as refusal:
        load_project(write(extra))
    for words in ["rankline.yaml", *expected]:
        assert words in str(refusal.value)


def test_values_that_look_like_other_types_stay_text(write):
    project = load_project(write("  kind: {column: no, in: [007, 7, 1e3, 12:30, 2026-01-02]}"))
    assert project.labels["kind"].column == "no"
    assert project.labels["kind"].among == ("007", "7", "1e3", "12:30", "2026-01-02")


def test_set_overrides_keys_and_list_entries(write):
    path = write("features:\n  cross: [{by: user}]")
    project = load_project(path, ["train.seed=5", "features.cross.0.over=[2d]", "name=a=b"])
    assert (project.train.seed, project.features.cross[0].over, project.name) == (5, ("2d",), "a=b")
    with pytest.raises(UsageError, match=r'--set train.sed: .*"seed"'):
        load_project(path, ["train.sed=5"])
    with pytest.raises(UsageError, match="no such place"):
        load_project(path, ["features.cross.3.by=item"])


def test_the_schema_describes_the_sections():
    schema = Project.model_json_schema()
    assert schema["required"] == ["sources", "labels"]
    assert "in" in schema["$defs"]["Label"]["properties"]


def test_a_section_left_empty_means_its_defaults(write):
    empty = "gate:\nmodel:\n  # name: dlrm\nfeatures:\n  history:\n  item:\n    tags:\n"
    assert load_project(write(empty)).spec() == load_project(write()).spec()
    assert load_project(write(empty)).gate == load_project(write()).gate
    with pytest.raises(UsageError, match=r"train\.epochs"):
        load_project(write("train: {epochs: }"))
