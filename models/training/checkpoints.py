"""The bundles of an unfinished run, one folder for each, named by its step."""

import contextlib

from ..bundle import MANIFEST, Bundle
from ..storage import Folder
from ..workers import Workers


class Checkpoints:
    """Holds one job's checkpoints in a folder of their own. Without a folder it holds none."""

    def __init__(self, folder: Folder | None, job: str, workers: Workers) -> None:
        self.folder = folder and folder / job
        self._workers = workers

    def latest(self) -> Bundle | None:
        """The last whole checkpoint. Every worker must call this, and all get the same."""
        if self.folder is None:
            return None
        names = self.folder.files() if self._workers.rank == 0 else []
        whole = [int(name.split("/")[0]) for name in names if name.endswith(f"/{MANIFEST}")]
        step = self._workers.gather([max(whole, default=0)])[0][0]
        return Bundle.open(self.folder / str(step)) if step else None

    def remove(self, keep: int | None = None) -> None:
        """Removes all but the checkpoint of step `keep`."""
        if self.folder is None or self._workers.rank != 0:
            return
        filesystem, path = self.folder.arrow()
        for step in {name.split("/")[0] for name in self.folder.files()} - {str(keep)}:
            self.folder.delete(f"{step}/{MANIFEST}")
            with contextlib.suppress(FileNotFoundError):
                filesystem.delete_dir(f"{path}/{step}")
        if keep is None:
            with contextlib.suppress(FileNotFoundError):
                filesystem.delete_dir(path)
