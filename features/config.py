"""The `labels` and `features` sections of the project file, as users write them."""

from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from .section import Duration, Section

IMPRESSION = "impression"
"""The action that every impression row adds to its user's timeline."""


def _flag_as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


class Label(Section):
    """One model output. It comes from a `column`, an `action` or sampled `negatives`."""

    column: str | None = None
    """The impression column that holds the outcome."""
    at_least: float | None = None
    """The label is 1 where the column reaches this."""
    among: tuple[str, ...] | None = Field(None, alias="in")
    """The label is 1 where the column is one of these."""
    numeric: bool = False
    """Predict an amount, such as watch time, instead of a probability."""
    delay: Duration = "1m"
    """How long after the impression a column's outcome is known."""
    time: str | None = None
    """A column that says when the outcome was known, in place of `delay`."""
    action: str | None = None
    """The action in `events` that makes the label 1."""
    within: Duration = "1d"
    """How long after the impression the action still counts."""
    value: str | None = None
    """The column of `events` whose sum over the credited events is a numeric label."""
    given: str | None = None
    """Another label that must be 1 for this one to be."""
    product: bool = False
    """Predict it as the given label's probability times a conditional one, so never above it."""
    negatives: Annotated[int, Field(ge=1, le=1000)] | None = None
    """For logs with positives only: how many other items to sample for each row."""
    weight: Annotated[float, Field(ge=0)] = 1.0
    """This task's weight in the loss."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if sum(key is not None for key in (self.column, self.action, self.negatives)) != 1:
            raise ValueError("a label takes exactly one of column, action and negatives")
        if self.product and (self.given is None or self.numeric):
            raise ValueError("product is for a 0/1 label with given")
        rules = (self.at_least is not None) + (self.among is not None) + self.numeric
        if rules > 1:
            raise ValueError("a label takes at most one of at_least, in and numeric")
        if self.column is None and (self.at_least, self.among, self.time) != (None, None, None):
            raise ValueError("at_least, in and time belong to a label with a column")
        if self.numeric and self.column is None and self.value is None:
            raise ValueError("a numeric label needs a column, or an action and its value")
        if self.value is not None and not (self.numeric and self.action):
            raise ValueError("value belongs to a label with an action and numeric: true")
        if self.negatives and self.given:
            raise ValueError("a label with negatives cannot take given")
        return self

    @field_validator("among", mode="before")
    @classmethod
    def _flags_are_text(cls, values: Any) -> Any:
        if not isinstance(values, list | tuple):
            return values
        return [_flag_as_text(value) for value in values]


class Columns(Section):
    """The columns of one source that are features."""

    categorical: tuple[str, ...] | None = None
    """Ids and categories. Left out, the user's or item's id."""
    numeric: tuple[str, ...] = ()
    tags: dict[str, str] = Field(default_factory=dict)
    """Columns that hold several values, each with its separator."""
    vectors: dict[str, PositiveInt] = Field(default_factory=dict)
    """Columns that hold a precomputed vector, each with its length."""


class Context(Columns):
    """The columns of the impression row that are features."""

    train_only: dict[str, str] = Field(default_factory=dict)
    """Features known only in logs, such as position, each with the value that scoring uses."""
    clock: bool = True
    """Add the `hour` and `weekday` of the request, in the project's zone."""

    @field_validator("train_only", mode="before")
    @classmethod
    def _flags_are_text(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {name: _flag_as_text(value) for name, value in values.items()}


class History(Section):
    """The user's past actions, as a sequence."""

    actions: tuple[str, ...] | None = None
    """Left out, the labels' actions."""
    length: Annotated[int, Field(ge=0, le=16_384)] = 256
    """How many actions are kept from before a sample's window."""
    realtime: Annotated[int, Field(ge=0, le=4096)] = 64
    """How many actions inside the window a sample holds before a new one starts."""
    max_age: Duration = "365d"


class Cross(Section):
    """Counts of this user's past with things like the candidate."""

    by: str
    """`user`, `item` or a categorical item column."""
    count: tuple[str, ...] | None = None
    """Left out, impressions and the labels' actions."""
    over: tuple[Duration, ...] = ("1h", "7d", "30d")
    rates: bool = True
    """Add each action's smoothed share of the impressions, where impressions are counted."""
    recency: bool = True
    """Add the seconds since each action last happened, within the longest window."""


class ItemStats(Section):
    """Counts of all users' past with the candidate, over whole days."""

    by: str = "item"
    """`item`, or a categorical item column such as the author."""
    count: tuple[str, ...] | None = None
    """Left out, impressions and the labels' actions."""
    over: tuple[Duration, ...] = ("7d",)
    rates: bool = True
    """Add each action's smoothed share of the impressions, where impressions are counted."""


class Smoothing(Section):
    """A rate is `(count + prior * strength) / (impressions + strength)`."""

    prior: Annotated[float, Field(ge=0, le=1)] = 0.1
    strength: Annotated[float, Field(gt=0)] = 2.0


class FeaturesConfig(Section):
    """The `features` section. `[]` turns a part off."""

    user: Columns = Columns()
    item: Columns = Columns()
    context: Context = Context()
    history: History = History()
    cross: tuple[Cross, ...] | None = None
    """Left out: by user, by item and by each categorical item column."""
    item_stats: tuple[ItemStats, ...] | None = None
    """One entry or a list. Left out: by item."""
    id_crosses: tuple[Annotated[tuple[str, ...], Field(min_length=2)], ...] = ()
    """Sets of categorical features whose combined value gets an embedding of its own."""
    smoothing: Smoothing = Smoothing()
    max_candidates: Annotated[int, Field(ge=1, le=10_000)] = 512
    """A stored sample with more candidates is split."""

    @field_validator("user", "item", "context", "history", mode="before")
    @classmethod
    def _empty_list_turns_off(cls, value: Any, info: Any) -> Any:
        off = {"history": {"actions": []}, "context": {"clock": False}}
        return off.get(info.field_name, {"categorical": []}) if value == [] else value

    @field_validator("item_stats", mode="before")
    @classmethod
    def _one_entry_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, dict) else value
