"""A model version on disk: JSON and safetensors, never changed once written, and free to move.

A checkpoint is the bundle of an unfinished run.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import Field, ValidationError
from torch import Tensor

from ..features.errors import RanklineError
from ..features.spec import FeatureSpec
from .architecture import Architecture
from .architectures.catalog import build_architecture
from .config import ModelConfig, Precision
from .embeddings.frozen import FrozenTables
from .embeddings.keys import key_spaces
from .embeddings.table import SavedTable
from .encoder import Encoder
from .model import Model
from .precision import choose_device, uses_bf16
from .records import Record
from .storage import Folder
from .tensor_files import read_tensors, write_tensors
from .training.reports import Summary
from .workers import Workers

MANIFEST = "bundle.json"
_WEIGHTS, _ENCODER, _OPTIMISER = "weights.safetensors", "encoder.safetensors", "adam.safetensors"


class Era(Record):
    """One run in a model's descent."""

    last_step: int
    """Counted from the first ancestor's first step."""
    newest: int
    """The time of the latest row that it learnt."""


class Manifest(Record):
    """Written last: a folder without it holds no model."""

    bundle_format: Literal[1] = 1
    spec: FeatureSpec
    model: ModelConfig
    source: str | None = None
    """The text of the user's own architecture. Loading the bundle runs it."""
    job: str = ""
    """Equal for two runs with the same settings, parent and plan, on any number of workers."""
    eras: tuple[Era, ...] = ()
    summary: Summary = Summary()
    shards: int = 1
    checksums: dict[str, int] = Field(default_factory=dict)


@dataclass(frozen=True)
class Bundle:
    """Reads the parts of a stored model, checking each against the manifest."""

    folder: Folder
    manifest: Manifest

    @staticmethod
    def find(folder: Folder) -> "Bundle | None":
        try:
            manifest = Manifest.load(folder, MANIFEST)
        except ValidationError as error:
            problem = error.errors()[0]
            raise RanklineError(
                f"{folder / MANIFEST} is not in a format that this Rankline reads "
                f"({'.'.join(map(str, problem['loc']))}: {problem['msg']}). "
                "Use the release that wrote it, or train again."
            ) from None
        return Bundle(folder, manifest) if manifest else None

    @staticmethod
    def open(folder: Folder) -> "Bundle":
        if bundle := Bundle.find(folder):
            return bundle
        raise RanklineError(f"{folder} holds no model: {MANIFEST} is missing. Train one first.")

    def encoder(self) -> Encoder:
        state = {name: tensor.numpy() for name, tensor in self._read(_ENCODER).items()}
        return Encoder(self.manifest.spec.layout, state)

    def architecture(self, encoder: Encoder) -> Architecture:
        with torch.random.fork_rng(devices=[]):
            built = build_architecture(self.manifest.model, encoder.schema, self.manifest.source)
        try:
            built.load_state_dict(self._read(_WEIGHTS))
        except RuntimeError as error:
            raise RanklineError(
                f"{self.folder / _WEIGHTS} does not fit this Rankline's {self.manifest.model.name}."
                f" Use the release that wrote it, or train again.\n{error}"
            ) from None
        return built

    def optimiser(self) -> dict[str, Tensor]:
        return self._read(_OPTIMISER)

    def table(self, width: int, shard: int) -> SavedTable:
        return SavedTable.from_tensors(self._read(_table_name(width, shard)))

    def _read(self, name: str) -> dict[str, Tensor]:
        return read_tensors(self.folder, name, self.manifest.checksums.get(name, -1))


def load_bundle(
    folder: Folder, precision: Precision = "auto", device: str | torch.device = "cpu"
) -> Model:
    """The embeddings stay in their files, mapped into host memory, whatever the device."""
    bundle = Bundle.open(folder)
    manifest, encoder = bundle.manifest, bundle.encoder()
    architecture = bundle.architecture(encoder)
    spaces = key_spaces(encoder.schema, architecture.lookups)
    shards = {
        space.width: [bundle.table(space.width, shard) for shard in range(manifest.shards)]
        for space in spaces
    }
    tables, chosen = FrozenTables(spaces, shards), choose_device(device)
    bf16 = uses_bf16(precision, chosen)
    return Model(manifest.spec, manifest.model, encoder, architecture, tables, chosen, bf16)


def save_bundle(
    folder: Folder,
    manifest: Manifest,
    encoder: Encoder,
    architecture: Architecture,
    optimiser: Mapping[str, Tensor],
    tables: Mapping[int, SavedTable],
    workers: Workers,
) -> None:
    """Every worker calls this with its own `tables`, by width. It is whole when any returns."""
    own = [
        write_tensors(folder, _table_name(width, workers.rank), table.tensors())
        for width, table in tables.items()
    ]
    checksums = {
        _table_name(width, shard): checksum
        for shard, sums in enumerate(workers.gather(own))
        for width, checksum in zip(tables, sums, strict=True)
    }
    if workers.rank == 0:
        # Copies, because safetensors refuses tensors that share memory.
        weights = {
            name: tensor.clone(memory_format=torch.contiguous_format)
            for name, tensor in architecture.state_dict().items()
        }
        fitted = {name: torch.tensor(array) for name, array in encoder.state.items()}
        for name, tensors in ((_WEIGHTS, weights), (_ENCODER, fitted), (_OPTIMISER, optimiser)):
            checksums[name] = write_tensors(folder, name, tensors)
        whole = manifest.model_copy(update={"shards": workers.count, "checksums": checksums})
        folder.write(MANIFEST, whole.encode())
    workers.gather([0])


def _table_name(width: int, shard: int) -> str:
    return f"embeddings-{width}-{shard}.safetensors"
