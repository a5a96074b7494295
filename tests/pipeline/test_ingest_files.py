"""Raw files in every form give the same tables, or a message that says what to set."""

import datetime as dt
import json
import random
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from rankline.features.errors import RanklineError, UsageError
from rankline.pipeline.tables import CleanTables, hash_ranges

from .raw_logs import DAY, START, Logs, as_csv, as_json_lines, day, row

CONTEXT = {"context": {"categorical": ["page"], "numeric": ["price"]}}


def some_rows(count=300, seed=0):
    rng = random.Random(seed)
    return [
        row(
            rng.randrange(20),
            f"{rng.randrange(30):03}",
            rng.randrange(3 * DAY // 1000) * 1000,
            rng.randrange(2),
            page=rng.choice(["home", 'a,"b"\nc', "café", None]),
            price=rng.choice([1.5, 0.0, 1234.25, None]),
        )
        for _ in range(count)
    ]


def project(directory, **impressions):
    logs = Logs(directory)
    logs.impressions |= impressions
    logs.settings["features"] = CONTEXT
    return logs


@pytest.fixture
def logs(tmp_path):
    return project(tmp_path)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    logs = project(tmp_path_factory.mktemp("expected"))
    logs.write("logs/all.parquet", some_rows())
    days = logs.ingest().days("impressions")
    assert logs.rows("user", "item", "time", "number_click", "text_page", "number_price") == sorted(
        (
            (str(r["user_id"]), r["item_id"], r["ts"], float(r["click"]), r["page"], r["price"])
            for r in some_rows()
        ),
        key=repr,
    )
    return days


def test_mixed_formats_in_any_order_give_the_same_table(logs, expected):
    rows = some_rows()
    random.Random(1).shuffle(rows)
    names = ["a.csv", "b.tsv", "c.jsonl", "d.parquet", "e.csv.gz", "x/f.jsonl.zst", "g.tsv.zst"]
    for index, name in enumerate(names):
        logs.write(f"logs/{name}", rows[index :: len(names)])
    for name in ("_SUCCESS", ".a.csv.crc", "README.md", "_temporary/a.csv", "h.csv.tmp"):
        logs.write(f"logs/{name}", "not data")
    logs.write("logs/empty.csv", "")
    logs.write("logs/header.csv", "user_id,item_id,ts\n")
    assert logs.ingest().days("impressions") == expected


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_file_read_in_many_pieces_gives_the_same_table(logs, name):
    rows = [each | {"page": "home"} for each in some_rows()]
    path = logs.write(f"logs/{name}", rows)
    if name.endswith("parquet"):
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=40)
    tables = logs.ingest(task_bytes=4000)
    assert tables.days("impressions") == logs.fresh().days("impressions")
    assert len(DeltaTable(logs.directory / "workspace/tables/impressions").file_uris()) > 3


def test_globs_and_partition_folders(tmp_path, expected):
    logs = project(tmp_path / "odd [name]", path="logs/**/part-*.csv")
    for click in (0, 1):
        rows = [each for each in some_rows() if each.pop("click") == click]
        logs.write(f"logs/day=2025-03-01/click={click}/part-0.csv", rows)
    logs.write("logs/other.csv", some_rows(seed=1))
    assert logs.ingest().days("impressions") == expected


