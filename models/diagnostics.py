"""Looks inside a trained model: embedding collapse, HCNet's key fields, and the cost of a score."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from itertools import pairwise

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from ..features.arrays import Floats
from ..features.samples import Samples
from .architectures.dcn_v2 import CrossNetwork
from .architectures.embedder import FIRST_ORDER_TABLE, Embedder
from .architectures.flat import Flat
from .collapse import abundance, diversity, gram, spectrum
from .model import Model
from .records import FieldSpectrum, Record

_RANDOM_ROWS = 100_000


class FieldCollapse(FieldSpectrum):
    """A field's spectrum, and how far its tables differ from each other."""

    diversity: float | None
    """From 0 to 1, between the field's table sets, or else between the halves of its one table.
    None if there are too few rows for it to mean anything."""
    random_diversity: float | None


class PairMap(Record):
    """The information abundance of each field's table through each block of a first cross layer."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    abundance: tuple[tuple[float, ...], ...]
    """By source, then by target."""


class Diagnosis(Record):
    fields: tuple[FieldCollapse, ...]
    """The largest tables first."""
    pair_map: PairMap | None = None
    """For `dcn_v2` only."""
    attention: dict[str, float] = {}
    """For a model with HCNet, if samples were given: `field_attention`."""


def diagnose(model: Model, samples: Iterable[Samples] = ()) -> Diagnosis:
    """Works for any architecture. `samples` are read only to rank the fields of an HCNet."""
    tables: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for space in model.tables.spaces:
        for source in space.sources:
            if source.field and source.table != FIRST_ORDER_TABLE:
                tables[source.field].append((source.table, space.width))
    fields = [_collapse(name, _aligned(model, name, found)) for name, found in tables.items()]
    return Diagnosis(
        fields=tuple(sorted(fields, key=lambda field: (-field.rows, field.field))),
        pair_map=_pair_map(model),
        attention=field_attention(model, samples),
    )


def field_attention(model: Model, samples: Iterable[Samples]) -> dict[str, float]:
    """Field attention ranking (FAR): each field's share of the weight that HCNet gives to crosses.

    The highest comes first. Weights are signed, and a sign means nothing, so their sizes count.
    """
    parts = [part for part in model.architecture.modules() if isinstance(part, Embedder)]
    networks = [(part, part.hcnet) for part in parts if part.hcnet is not None]
    totals: dict[str, float] = defaultdict(float)
    for batch in samples if networks else ():
        inputs = model.inputs(batch)
        for embedder, hcnet in networks:
            with torch.inference_mode():
                weights = hcnet.attention(embedder.fields(embedder(inputs)[0]))
            for field, weight in zip(hcnet.fields, weights.tolist(), strict=True):
                totals[field] += weight
    whole = sum(totals.values()) or 1.0
    return {field: totals[field] / whole for field in sorted(totals, key=lambda f: -totals[f])}


def flops_per_candidate(model: Model, samples: Samples) -> float:
    """The floating-point operations in the matrix products that score `samples`, per candidate.

    Work on the user's side is shared out among the candidates, and padding counts. The model must
    be on the CPU and in fp32: the counter cannot see into a Triton kernel, and undoes autocast.
    """
    # The counter fails on a layer that is given a trainable parameter as its input.
    model.architecture.requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        model.score(samples)
    return float(counter.get_total_flops()) / max(samples.candidates, 1)


def _aligned(model: Model, field: str, tables: list[tuple[str, int]]) -> list[Floats]:
    """A field's tables, cut to the ids that all of them hold, in one order."""
    found = [model.tables.vectors(table, field, width) for table, width in tables]
    # Tables of different widths keep different numbers of an id's bits.
    widths = {width for _, width in tables}
    spaces = [space for space in model.tables.spaces if space.width in widths]
    ids = [reduce(lambda kept, space: space.id_of(kept), spaces, each) for each, _ in found]
    shared = reduce(np.intersect1d, ids)
    return [
        vectors[np.intersect1d(own, shared, return_indices=True)[1]]
        for own, (_, vectors) in zip(ids, found, strict=True)
    ]


def _collapse(field: str, tables: list[Floats]) -> FieldCollapse:
    joined = np.concatenate(tables, axis=1)
    rows, width = joined.shape
    ends = np.cumsum([0, *(table.shape[1] for table in tables)]).tolist()
    sets = [slice(*span) for span in pairwise(ends if len(tables) > 1 else (0, width // 2, width))]
    trained = gram(joined)
    random = gram(np.random.default_rng(0).standard_normal((min(rows, _RANDOM_ROWS), width)))
    # With few rows, any two sets span the same space.
    comparable = rows > width > 1
    return FieldCollapse(
        field=field,
        rows=rows,
        width=width,
        spectrum=tuple(spectrum(trained)[:rows].tolist()),
        abundance=float(abundance(trained)),
        random_abundance=float(abundance(random)),
        diversity=diversity(trained, sets) if comparable else None,
        random_diversity=diversity(random, sets) if comparable else None,
    )


def _pair_map(model: Model) -> PairMap | None:
    flat = model.architecture
    if not (isinstance(flat, Flat) and isinstance(flat.interaction, CrossNetwork)):
        return None
    shape, cross = flat.embedder.shape, flat.interaction.crosses[0]
    blocks = cross.matrix().detach().cpu().double().view(cross.blocks).numpy()
    embedded = {field.name for field in model.schema.user + model.schema.candidate}
    values = {}
    for source, row in enumerate(shape.rows):
        if row.name in embedded:
            table = gram(model.tables.vectors(flat.embedder.table, row.name, shape.width)[1])
            to_each = blocks[:, :, source]
            values[row.name] = tuple(abundance(to_each @ table @ to_each.mT).tolist())
    targets = tuple(row.name for row in shape.rows)
    return PairMap(sources=tuple(values), targets=targets, abundance=tuple(values.values()))
