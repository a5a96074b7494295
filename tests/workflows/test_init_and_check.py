"""`rankline init` drafts a project that loads; `rankline check` names mistakes without Ray."""

import datetime as dt
import random
import subprocess
import sys

import pytest

from rankline.features.errors import RanklineError, UsageError
from rankline.features.simulator import simulate
from rankline.workflows.commands.check import check
from rankline.workflows.commands.init import init
from rankline.workflows.project import load_project
from tests.pipeline.raw_logs import DAY, START, Logs, as_csv, row


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Logs(tmp_path)


def drafted(*paths, **flags):
    init(list(paths), force=True, **flags)
    check()
    return load_project("rankline.yaml")


def videos(logs):
    rng = random.Random(0)
    shown = [
        {
            "userId": rng.randrange(100),
            "video_id": rng.randrange(100),
            "date": 20250301 + index // 200,
            "time_ms": START + index * DAY // 200,
            "is_like": int(index % 9 == 0),
            "is_follow": int(index == 0),
            "is_click": rng.randrange(2),
            "play_time_ms": rng.randrange(10**5),
            "tab": rng.randrange(3),
        }
        for index in range(600)
    ]
    logs.write("data/log_standard_3_01.csv.gz", shown[:300])
    logs.write("data/log_standard_3_02.csv.gz", shown[300:])
    logs.write(
        "data/people.csv",
        [{"user_id": n, "age": n % 40, "range": f"[{n % 3},9)"} for n in range(100)],
    )
    items = [
        {
            "id": n,
            "genre": f"g{n % 7}",
            "tags": f"a{n % 3}|b",
            "title": f"A film {n}",
            "click_cnt": n,
            "v": [n / 7, 0.5],
        }
        for n in range(100)
    ]
    logs.write("data/videos.parquet", items)
    logs.write("data/LICENSE", "Free.")
    logs.write("data/cover.png", b"\x89PNG\r\n\x1a\n\xff")


def test_the_draft_finds_sources_and_labels_and_enables_no_impression_column(logs, capsys):
    videos(logs)
    project = drafted("data")
    shown, features = project.sources.impressions, project.features
    assert (shown.user, shown.item, shown.time) == ("userId", "video_id", "time_ms")
    assert (project.sources.users.key, project.sources.items.key) == ("user_id", "id")
    assert {name: label.column for name, label in project.labels.items()} == {
        "click": "is_click",
        "like": "is_like",
    }
    assert next(iter(project.labels)) == "click"
    assert (features.user.categorical, features.user.numeric) == (("userId", "range"), ("age",))
    assert (features.item.categorical, features.item.numeric) == (("video_id", "genre"), ())
    assert (features.item.tags, features.item.vectors) == ({"tags": "|"}, {"v": 2})
    assert not project.spec().columns("impressions").keys() - {"is_click", "is_like"}
    assert "600 rows in 2 files" in capsys.readouterr().out

    text = (logs.directory / "rankline.yaml").read_text()
    assert "# guessed" in text and "BEFORE" in text
    enabled = text.replace("# context: ", "context: ")
    context = load_project(logs.write("enabled.yaml", enabled)).features.context
    assert "tab" in context.categorical and "play_time_ms" in context.numeric


def test_flags_settle_what_the_files_cannot(logs):
    videos(logs)
    flags = {"timezone": "Asia/Shanghai", "holdout": "2d", "overrides": ["model.name=dlrm"]}
    project = drafted("data/*", context=["tab"], label="is_like", **flags)
    assert (project.timezone, project.train.holdout, project.model.name) == (
        "Asia/Shanghai",
        "2d",
        "dlrm",
    )
    assert (next(iter(project.labels)), project.features.context.categorical) == ("like", ("tab",))
    with pytest.raises(UsageError, match="--force"):
        init(["data"])
    for mistake, message in [
        ({"context": ["tabs"]}, 'Did you mean "tab"'),
        ({"user": "user_idd"}, "--user"),
        ({"label": "clicks"}, "--label"),
        ({"timezone": "Shanghai"}, "Asia/Shanghai"),
    ]:
        with pytest.raises(UsageError, match=message):
            init(["data"], force=True, **mistake)
    assert load_project("rankline.yaml") == project


