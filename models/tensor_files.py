"""Safetensors files in a `Folder`: written without a copy in memory, and read by mapping them."""

import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pyarrow.fs
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..features.errors import RanklineError
from .storage import Folder


@contextmanager
def staged(folder: Folder) -> Iterator[Path]:
    """A local path to write into; for S3, what it holds is uploaded at the end."""
    if folder.local:
        folder.local.mkdir(parents=True, exist_ok=True)
        yield folder.local
        return
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)
        filesystem, path = folder.arrow()
        pyarrow.fs.copy_files(directory, path, destination_filesystem=filesystem)


def write_tensors(folder: Folder, name: str, tensors: Mapping[str, Tensor]) -> int:
    """Returns the file's checksum."""
    with staged(folder) as directory:
        save_file({key: tensor.cpu() for key, tensor in tensors.items()}, directory / name)
        # Safetensors leaves a file readable by its owner alone, whatever the folder allows.
        (directory / name).chmod(directory.stat().st_mode & 0o666)
        return _checksum(directory / name)


def read_tensors(folder: Folder, name: str, checksum: int) -> dict[str, Tensor]:
    """The tensors outlive the file, and processes that map one file share its memory."""
    try:
        with _fetched(folder, name) as path:
            if _checksum(path) == checksum:
                return load_file(path)
        problem = "is damaged"
    except FileNotFoundError:
        problem = "is missing"
    raise RanklineError(f"{folder / name} {problem}. Restore it from a backup, or train again.")


@contextmanager
def _fetched(folder: Folder, name: str) -> Iterator[Path]:
    if folder.local:
        yield folder.local / name
        return
    with tempfile.TemporaryDirectory() as directory:
        filesystem, path = (folder / name).arrow()
        pyarrow.fs.copy_files(path, f"{directory}/{name}", source_filesystem=filesystem)
        yield Path(directory, name)


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
