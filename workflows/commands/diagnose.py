"""`rankline diagnose`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table

from ...features.errors import UsageError
from ...models.records import Version
from ...models.registry import Registry
from ...models.storage import Folder
from ..project import load_project
from ..terminal import console
from .options import DEFAULT_FILE, Overrides, ProjectFile

if TYPE_CHECKING:
    from ...features.samples import Samples
    from ...features.spec import FeatureSpec
    from ...models.diagnostics import Diagnosis, PairMap

_ATTENTION_ROWS = 50_000
_SAMPLES_AT_ONCE = 64
_SPECTRUM_BARS = 16
_BARS = "▁▂▃▄▅▆▇█"


def diagnose(
    version: Annotated[
        str | None, typer.Argument(help="Left out, the champion, or else the latest version.")
    ] = None,
    key_fields: Annotated[
        int, typer.Option(min=1, help="How many key fields to suggest for HCNet.")
    ] = 4,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Measure embedding collapse in a trained model, and rank HCNet's key fields."""
    workspace = load_project(file, overrides, check_model=False).folder
    registry = Registry(workspace)
    record = registry.get(version) if version else registry.champion()
    if (record := record or next(reversed(registry.versions()), None)) is None:
        raise UsageError(f"{workspace} has no model yet. Train one with `rankline run`.")

    from ...models import diagnostics
    from ...models.bundle import load_bundle

    model = load_bundle(registry.bundle(record.version), "fp32")
    found = diagnostics.diagnose(model, _holdout(workspace, model.spec, record))
    if as_json:
        named = {"version": record.version, "model": record.model}
        print(json.dumps(named | found.model_dump(mode="json"), indent=1))
        return
    console.print(f"Version {record.version} ({record.model})")
    _print_fields(found)
    if found.pair_map:
        _print_pairs(found.pair_map)
    if found.attention:
        _print_attention(found.attention, key_fields)


def _holdout(workspace: Folder, spec: "FeatureSpec", record: Version) -> Iterator["Samples"]:
    """The end of the version's holdout, in small batches: a full HCNet has many crosses a row."""
    import numpy as np

    from ...pipeline.samples.table import SampleTable

    holdout = record.data.holdout if record.data.holdout.days else record.data.training
    first, last = holdout.positions or (0, _ATTENTION_ROWS)
    wanted = min(last - first, _ATTENTION_ROWS)
    table = SampleTable.open(workspace, spec, record.data.samples)
    for unit in reversed([unit for unit in table.units() if unit.day in holdout.days]):
        samples = table.read(unit)
        for end in range(len(samples), 0, -_SAMPLES_AT_ONCE):
            batch = samples.take(np.arange(max(0, end - _SAMPLES_AT_ONCE), end))
            yield batch
            if (wanted := wanted - batch.candidates) <= 0:
                return


def _table(*titles: str) -> Table:
    """Long field names wrap: cut short, counters could not be told apart."""
    return Table(*(Column(title, overflow="fold") for title in titles), box=None, pad_edge=False)


def _print_fields(found: "Diagnosis") -> None:
    columns = ("Field", "Rows", "Width", "Abundance", "Diversity", "Spectrum")
    table = _table(*columns)
    for field in found.fields:
        shown = field.spectrum[:: max(1, -(-len(field.spectrum) // _SPECTRUM_BARS))]
        diverse = field.diversity is not None
        table.add_row(
            field.field,
            f"{field.rows:,}",
            str(field.width),
            f"{field.abundance:.1f} ({field.random_abundance:.1f})",
            f"{field.diversity:.2f} ({field.random_diversity:.2f})" if diverse else "",
            "".join(_BARS[round(7 * value / (shown[0] or 1))] for value in shown),
        )
    console.print(table)
    console.print("In brackets: a random table of the same shape. Far below that is collapse.")


def _print_pairs(pairs: "PairMap") -> None:
    console.print("\nAbundance through the first cross layer (--json has every pair)")
    table = _table("Field", "Lowest", "Crossed with", "Highest", "Crossed with")
    for source, values in zip(pairs.sources, pairs.abundance, strict=True):
        ranked = sorted(zip(values, pairs.targets, strict=True))
        (low, worst), (high, best) = ranked[0], ranked[-1]
        table.add_row(source, f"{low:.1f}", worst, f"{high:.1f}", best)
    console.print(table)


def _print_attention(attention: dict[str, float], count: int) -> None:
    console.print("\nHCNet's attention by field (FAR), on the holdout")
    table = _table("Field", "Share")
    for field, share in attention.items():
        table.add_row(field, f"{share:.1%}")
    console.print(table)
    console.print("The ranking is fair only if the model was trained with key_fields: all.")
    console.print(
        f"To retrain on the best: hcnet: {{key_fields: {json.dumps(list(attention)[:count])}}}"
    )