def test_a_delta_source_is_followed_through_deletes_and_compaction(logs, expected):
    table, path = pa.Table.from_pylist(some_rows()), logs.directory / "logs"
    extra = pa.Table.from_pylist([row(99, "x", page="a b/c%", price=1.0)], table.schema)
    for part in (table[:100], table[100:], extra):
        write_deltalake(path, part, mode="append", partition_by=["page"])
    assert logs.ingest().accounts()["impressions"].kept == 301
    assert "a b/c%" in logs.rows("text_page")
    DeltaTable(path).delete("user_id = 99")
    DeltaTable(path).optimize.compact()
    assert logs.ingest().days("impressions") == expected


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_nested_fields_go_by_dotted_names(tmp_path, name):
    logs = Logs(tmp_path)
    logs.impressions |= {"user": "who.id", "item": "shown.item.id"}
    logs.settings["features"] = {"context": {"tags": {"shown.tags": "|"}, "vectors": {"v": 2}}}
    shown = {"item": {"id": "007"}, "tags": ["a", "\\b\n"], 'odd "key"\n': '\\ "\t\x01é😀'}
    logs.write(
        f"logs/{name}",
        [{"who": {"id": 7}, "shown": shown, "ts": START, "click": True, "v": [1, 2.5]}],
    )
    flat = {"who.id": "8", "shown": {"item.id": 1, "tags": "[c"}, "ts": START, "click": 0}
    logs.write("logs/b.jsonl", [flat, {"who": 5, "shown": "{x", "ts": START}])
    tables = logs.ingest()
    tags = next(each.name for each in tables.reading("impressions").columns if each.separator)
    assert logs.rows("user", "item", tags, "number_click", "vector_v") == [
        ("7", "007", "a|\\b\n", 1, [1, 2.5]),
        ("8", "1", "[c", 0, None),
    ]


def test_files_without_a_header(logs, expected):
    logs.impressions["columns"] = list(some_rows()[0])
    logs.write("logs/train.txt", as_csv(some_rows(), "\t", header=False))
    assert logs.ingest().days("impressions") == expected


def test_columns_may_appear_vanish_and_change_type(logs):
    logs.write("logs/a.parquet", [row(7, 1, page=3)])
    logs.write("logs/b.parquet", [row(7.0, 1.0, price=2), row(None, 2.0, price=None)])
    logs.write("logs/c.jsonl", [row("7", "1", page=3.0, price="2"), row(7, 1, new=[1])])
    logs.ingest()
    assert set(logs.rows("user", "item", "text_page", "number_price")) == {
        ("7", "1", page, price) for page in ("3", None) for price in (2, None)
    }
    assert len(set(logs.rows("user_hash", "item_hash"))) == 1


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_every_id_keeps_its_identity(logs, name):
    ids = [2**53, 2**53 + 1, 2**63, 2**64 - 1, -1, 0, 7, "007", "1e3", "NA", "null", " 7"]
    logs.write(f"logs/{name}", [row(each, each, page="x", price=1) for each in ids])
    large = pa.array([2**53 + 1, 2**64 - 1, None], pa.uint64())
    logs.write("logs/b.parquet", pa.table({"user_id": large, "item_id": large, "ts": [START] * 3}))
    logs.ingest()
    assert set(logs.rows("user")) == set(logs.rows("item")) == set(map(str, ids))
    assert len(set(logs.rows("user_hash")) - {0}) == len(ids)


def spreadsheet(rows):
    return [
        each | {"price": str(each["price"] or 0).replace(".", ",")} if each["price"] else each
        for each in rows
    ]


SAVED = {
    "semicolons": lambda text: as_csv(some_rows(), ";"),
    "mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n").replace('"\r\nc', '"\nc'),
    "header": lambda text: text.replace("user_id,item_id,ts", "User ID,ITEM-ID , TS", 1),
    "empty rows": lambda text: "\n" + text.replace("price\n", "price\n,,,,,\n\n  \n") + ",,\n\n",
    "title": lambda text: "Impressions, March\nExported by: me,,,,,\n\n" + text,
    "no last line break": lambda text: text.rstrip("\n"),
}


@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them_give_the_clean_result(logs, expected, way):
    logs.write("logs/a.csv", SAVED[way](as_csv(some_rows())))
    tables = logs.ingest()
    assert tables.days("impressions") == expected
    assert tables.accounts()["impressions"].read == 300