def test_separate_events_become_action_labels(logs):
    simulate(logs.directory, impressions=3000, days=3, file_format="jsonl")
    project = drafted(".")
    assert project.sources.impressions.path == str(logs.directory / "logs/impressions")
    assert (project.sources.impressions.request, project.sources.items.time) == (
        "request_id",
        "updated_at",
    )
    assert [label.action for label in project.labels.values()] == ["click", "order"]


def test_purchases_from_a_spreadsheet_get_negatives_and_their_spellings(logs):
    def bought(index):
        when = dt.datetime(2025, 3, 1) + dt.timedelta(hours=index // 2)
        shown = {"Customer ID": index // 2 % 9, "SKU": f"{index % 30:03}", "basket_id": index // 2}
        return shown | {"Time": when.strftime("%d.%m.%Y %H:%M"), "no: #1": f"{index},5"}

    logs.write("sales.csv", as_csv([bought(index) for index in range(400)], ";"))
    with pytest.raises(UsageError, match="--time-format"):
        init(["sales.csv"])
    project = drafted("sales.csv", time_format="%d.%m.%Y %H:%M", context=["no: #1"])
    shown = project.sources.impressions
    assert (shown.user, shown.item, shown.request, shown.decimal) == (
        "Customer ID",
        "SKU",
        "basket_id",
        ",",
    )
    assert (project.labels["buy"].negatives, project.features.context.numeric) == (4, ("no: #1",))


def test_a_flat_table_without_a_header_is_drafted(logs):
    logs.write("train.txt", "".join(f"{n % 2}\t{n * 3}\tf{n % 5}a\n" for n in range(200)))
    with pytest.raises(UsageError, match="--context all"):
        init(["train.txt"])
    project = drafted("train.txt", context=["all"])
    assert (project.labels["label"].column, project.train.holdout) == ("c1", 0.1)
    assert (project.features.context.numeric, project.features.context.categorical) == (
        ("c2",),
        ("c3",),
    )


@pytest.fixture
def shop(logs):
    logs.write(
        "logs/a.csv",
        [row(n % 9, n % 7, n * DAY // 30, n % 2, one=1, gap=n % 2 or None) for n in range(90)],
    )
    logs.write("events.csv", [row(n, n, n, type="order", other=f"x{n}") for n in range(5)])
    logs.write("items.csv", [{"id": n, "padded": f"00{n}", "price": 1} for n in range(7)])
    logs.sources["events"] = logs.impressions | {"path": "events.csv", "action": "type"}
    logs.sources["items"] = {"path": "items.csv", "key": "id"}
    logs.settings["labels"]["order"] = {"action": "order"}
    logs.project()
    return logs


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("sources.impressions.path=log", "no files at"),
        ("sources.impressions.user=userid", 'Did you mean "user_id"'),
        ("features.item.numeric=[prise]", 'Did you mean "price"'),
        ("sources.impressions.time=item_id", "time_format"),
        ("sources.impressions.user=gap", "anonymous"),
        ("sources.items.key=padded", "7 and 007 differ"),
        ("sources.events.user=other", "sources.events.user matches no"),
        ("labels.click.column=one", "negatives: 4"),
        ("labels.order.action=orders", 'Did you mean "order"'),
        ("train.holdout=3d", "no day to train on"),
        ("train.workers=1000", "train.workers"),
        ("workspace=s3://bucket/shop", "serve.store_path"),
    ],
)
def test_check_names_the_mistake_and_the_remedy(shop, mistake, message, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with pytest.raises(RanklineError, match=message) as error:
        check(overrides=[mistake])
    assert error.value.exit_status == 2


def test_check_prints_the_plan_and_needs_neither_ray_nor_torch(shop):
    script = (
        "import sys; from rankline.workflows.commands.check import check; check();"
        "assert not {'ray', 'torch'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "90 rows in 1 file" in done.stdout and "50.0% positive" in done.stdout
    assert not (shop.directory / "workspace").exists()
