"""A project's endpoint: what must hold before it starts, and running it for a while."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from ..features.errors import UsageError
from ..features.spec import FeatureSpec
from ..models.registry import Registry
from ..models.storage import Folder
from ..serving.environment import free_port
from ..serving.settings import no_champion
from ..serving.store.publication import Publication
from ..serving.tokens import own_digest
from .endpoint_settings import settings_of
from .project import Project
from .reach import check_lasting


def check_cluster(project: Project) -> None:
    """Refuses an embedded store that the cluster would lose or cannot share. Ray must be up."""
    from ..serving.nodes import check_nodes

    settings = settings_of(project)
    if settings.store_folder is not None:
        check_lasting(Folder(str(settings.store_folder)))
    check_nodes(settings)


def published(project: Project) -> Publication | None:
    store = settings_of(project).open_store()
    with closing(store.backend):
        generation = store.latest()
    return generation.publication if generation else None


def check_servable(project: Project, version: str | None) -> None:
    """Refuses a version whose features the online store does not cover."""
    if version is None:
        raise no_champion(project.folder)
    spec = FeatureSpec.model_validate(Registry(project.folder).get(version).config["spec"])
    if (publication := published(project)) is None:
        raise UsageError("The online store is empty. Publish to it with `rankline run`.")
    if lacking := publication.lacks(spec):
        raise UsageError(
            f"Version {version} cannot be served: the online store lacks {lacking}. "
            "`rankline run` publishes what every kept version needs."
        )


def check_loads(project: Project, version: str) -> None:
    """Refuses a version that is not covered, or whose files are damaged."""
    from ..models.bundle import load_bundle

    check_servable(project, version)
    load_bundle(Registry(project.folder).bundle(version))


@contextmanager
def serving(project: Project, port: int | None = None, host: str = "127.0.0.1") -> Iterator[str]:
    """Gives the URL of a warm endpoint, by default on a free port. Ray must be up."""
    from ..serving import hosting
    from ..serving.replica import http_address

    check_servable(project, Registry(project.folder).routing().champion)
    settings = settings_of(project)
    if address := http_address():
        # The cluster's own endpoint is not this block's to move or to stop.
        yield hosting.start(settings, *address, hosting.kept_digest())
        return
    try:
        yield hosting.start(settings, host, port or free_port(), own_digest())
    finally:
        hosting.stop()