def spelt(pattern):
    def text(each):
        return dt.datetime.fromtimestamp(each["ts"] // 1000, dt.UTC).strftime(pattern)

    return as_csv([each | {"ts": text(each)} for each in some_rows()])


@pytest.mark.parametrize(
    ("content", "message", "setting"),
    [
        (as_csv(spreadsheet(some_rows()), ";"), "has a comma", {"decimal": ","}),
        (spelt("%d/%m/%Y %H:%M:%S"), "day or the month", {"time_format": "%d/%m/%Y %H:%M:%S"}),
        (spelt("%b %d, %Y %I:%M:%S %p"), "%b %d", {"time_format": "%b %d, %Y %I:%M:%S %p"}),
        (as_csv(some_rows()).encode("cp1252"), "not utf-8", {"encoding": "cp1252"}),
        (as_csv(some_rows()).encode("utf-16"), "not utf-8", {"encoding": "utf-16"}),
        (as_csv(some_rows(), "^"), "no column", {"delimiter": "^"}),
        (as_csv(some_rows(), header=False), "no header", {"columns": list(some_rows()[0])}),
    ],
    ids=["decimal", "day first", "month name", "cp1252", "utf-16", "delimiter", "no header"],
)
def test_a_doubtful_file_names_the_key_that_reads_it(logs, expected, content, message, setting):
    logs.write("logs/a.csv", content)
    with pytest.raises(RanklineError, match=message) as error:
        logs.ingest()
    assert "a.csv" in str(error.value)
    assert f"sources.impressions.{next(iter(setting))}" in str(error.value)
    logs.impressions |= setting
    assert logs.ingest().days("impressions") == expected


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
@pytest.mark.parametrize("column", ["user_id", "price"])
def test_a_misspelt_column_is_refused_with_its_near_match(logs, name, column):
    rows = [
        {key + "s" * (key == column): value for key, value in each.items()} for each in some_rows(9)
    ]
    logs.write(f"logs/{name}", rows)
    with pytest.raises(UsageError, match=f'no column "{column}". Did you mean "{column}s"'):
        logs.ingest()


def test_a_source_with_no_files_or_no_good_row_is_refused(logs):
    with pytest.raises(UsageError, match=r"sources.impressions.path: there are no files"):
        logs.ingest()
    logs.write("logs/a.csv", [row(page="x", price=1) | {"ts": 45000.5}])
    with pytest.raises(UsageError, match=r"(?s)45000.5.*time_format"):
        logs.ingest()


def test_each_bad_row_is_kept_with_its_file_reason_and_text(logs):
    future = int(time.time() * 1000) + DAY
    bad = {
        f",a,{START},1,home,1": '"user_id" is empty',
        'u,a,soon,1,"x,y",1': '"ts" is not a time',
        f"u,a,{future},1,home,1": '"ts" is in the future',
        f"u,a,{START},1,home,cheap": '"price" is not a number',
        "u,a": "does not have 6 fields",
        f"u,a,{START},1,home,1,more": "does not have 6 fields",
    }
    bad_json = {
        '{"user_id": "u", "item': "is not a JSON object",
        "[1, 2]": "is not a JSON object",
        json.dumps(row(item=None)): '"item_id" is empty',
    }
    text = as_csv(some_rows(100))
    first = logs.write("logs/a.csv", text + "\n".join(bad) + "\n")
    good = as_json_lines([row(price=float("nan"), page="a:NaN")])
    second = logs.write("logs/b.jsonl", "\n \n".join(bad_json) + "\n" + good)
    tables = logs.ingest()
    assert {(each["file"], each["raw"], each["reason"]) for each in logs.rejects()} == {
        *((str(first), *each) for each in bad.items()),
        *((str(second), *each) for each in bad_json.items()),
    }
    counts = [(each.read, each.rejected) for each in tables.file_accounts("impressions")]
    assert counts == [(106, 6), (4, 3)]
    assert "a:NaN" in logs.rows("text_page")


def cut(name):
    def make(logs):
        path = logs.write(f"logs/{name}", [each | {"page": "x"} for each in some_rows(seed=2)])
        path.write_bytes(path.read_bytes()[: -9 if name == "b.jsonl" else -15])

    return make


BROKEN = {
    name: cut(name) for name in ("b.csv", "b.jsonl", "b.csv.gz", "b.jsonl.zst", "b.parquet")
} | {
    "noise": lambda logs: logs.write("logs/b.csv", random.Random(0).randbytes(5000)),
    "open quote": lambda logs: logs.write(
        "logs/b.csv", f'user_id,item_id,ts\nu,"a,{START}\nu,b,{START}\n'
    ),
    "open last quote": lambda logs: logs.write(
        "logs/b.csv", f'user_id,ts,item_id\nu,{START},"a\nu,{START},b\n'
    ),
}


@pytest.mark.parametrize("way", BROKEN)
def test_a_broken_file_fails_the_step_and_commits_nothing(logs, way):
    logs.sources["users"] = {"path": "users.csv", "key": "user_id"}
    logs.write("users.csv", [{"user_id": 1}])
    logs.write("logs/a.csv", some_rows())
    before = logs.ingest()
    logs.write("logs/a2.csv", some_rows(seed=1))
    BROKEN[way](logs)
    with pytest.raises(RanklineError, match=r"logs/b\.") as error:
        logs.ingest()
    assert error.value.exit_status == 1
    assert CleanTables.open(before.folder).versions == before.versions
    assert len(logs.delta("impressions")) == 300


def test_quotes_can_be_ordinary_characters(logs):
    logs.impressions["quoted"] = False
    logs.write(
        "logs/a.tsv.gz", f'user_id\titem_id\tts\tclick\tpage\tprice\nu\t"a\t{START}\t1\tx\t1\n'
    )
    logs.ingest()
    assert logs.rows("item") == ['"a']


def test_rows_without_a_user_never_become_one_person(tmp_path):
    logs = Logs(tmp_path)
    logs.impressions["request"] = "request"
    rows = [row(each, request=f"r{each}") for each in range(95)]
    rows += [row(None, "a", request="x"), row(None, "b", request="x"), row(None, request="y")]
    rows += [row("guest", "a", request=None), row("guest", "b", request=None)]
    logs.write("logs/a.csv", rows)
    assert logs.ingest().accounts()["impressions"].reasons == {'"user_id" is empty': 3}
    logs.impressions["anonymous"] = ["", "guest"]
    assert logs.ingest().accounts()["impressions"].rejected == 0
    people = [each for user, each in logs.rows("user", "user_hash") if user is None]
    assert (len(people), len(set(people))) == (5, 4)


def test_a_guest_is_the_same_nobody_in_both_logs(tmp_path):
    logs = Logs(tmp_path)
    logs.impressions["request"] = "request"
    logs.sources["events"] = logs.impressions | {"path": "events.csv", "action": "type"}
    logs.impressions["anonymous"] = ["guest"]
    logs.write("logs/a.csv", [row("guest", request="r")])
    logs.write("events.csv", [row("guest", request="r", type="order")])
    logs.ingest()
    assert logs.rows("user", "user_hash") == logs.rows("user", "user_hash", table="events")


def test_a_row_never_arrives_before_it_happens(tmp_path):
    logs = Logs(tmp_path)
    logs.impressions["arrival"] = "logged"
    logs.write("logs/a.csv", [row(logged=each) for each in (START + 5, START - 5, None)])
    logs.ingest()
    assert logs.rows("arrival") == [START, START, START + 5]


def test_ranges_of_users_and_days_hold_each_row_once(tmp_path):
    logs = Logs(tmp_path)
    logs.settings["timezone"] = "Asia/Shanghai"
    count = 30_000
    rows = {"user_id": [each % 3001 for each in range(count)], "item_id": list(range(count))}
    rows |= {"ts": [START + each * 4000 for each in range(count)], "click": [0] * count}
    logs.write("logs/a.parquet", pa.table(rows))
    tables = logs.ingest()
    assert [each.rows for each in tables.days("impressions").values()] == [14_400, 15_600]
    for parts in (3, 4):
        items = []
        for low, high in hash_ranges(parts):
            part = tables.read("impressions", ["item", "user_hash"], users=(low, high))
            assert (
                low
                <= min(part["user_hash"].to_pylist())
                <= max(part["user_hash"].to_pylist())
                <= high
            )
            items += part["item"].to_pylist()
        assert sorted(map(int, items)) == list(range(count))
    second = tables.read("impressions", ["user_hash", "time"], first_day=day(1)).to_pylist()
    assert second == sorted(second, key=lambda each: tuple(each.values()))
    early = CleanTables.open(tables.folder, date=day(0))
    assert len(early.read("impressions", ["user"], dictionaries=["user"])) == 14_400
    assert (early.end("impressions"), tables.end("impressions")) == (
        START + 57_600_000 - 1,
        rows["ts"][-1],
    )
