"""What an architecture is given and what it returns. It knows nothing of tables, sharding or Ray.

Shapes: S samples (users), T history tokens, C candidates, F fields, D width, L tasks.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from ..features.arrays import Ints
from ..features.layout import Origin, Task
from ..features.section import Section

Place = Literal["user", "history", "candidate"]


@dataclass(frozen=True)
class Field:
    """One input that can be embedded. A numeric feature is embedded by its quantile bucket."""

    name: str
    kind: Literal["categorical", "bucket", "tags", "action", "age"]
    origin: Origin
    distinct: int = 0
    """About how many different values the training data held."""


@dataclass(frozen=True)
class Schema:
    """The fields of each place. `history` is empty for a project without one."""

    user: tuple[Field, ...]
    history: tuple[Field, ...]
    candidate: tuple[Field, ...]
    user_dense: tuple[Origin, ...]
    """Where each column of `Inputs.user_dense` comes from."""
    candidate_dense: tuple[Origin, ...]
    tasks: tuple[Task, ...]


@dataclass(frozen=True)
class Values:
    """One integer for each row and field of the schema, on the host; tags are joined into one."""

    user_SF: Ints
    history_TF: Ints
    candidate_CF: Ints
    sample_C: Ints


@dataclass(frozen=True)
class Lookup:
    """Asks for the embeddings of some fields of one place, as [rows, fields, width].

    Look-ups with the same `table` and `width` share the vectors of fields with the same name.
    Tags are averaged, and an empty bag is zero. `fields` may be empty.
    """

    place: Place
    fields: tuple[str, ...]
    width: int
    table: str = "main"
    keys: Callable[[Values], Ints] | None = None
    """Makes [rows, any count] keys of its own, such as codebook addresses, instead of `fields`."""


@dataclass(frozen=True)
class Inputs:
    """One batch. A sample's history tokens are contiguous and oldest first, as are its candidates.

    Embeddings and dense values are fp32; training and scoring apply autocast around `forward`.
    They and `sample` are on the model's device. The offsets and counts stay on the host.
    """

    embedded: Mapping[str, Tensor]
    """The answer to each of the architecture's `lookups`, by name."""
    user_dense: Tensor
    """[S, columns] standardised logs of the numeric features, then vectors; 0 where missing."""
    candidate_dense: Tensor
    """[C, columns]"""
    history_offsets: Tensor
    """[S + 1]"""
    history_visible: Tensor
    """[T] how many of its sample's leading history tokens a token reads, besides itself."""
    long: Tensor
    """[S] how many of the sample's tokens are long history; the rest are real-time."""
    candidate_offsets: Tensor
    """[S + 1]"""
    visible: Tensor
    """[C] how many of its sample's leading history tokens a candidate may read."""
    sample: Tensor
    """[C] the sample that each candidate belongs to."""
    values: Values


@dataclass(frozen=True)
class Output:
    """For an architecture that adds terms to the loss."""

    logits: Tensor
    """[C, L]"""
    auxiliary_logits: Tensor | None = None
    """[C, L] trained on the same labels, and never served."""
    penalty: Tensor | None = None
    """A scalar that depends on the parameters alone."""


@dataclass(frozen=True)
class Context:
    """What an architecture worked out from one sample's profile and leading history tokens."""

    tokens: int
    """How many history tokens it covers: all of the long history, and maybe real-time ones."""
    tensors: tuple[Tensor, ...]

    @property
    def nbytes(self) -> int:
        return sum(tensor.untyped_storage().nbytes() for tensor in self.tensors)


class Architecture(nn.Module):
    """Subclass this, fill `lookups` in `__init__`, and return fp32 [C, L] logits from `forward`."""

    Options: ClassVar[type[Section]] = Section
    """The keys that the project file's `model` section may set, besides `name` and `size`."""
    sizes: ClassVar[Mapping[str, Mapping[str, object]]] = {}
    """The options that each `size` stands for."""
    caches_context: ClassVar[bool] = False
    """Whether `extend` is implemented."""

    def __init__(self, schema: Schema, options: Any) -> None:
        super().__init__()
        self.schema = schema
        self.lookups: dict[str, Lookup] = {}
        self.learning_rate_scale = 1.0
        """Multiplies the default learning rate of this module's parameters."""

    def forward(self, inputs: Inputs) -> Tensor | Output:
        raise NotImplementedError

    def extend(self, inputs: Inputs, context: Context | None) -> tuple[Tensor, Context]:
        """Scores one sample as `forward` does, without repeating the work that `context` holds.

        The context must come from a sample with the same profile, cut and leading tokens. `inputs`
        then holds only the history tokens after those, while `long`, `visible` and
        `history_visible` still count from the sample's first token. The context returned covers
        every token; the one passed in is left as it was.
        """
        raise NotImplementedError

    def compilable(self) -> list[nn.Module]:
        """The parts that are pure tensor arithmetic, and so worth giving to `torch.compile`."""
        return []
