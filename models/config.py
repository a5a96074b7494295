"""The `model` section of the project file."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, model_validator

from ..features.errors import UsageError
from ..features.hints import closest
from ..features.section import Section
from .architectures.catalog import ARCHITECTURES

Precision = Literal["auto", "fp32", "bf16"]
Size = Literal["tiny", "small", "medium", "large", "paper-small", "paper-medium", "paper-large"]


class ModelConfig(Section):
    """Which architecture to train. Any other key is one of that architecture's options.

    The options are declared beside the architecture, which imports PyTorch, so they are checked by
    `catalog.check_model` and not here.
    """

    model_config = ConfigDict(extra="allow")

    name: str = "mtgr"
    """A built-in architecture, or a class in `file`."""
    size: Size = "small"
    """A set of options, which the other keys override. The `paper-` sizes are MTGR's."""
    file: str | None = None
    """A Python file that holds an architecture of your own."""

    @model_validator(mode="after")
    def _names_an_architecture(self) -> Self:
        if self.file is not None and "name" not in self.model_fields_set:
            raise ValueError(f"set name to the class in {self.file} that should be trained")
        if self.file is None and self.name not in ARCHITECTURES:
            meant = closest(self.name, ARCHITECTURES, str.lower)
            hint = f'did you mean "{meant}"? ' if meant else ""
            raise ValueError(
                f'"{self.name}" is not a model; {hint}the names are {", ".join(ARCHITECTURES)}. '
                "For a class of your own, also set file"
            )
        return self

    @property
    def options(self) -> dict[str, Any]:
        """The architecture's options, as written."""
        return dict(self.model_extra or {})

    def source(self, directory: Path) -> str | None:
        """The text of the user's own file, or None for a built-in architecture."""
        if self.file is None or self.name in ARCHITECTURES:
            return None
        path = directory / self.file
        try:
            return path.read_text(encoding="utf-8")
        except (OSError, UnicodeDecodeError) as error:
            raise UsageError(
                f"model.file: cannot read {path}: {error}.\n"
                "Name a Python file, starting from the project file's folder."
            ) from error
