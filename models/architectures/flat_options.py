"""The options that every flat model takes, whatever it does with the fields."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from ...features.section import Section
from .layers import Count, Dropout, Layers, Width

MAX_SETS = 20_000


class Search(Section):
    """How `sequence: sim` picks from the long history."""

    kind: Literal["soft", "hard"] = "soft"
    """By a learned likeness to the candidate, or the latest actions in its category."""
    keep: Width = 50
    by: str | None = None
    """The category of a hard search. Left out, the first categorical item column."""


class HCNetOptions(Section):
    """A memory of field crosses: hashed codewords, restored to vectors and shrunk to the fields."""

    orders: Annotated[tuple[Literal[2, 3, 4], ...], Field(min_length=1)] = (2,)
    """How many fields a cross joins."""
    codewords: Annotated[int, Field(ge=1, le=2**40)] = 1_000_000
    hashes: Annotated[int, Field(ge=1, le=8)] = 2
    codebook: Literal["shared", "per_hash"] = "shared"
    """Whether the hashes address one codebook, or each has `codewords` of its own."""
    codeword_width: Width | None = None
    """Left out, the embeddings' width."""
    restore: Literal["linear", "attentive"] = "linear"
    key_fields: Literal["all"] | Count | tuple[str, ...] | None = None
    """Keep the crosses that hold one of these fields. A number takes the fields with the most
    distinct values (FNR); `rankline diagnose` ranks them by attention (FAR)."""
    max_sets: Annotated[int, Field(ge=1, le=MAX_SETS)] = 128
    """Without `key_fields`, about how many crosses of each order are kept."""
    shrink_width: Width = 128
    """The hidden width of the network that weighs the crosses."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the hash functions."""


class FieldOptions(Section):
    """How features become rows of equal width."""

    width: Width = 16
    """The width of each field's embedding."""
    widths: dict[str, Width] = Field(default_factory=dict)
    """Other widths for some fields. A multiple of `width` gives several rows; a narrower field
    joins the numeric features in the bottom MLP."""
    numeric: Literal["auto", "fields", "joined", "dense"] = "auto"
    """Numeric values always enter the bottom MLP. Their buckets are also fields of their own
    (`fields`), narrow inputs of that MLP (`joined`) or left out (`dense`). `auto` is `fields` for
    up to 16 numeric features, and `joined` above that."""
    bottom: Layers = (256,)
    """The hidden layers of the bottom MLP."""
    bottom_rows: Count = 4
    bottom_relu: bool = False
    sequence: Literal["attention", "sim", "mean"] = "attention"
    """How a candidate sums up the history that it sees."""
    attention_width: Width = 32
    """The width of each head."""
    attention_heads: Count = 2
    search: Search = Search()
    hcnet: HCNetOptions | None = None

    @field_validator("hcnet", mode="before")
    @classmethod
    def _true_takes_the_defaults(cls, value: Any) -> Any:
        return {} if value is True else None if value is False else value


class FlatOptions(FieldOptions):
    hidden: Layers = (512, 256, 128)
    """The layers of the main MLP."""
    dropout: Dropout = 0.0
    first_order: bool = False
    """Add a linear model of the features to the logits."""


Sizes = Mapping[str, Mapping[str, object]]

_SIZES: Sizes = {
    "tiny": {"width": 8, "hidden": (64, 32), "bottom": (32,), "attention_width": 8},
    "small": {},
    "medium": {"width": 32, "hidden": (1024, 512, 256), "bottom": (512,), "attention_width": 64},
    "large": {"width": 64, "hidden": (2048, 1024, 512), "bottom": (1024,), "attention_width": 128},
}


def flat_sizes(**own: Mapping[str, object]) -> Sizes:
    """A flat model's four sizes, with what this one adds to each. `small` is its defaults."""
    return {size: {**shared, **own.get(size, {})} for size, shared in _SIZES.items()}
