"""The `sources` and `tables` sections of the project file."""

import codecs
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..features.section import Duration, Section

ColumnKind = Literal["text", "number", "time"]


class Source(Section):
    """Where one kind of raw file is, and how it is written."""

    path: Annotated[str, Field(min_length=1)]
    """A file, folder, glob or Delta table, on disk or under `s3://`."""
    delimiter: Annotated[str, Field(pattern=r"^[\x01-\x09\x0b\x0c\x0e-!#-\x7f]$")] | None = None
    """Left out: whichever of comma, tab, semicolon and bar the header uses."""
    quoted: bool = True
    """False for delimited files in which `"` is an ordinary character."""
    encoding: str = "utf-8"
    columns: tuple[str, ...] | None = None
    """The column names of delimited files that have no header."""
    time_format: str | None = None
    """A pattern such as `%d/%m/%Y %H:%M`, or the unit of epoch times: `s`, `ms`, `us` or `ns`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers written with commas. The other mark groups thousands."""
    keep: dict[str, ColumnKind] = {}
    """Columns to store beside those that labels and features name, each with its kind."""

    @field_validator("delimiter", mode="before")
    @classmethod
    def _tab_may_be_spelt_out(cls, value: object) -> object:
        return "\t" if value in ("\\t", "tab") else value

    @field_validator("encoding")
    @classmethod
    def _encoding_exists(cls, value: str) -> str:
        try:
            "".encode(value)
        except LookupError:
            raise ValueError(f'"{value}" is not an encoding; try utf-8, cp1252 or utf-16') from None
        return codecs.lookup(value).name


class Log(Source):
    """A source whose rows are things that happened."""

    user: str | None = None
    item: str | None = None
    time: str | None = None
    request: str | None = None
    """The column that ties together the items of one response."""
    arrival: str | None = None
    """When the row reached the log. A sample does not see an action that had not arrived."""
    unique: tuple[str, ...] = ()
    """Rows that repeat these columns are one row: the earliest."""
    anonymous: tuple[str, ...] = ()
    """User values that mean nobody was signed in, `""` for none. Such rows share no history."""

    @model_validator(mode="after")
    def _options_have_their_columns(self) -> Self:
        if self.arrival and not self.time:
            raise ValueError("arrival needs time")
        if self.anonymous and not self.user:
            raise ValueError("anonymous needs user")
        return self


class Impressions(Log):
    """One row for each item shown. A flat table may leave out `user`, `item` or `time`."""

    weight: str | None = None
    """A column of row weights."""
    version: str | None = None
    """The column that logs which model version served the row."""


class Events(Log):
    """Clicks, orders and so on, logged on their own."""

    user: str
    item: str
    time: str
    action: str
    """The column that names the action."""


class Entities(Source):
    """The attributes of users or of items."""

    key: str
    time: str | None = None
    """When each row took effect. Left out, the files are a snapshot."""


class Sources(Section):
    """The `sources` section."""

    impressions: Impressions
    events: Events | None = None
    users: Entities | None = None
    items: Entities | None = None

    @model_validator(mode="after")
    def _sources_can_be_joined(self) -> Self:
        needs = {"events": ("user", "item", "time"), "users": ("user",), "items": ("item",)}
        for name, source in self.named().items():
            timed = ("time",) if isinstance(source, Entities) and source.time else ()
            for key in (*needs.get(name, ()), *timed):
                if getattr(self.impressions, key) is None:
                    raise ValueError(f"sources.{name} needs sources.impressions.{key}")
        return self

    @model_validator(mode="after")
    def _logs_share_anonymous_values(self) -> Self:
        # A guest who is nobody in one log and a user in the other would never be credited a click.
        if self.events is not None:
            values = tuple(dict.fromkeys(self.impressions.anonymous + self.events.anonymous))
            for name, log in (("impressions", self.impressions), ("events", self.events)):
                object.__setattr__(self, name, log.model_copy(update={"anonymous": values}))
        return self

    def named(self) -> dict[str, Log | Entities]:
        """The sources that are set, by the name of their table."""
        return {name: source for name, source in self if source is not None}

    def rooted(self, directory: Path) -> Self:
        """These sources with relative paths starting at `directory`."""
        return self.model_copy(
            update={
                name: source.model_copy(
                    update={"path": str(directory / Path(source.path).expanduser())}
                )
                for name, source in self.named().items()
                if "://" not in source.path
            }
        )


class TablesConfig(Section):
    """The `tables` section: how long the workspace keeps data."""

    retention: Duration | None = None
    """Whole months of logs older than this, and than the features' look-back, are dropped."""
    vacuum_after: Duration = "1d"
    """How long a replaced file stays for readers. Kept models' files stay however old."""
