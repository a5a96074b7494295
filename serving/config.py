"""The `serve` section of the project file."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, PositiveInt, field_validator, model_validator

from ..features.section import Duration, Section

EMBEDDED = "embedded"
Share = Annotated[float, Field(ge=0, le=1)]


class Autoscaling(Section):
    """A number of replicas that follows the load."""

    min: PositiveInt = 1
    max: PositiveInt
    target_requests: Annotated[float, Field(gt=0)] = 4.0
    """How many requests each replica should have in hand, on average."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.max < self.min:
            raise ValueError(f"max ({self.max}) is below min ({self.min})")
        return self


class CanaryLimits(Section):
    """A canary that breaches one of these over its latest `requests` is rolled back."""

    requests: Annotated[int, Field(ge=10, le=100_000)] = 200
    """How many of a replica's latest canary requests are judged."""
    max_error_share: Share = 0.01
    max_latency: Duration | None = None
    """The limit on the 95th percentile of the time that the canary spends on a request."""
    max_slowdown: Annotated[float, Field(ge=1)] = 3.0
    """The limit on that percentile as a multiple of the champion's, once it is over 50 ms."""


def _is_a_redis_url(url: str) -> bool:
    try:
        return url.startswith(("redis://", "rediss://")) and urlsplit(url).port != 0
    except ValueError:
        return False


class ServeConfig(Section):
    """The online store and the endpoint."""

    store: str = EMBEDDED
    """`embedded`, or the `redis://` URL of a Redis or Valkey server."""
    store_path: str | None = None
    """The local folder of the embedded store. Left out, `store` in the workspace."""
    replay: Duration = "7d"
    """How long before the published logs end a request's `time` may lie."""
    remember_ids: Duration = "3d"
    """How long, at least, a posted event's `id` is remembered."""

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65_535)] = 8000
    detached: bool = True
    """Whether `deploy` keeps an endpoint running on an existing cluster."""
    replicas: PositiveInt | Autoscaling = 1
    """A number, or `{min, max}` to follow the load."""
    cpus: Annotated[float, Field(ge=0)] | None = None
    """Cores reserved for each replica. Left out, a replica reserves none and uses one."""
    gpus: Annotated[float, Field(ge=0, le=1)] = 0
    """The share of a GPU reserved for each replica."""
    max_pending: PositiveInt = 128
    """How many requests a replica holds before it answers 503. 1,000 items count as one."""
    cache_mb: Annotated[int, Field(ge=0)] = 256
    """Each replica's memory for users' cached contexts. 0 turns the cache off."""

    blend: dict[str, Annotated[float, Field(allow_inf_nan=False)]] = Field(default={})
    """Each task's weight in `score`. Left out, `score` is the main task."""
    blend_by: Literal["sum", "product"] = "sum"
    """`sum` adds weight x prediction; `product` multiplies prediction ** weight."""
    log_share: Share = 0.0
    """The share of requests that are logged with their features and scores."""
    canary: CanaryLimits = CanaryLimits()

    @field_validator("store")
    @classmethod
    def _is_a_known_store(cls, store: str) -> str:
        if store != EMBEDDED and not _is_a_redis_url(store):
            raise ValueError('write "embedded" or a URL such as redis://localhost:6379/0')
        return store

    @property
    def least_replicas(self) -> int:
        return self.replicas.min if isinstance(self.replicas, Autoscaling) else self.replicas
