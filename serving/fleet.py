"""The warm versions, kept in step with the registry's routing and the store's generation."""

import logging
import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

from ..features.errors import RanklineError
from ..models.bundle import load_bundle
from ..models.records import Routing
from ..models.registry import Registry
from .canary import CanaryWatch
from .facts import Facts, Superseded
from .metrics import Metrics
from .ranker import Ranker
from .settings import Settings, no_champion
from .store.backend import StoreUnavailable
from .store.online import OnlineStore
from .store.publication import Generation

log = logging.getLogger("rankline.serving")

_RETRY_SECONDS = 30.0


@dataclass(frozen=True)
class Roles:
    """Replaced whole, so that a request sees one routing."""

    champion: Ranker
    canary: Ranker | None
    share: float
    watch: CanaryWatch
    shadow: Ranker | None

    def named(self) -> dict[str, Ranker]:
        roles = {"champion": self.champion, "canary": self.canary, "shadow": self.shadow}
        return {role: ranker for role, ranker in roles.items() if ranker is not None}


class _Failure(NamedTuple):
    attempt: tuple[int, int]
    """The routing and the generation; a change in either is worth another try at once."""
    when: float
    message: str


class Fleet:
    """A version gets a role only once it is warm. Until then, or if it fails, the old one stays."""

    def __init__(self, settings: Settings, store: OnlineStore, metrics: Metrics) -> None:
        self._settings, self._store, self._metrics = settings, store, metrics
        self._registry = Registry(settings.workspace)
        self._warm: dict[str, Ranker] = {}
        self._failed: dict[str, _Failure] = {}
        self._lock = threading.Lock()
        self.roles: Roles | None = None
        self.problem: Exception = no_champion(settings.workspace)
        """Why there are no roles, or why the last version could not be loaded."""

    @property
    def problems(self) -> tuple[str, ...]:
        return tuple(failure.message for failure in list(self._failed.values()))

    def refresh(self) -> None:
        """Loads what is new. Slow then, so it is not for the thread that scores."""
        with self._lock:
            self._withdraw_canary()
            routing, generation = self._registry.routing(), self._store.current()
            old = self.roles

            def ranker(version: str | None) -> Ranker | None:
                return self._ranker(version, generation, routing) if version else None

            # A new replica has no old version in memory, so it looks among the earlier champions.
            fallbacks = [old.champion.version] if old else reversed(routing.earlier)
            champion = next(filter(None, map(ranker, [routing.champion, *fallbacks])), None)
            if champion is None:
                return
            canary, shadow = ranker(routing.canary), ranker(routing.shadow)
            watch = CanaryWatch(self._settings.config.canary)
            if old and old.canary and old.canary.version == routing.canary:
                watch = old.watch
            self.roles = Roles(champion, canary, routing.share, watch, shadow)
            # The rollback target stays warm, so that going back to it is immediate.
            needed = routing.needed | {champion.version}
            self._warm = {name: each for name, each in self._warm.items() if name in needed}
            self._failed = {name: each for name, each in self._failed.items() if name in needed}
            self._metrics.loaded.clear()
            for role, each in self.roles.named().items():
                self._metrics.loaded.labels(each.version, role).set(1)

    def _ranker(self, version: str, generation: Generation, routing: Routing) -> Ranker | None:
        old = self._warm.get(version)
        if old and _is_fresh(old.facts, generation):
            return old
        attempt = (routing.sequence, generation.publication.generation)
        failed = self._failed.get(version)
        if failed and failed.attempt == attempt and time.monotonic() < failed.when + _RETRY_SECONDS:
            return old
        try:
            settings = self._settings
            device = "cuda" if settings.config.gpus else "cpu"
            bundle = self._registry.bundle(version)
            model = old.model if old else load_bundle(bundle, settings.precision, device)
            shared = (each.facts for each in self._warm.values() if each.facts.spec == model.spec)
            facts = next((each for each in shared if _is_fresh(each, generation)), None)
            facts = facts or Facts(self._store, generation, model.spec)
            ranker = Ranker(version, model, facts, settings.config)
            if old is None:
                ranker.warm()
        except StoreUnavailable:
            raise
        except Exception as error:
            self.problem = RanklineError(f"Version {version} cannot be served: {error}")
            self._failed[version] = _Failure(attempt, time.monotonic(), str(self.problem))
            self._metrics.errors.labels(version, "load").inc()
            log.error("%s", self.problem, exc_info=not isinstance(error, RanklineError))
            return old
        self._failed.pop(version, None)
        self._warm[version] = ranker
        return ranker

    def _withdraw_canary(self) -> None:
        roles = self.roles
        if roles and roles.canary and roles.watch.breach:
            version = roles.canary.version
            reason = f"canary {version} was rolled back: {roles.watch.breach}"
            ended = {"canary": None, "share": 0.0}
            self._registry.move(reason, lambda old: ended if old.canary == version else {})
            self.roles = Roles(roles.champion, None, 0.0, roles.watch, roles.shadow)
            log.error("The %s.", reason)


def _is_fresh(facts: Facts, generation: Generation) -> bool:
    """Also reads what was posted, so that an idle replica does not fall behind."""
    if facts.generation is not generation:
        return False
    try:
        facts.catch_up()
    except Superseded:
        return False
    return True
