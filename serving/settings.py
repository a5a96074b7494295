"""All that a replica needs to know about its project."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..features.errors import UsageError
from ..models.config import Precision
from ..models.storage import Folder
from .config import ServeConfig
from .store.online import OnlineStore


def no_champion(workspace: Folder) -> UsageError:
    return UsageError(f"{workspace} has no model to serve yet. Run `rankline run` first.")


@dataclass(frozen=True)
class Settings:
    workspace: Folder
    config: ServeConfig
    store_folder: Path | None
    """Where the embedded store is; None with Redis."""
    precision: Precision = "auto"
    timezone: str = "UTC"
    has_users: bool = True
    """Whether impressions name a user. A flat table need not."""
    has_items: bool = True
    anonymous: frozenset[str] = frozenset()
    """The user ids that mean nobody is signed in."""

    def open_store(self) -> OnlineStore:
        if self.store_folder is not None:
            return OnlineStore.embedded(self.store_folder)
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rankline"
        return OnlineStore.redis(self.config.store, self.workspace, cache)
