"""The `registry` section of the project file."""

from pydantic import PositiveInt

from ..features.section import Section


class Mlflow(Section):
    """Where each judged version's settings, metrics and verdict are also logged."""

    uri: str
    """The tracking server, or a database such as `sqlite:///mlflow.db`."""
    experiment: str | None = None
    """Left out, the project's name."""


class RegistryConfig(Section):
    """How model versions are kept."""

    keep: PositiveInt = 10
    """How many of the newest versions pruning leaves, besides those that routing names."""
    mlflow: Mlflow | None = None
