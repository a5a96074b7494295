"""A folder on local disk or S3, with the atomic writes that shared state relies on."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import obstore
from obstore.exceptions import AlreadyExistsError
from obstore.store import LocalStore, S3Store

if TYPE_CHECKING:
    import pyarrow.fs


@dataclass(frozen=True)
class Folder:
    """An absolute path or `s3://bucket/prefix`. S3 is set up by the usual `AWS_*` variables."""

    uri: str

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.uri.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def local(self) -> Path | None:
        """The path on this machine, or None for S3."""
        return None if self.uri.startswith("s3://") else Path(self.uri)

    def arrow(self) -> tuple["pyarrow.fs.FileSystem", str]:
        """The Arrow file system and this folder's path in it, for Parquet and large files."""
        import pyarrow.fs

        if self.local:
            return pyarrow.fs.LocalFileSystem(), self.uri
        filesystem, path = pyarrow.fs.FileSystem.from_uri(self.uri)
        return filesystem, path

    def read(self, name: str) -> bytes:
        """Raises `FileNotFoundError` if there is no such file."""
        if self.local:
            return (self.local / name).read_bytes()
        return bytes(self._store().get(name).bytes())

    def write(self, name: str, content: bytes) -> None:
        """Readers see the old content or the new, never a part."""
        self._store().put(name, content)

    def create(self, name: str, content: bytes) -> bool:
        """Writes only if the name is free. Of several racing writers, exactly one gets True."""
        try:
            self._store().put(name, content, mode="create")
        except AlreadyExistsError:
            return False
        return True

    def files(self) -> list[str]:
        """The relative names of all files below this folder, sorted."""
        if self.local and not self.local.is_dir():
            return []
        return sorted(entry["path"] for entry in obstore.list(self._store()).collect())

    def children(self) -> list[str]:
        """The names of the files, and of the folders that hold any, right below this one."""
        return sorted({name.partition("/")[0] for name in self.files()})

    def clear(self) -> None:
        """Deletes this folder and all below it, if it is there."""
        if self.local is None:
            for name in self.files():
                self.delete(name)
        elif self.local.exists():
            shutil.rmtree(self.local)

    def delete(self, name: str) -> None:
        if self.local:
            (self.local / name).unlink(missing_ok=True)
        else:
            self._store().delete(name)

    def _store(self) -> LocalStore | S3Store:
        return LocalStore(self.local, mkdir=True) if self.local else S3Store.from_url(self.uri)
