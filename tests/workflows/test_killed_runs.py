import subprocess

import pytest

from rankline.features.simulator import simulate
from rankline.pipeline.tables import CleanTables
from rankline.workflows import api

from .programs import BIN, wait_until


@pytest.mark.slow
def test_a_run_killed_in_each_data_step_ends_with_the_tables_of_an_unbroken_one(cluster, tmp_path):
    file = simulate(tmp_path, impressions=200_000, days=5, file_format="csv").project_file
    unbroken, broken = api.load_project(file, ["workspace=unbroken"]), api.load_project(file)
    api.run(unbroken, until="samples")
    workspace = broken.folder.local
    for sign in (
        "tables/**/*.parquet",
        "tables/impressions/**/*.parquet",
        "tables/head.json",
        "summaries/*/*",
        "samples/**/*.parquet",
    ):
        with subprocess.Popen([BIN / "rankline", "run", "--until=samples"], cwd=tmp_path) as run:
            wait_until(lambda sign=sign: any(workspace.glob(sign)) or run.poll() is not None)
            run.kill()
        assert run.returncode == -9
    api.run(broken, until="samples")
    ours, theirs = (CleanTables.open(project.folder) for project in (broken, unbroken))
    assert ours.accounts() == theirs.accounts()
    assert all(ours.days(table) == theirs.days(table) for table in ("impressions", "events"))
    assert api.features(broken).equals(api.features(unbroken))
