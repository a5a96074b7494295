"""Where one source's rows go."""

from dataclasses import dataclass

from ...models.storage import Folder
from ..delta import Table
from .ledger import Stored, clean_table
from .schema import Reading


@dataclass(frozen=True)
class Target:
    workspace: Folder
    reading: Reading
    task_bytes: int = 128 << 20
    """How many bytes of rows a task sorts at once. Its peak memory is a few times this."""

    @property
    def table(self) -> Table:
        return clean_table(self.workspace, self.reading.table)

    @property
    def repeats(self) -> Table:
        """Holds the rows that `unique` sets aside."""
        return clean_table(self.workspace, repeats_name(self.reading.table))

    @property
    def rejects(self) -> Table:
        return clean_table(self.workspace, "rejects")

    def holder(self, stored: Stored) -> Table:
        return self.table if stored.rejects is None else self.repeats


def repeats_name(table: str) -> str:
    return f"{table}_repeats"
