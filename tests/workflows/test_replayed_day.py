import httpx
import numpy as np
import polars as pl

from rankline.features.simulator import simulate
from rankline.workflows import api
from rankline.workflows.endpoint import serving

from .programs import edit, rankline


def test_a_day_replayed_to_ray_serve_gives_the_scores_of_predict(cluster, tmp_path):
    simulation = simulate(tmp_path, impressions=24_000, days=4)
    *_, yesterday, today = simulation.days
    edit(
        simulation.project_file, model={"size": "tiny"}, precision="fp32", serve={"detached": False}
    )
    project = api.load_project(simulation.project_file)
    api.run(project, date=yesterday)
    rankline("predict", "-o", "scores.parquet", f"--from={today}", cwd=tmp_path)
    shown, events = (
        pl.read_parquet(tmp_path / f"logs/{table}/{today}.parquet")
        for table in ("impressions", "events")
    )
    actions = pl.concat([events, shown.with_columns(type=pl.lit("impression"))], how="diagonal")
    actions = actions.select(user="user_id", item="item_id", action="type", time="ts").sort("time")
    served, posted = [], 0
    with serving(project) as url, httpx.Client(base_url=url, timeout=60) as client:
        for rows in shown.sort("ts").partition_by("request_id"):
            first = rows.row(0, named=True)
            if past := actions[posted:].filter(pl.col("time") < first["ts"]).to_dicts():
                posted += client.post("/v1/events", json={"events": past}).json()["accepted"]
            items = rows.select(item="item_id", context=pl.struct("page", "distance")).to_dicts()
            body = {"user": first["user_id"], "time": first["ts"], "items": items}
            for each in client.post("/v1/rank", json=body).raise_for_status().json()["items"]:
                served.append(
                    {"request": first["request_id"], "item": each["item"], **each["scores"]}
                )
    offline = pl.read_parquet(tmp_path / "scores.parquet").drop("click", "order")
    both = offline.join(pl.DataFrame(served).cast({"request": pl.String}), on=["request", "item"])
    assert len(both) == len(shown)
    np.testing.assert_allclose(
        both["click", "order"], both["p_click", "p_order"], atol=1e-5, rtol=0
    )
