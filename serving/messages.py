"""The bodies of the HTTP interface. They validate requests and make up the OpenAPI page."""

from typing import Annotated, Any, NotRequired

from pydantic import AllowInfNan, BaseModel, ConfigDict, Field, Tag, ValidationError, with_config
from typing_extensions import TypedDict

from ..features.errors import UsageError

MAX_BODY_BYTES = 32 * 2**20
MAX_CANDIDATES = 10_000
MAX_EVENTS = 10_000
MAX_UPDATES = 10_000
MAX_ID_LENGTH = 4096

_STRICT = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)
# Pydantic puts a union member's tag into the place of an error; this one marks it for removal.
_MEMBER = Tag("|")
# By default every member is tried, and each failure copies the value: slow for 200 candidates.
_FIRST_FIT = Field(union_mode="left_to_right")
_Name = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH), _MEMBER]
_Text = Annotated[str, _MEMBER]
_Whole = Annotated[int, _MEMBER]
_Real = Annotated[float, AllowInfNan(False), _MEMBER]

Id = _Name | _Whole | _Real
Time = _Whole | _Real | _Name
Scalar = _Text | _Whole | _Real | Annotated[bool, _MEMBER] | None
Value = Annotated[Scalar | Annotated[list[Scalar], _MEMBER], _FIRST_FIT]


class BadRequest(UsageError):
    """A mistake in one field of a request."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(field, message)
        self.field, self.message = field, message

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"

    @staticmethod
    def of(error: ValidationError) -> "BadRequest":
        """The first mistake. Of a union's members, the one that got furthest explains it."""
        found = [
            ([str(part) for part in each["loc"] if part != _MEMBER.tag], each["msg"])
            for each in error.errors(include_url=False, include_input=False)
        ]
        first = found[0][0]
        place, message = max(
            (each for each in found if each[0][: len(first)] == first),
            key=lambda each: len(each[0]),
        )
        return BadRequest(".".join(place) or "body", message)


@with_config(_STRICT)
class Candidate(TypedDict):
    item: NotRequired[Id]
    """Left out only in a project whose impressions name no item."""
    context: NotRequired[dict[str, Value]]
    """Context columns of this item alone; they override the request's."""


_Item = Annotated[_Name | Annotated[Candidate, _MEMBER] | _Whole | _Real, _FIRST_FIT]


class UserlessRankRequest(BaseModel):
    model_config = _STRICT

    user: Id | None = None
    items: Annotated[list[_Item], Field(max_length=MAX_CANDIDATES)]
    context: dict[str, Value] = {}
    """Context columns by name. Those that the model does not use are ignored."""
    time: Time | None = None
    """Epoch milliseconds or ISO 8601 text. Left out, now."""
    top_k: Annotated[int, Field(ge=1)] | None = None
    """Return only this many of the best items."""
    explain: bool = False
    """Also return the features that were used."""


class RankRequest(UserlessRankRequest):
    user: Id | None
    """Null for an anonymous visitor."""


@with_config(_STRICT)
class Event(TypedDict):
    user: Id | None
    """Null for an anonymous visitor, whose actions count only in item statistics."""
    item: Id
    action: Id
    time: NotRequired[Time | None]
    """Epoch milliseconds or ISO 8601 text. Left out, now."""
    arrival: NotRequired[Time | None]
    """For replays of logs that have an arrival column: earlier requests do not see the event."""
    id: NotRequired[Id | None]
    """An event that repeats an id counts once, so a request that failed can be sent again."""


class Events(BaseModel):
    model_config = _STRICT

    events: Annotated[list[Event], Field(max_length=MAX_EVENTS)]


@with_config(_STRICT)
class Update(TypedDict):
    values: dict[str, Value]
    """The columns that change, by their names in the source. Null clears one."""
    time: NotRequired[Time | None]
    """When the change takes effect. Left out, now."""


class ItemUpdate(Update):
    item: Id


class UserUpdate(Update):
    user: Id


class ItemUpdates(BaseModel):
    model_config = _STRICT

    items: Annotated[list[ItemUpdate], Field(max_length=MAX_UPDATES)]


class UserUpdates(BaseModel):
    model_config = _STRICT

    users: Annotated[list[UserUpdate], Field(max_length=MAX_UPDATES)]


class RankedItem(TypedDict):
    item: str | None
    score: float
    scores: dict[str, float]
    features: NotRequired[dict[str, Any]]


class Ranking(TypedDict):
    version: str
    items: list[RankedItem]
    features: NotRequired[dict[str, Any]]


class Accepted(TypedDict):
    accepted: int


class Health(TypedDict):
    version: str


class Problem(TypedDict):
    detail: str
    field: NotRequired[str]
