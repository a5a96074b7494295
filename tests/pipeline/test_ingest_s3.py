"""Each kind of source path, on a real S3 server."""

import gzip

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.workflows.test_s3 import bucket  # noqa: F401

from .raw_logs import DAY, Logs, as_csv, as_json_lines, row

pytestmark = pytest.mark.slow


def test_globs_folders_and_delta_tables_on_s3(bucket, tmp_path):  # noqa: F811
    logs, rows = Logs(tmp_path), [row(item=str(each), at=each * DAY // 40) for each in range(90)]
    logs.write("logs/a.parquet", rows)
    expected = logs.ingest().days("impressions")
    bucket.write("raw/day=1/part a.csv.gz", gzip.compress(as_csv(rows[:30]).encode()))
    bucket.write("raw/day=2/part b.csv", as_csv(rows[30:60]).encode())
    bucket.write("raw/day=3/part c.jsonl", as_json_lines(rows[60:]).encode())
    bucket.write("raw/_SUCCESS", b"")
    write_deltalake("s3://shop/delta", pa.Table.from_pylist(rows), partition_by=["click"])
    for path in ("raw", "raw/day=*/part*", "delta"):
        logs.impressions["path"] = f"s3://shop/{path}"
        assert logs.fresh(task_bytes=500).days("impressions") == expected
