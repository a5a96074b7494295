"""The project's `serve` section, checked against the rest of the file."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..features.errors import UsageError
from ..serving.config import EMBEDDED
from .project import Project

if TYPE_CHECKING:
    from ..serving.settings import Settings


def check_serve(project: Project) -> None:
    """Imports nothing heavy."""
    store_folder(project)
    for task in project.serve.blend:
        if task not in project.labels:
            raise UsageError(
                f'serve.blend names "{task}", which is not a label. '
                f"The labels are {', '.join(project.labels)}."
            )


def store_folder(project: Project) -> Path | None:
    """Where the embedded store is; None with Redis."""
    serve = project.serve
    if serve.store != EMBEDDED:
        return None
    if serve.store_path is None and project.folder.local:
        return project.folder.local / "store"
    if serve.store_path is None or "://" in serve.store_path:
        raise UsageError(
            f"The embedded store needs a local disk, and {serve.store_path or project.folder} is "
            "not one. Set serve.store_path to a local folder, or serve.store to a redis:// URL."
        )
    return (project.directory / Path(serve.store_path).expanduser()).resolve()


def settings_of(project: Project) -> "Settings":
    from ..serving.settings import Settings

    check_serve(project)
    impressions, events = project.sources.impressions, project.sources.events
    return Settings(
        workspace=project.folder,
        config=project.serve,
        store_folder=store_folder(project),
        precision=project.precision,
        timezone=project.timezone,
        has_users=impressions.user is not None,
        has_items=impressions.item is not None,
        anonymous=frozenset(impressions.anonymous + (events.anonymous if events else ())),
    )
