"""The `publish` step: brings the online store up to the logs."""

from contextlib import closing

from ...features.section import milliseconds
from ...features.spec import FeatureSpec
from ...models.registry import Registry
from ...pipeline.tables import CleanTables
from ...serving.store.online import now
from ..endpoint import check_cluster
from ..endpoint_settings import settings_of
from ..publishing import plan_publication, publish
from ..step import StepContext, StepResult


def run(context: StepContext) -> StepResult:
    project, config = context.project, context.project.serve
    check_cluster(project)
    tables = CleanTables.open(project.folder, context.outputs.get("tables"), context.date)
    plan = plan_publication(tables, _specs(context), milliseconds(config.replay))
    store = settings_of(project).open_store()
    with closing(store.backend):
        if current := store.latest():
            held = current.publication
            kept = {"watermark": held.watermark}
            if held.is_after(context.date):
                return StepResult(f"the store is ahead, at {held.date}", skipped=True, outputs=kept)
            if held.key == plan.key:
                return StepResult("the store is up to date", skipped=True, outputs=kept)
        forget = now() - milliseconds(config.remember_ids)
        rows = publish(store, tables, plan, forget_ids_before=forget, progress=context.progress)
    through = f" through {plan.date}" if plan.date else ""
    return StepResult(f"{rows:,} actions{through}", rows, outputs={"watermark": plan.watermark})


def _specs(context: StepContext) -> list[FeatureSpec]:
    """Those of the project and of every kept version; first, that of the one about to serve."""
    registry = Registry(context.project.folder)
    coming = context.outputs.get("version") if context.outputs.get("passed") else None
    first = coming or registry.routing().champion
    records = sorted(
        registry.versions(), key=lambda each: (each.version != first, -int(each.version))
    )
    specs = [FeatureSpec.model_validate(record.config["spec"]) for record in records]
    return list({spec.fingerprint(): spec for spec in [*specs, context.project.spec()]}.values())
