"""What every section of the project file is built from."""

import hashlib
import re
from typing import Annotated, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, field_validator
from pydantic_core import PydanticUseDefault

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": HOUR_MS, "d": DAY_MS}


class Section(BaseModel):
    """Immutable settings that refuse unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        serialize_by_alias=True,
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _empty_is_default(cls, value: object, info: ValidationInfo) -> object:
        """YAML reads a section with nothing but comments under it as null."""
        if value is None and not (field := cls.model_fields[str(info.field_name)]).is_required():
            kind = get_origin(field.annotation) or field.annotation
            if isinstance(kind, type) and issubclass(kind, Section | dict):
                raise PydanticUseDefault
        return value

    def fingerprint(self) -> str:
        """A short hash that changes when any setting does."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]


def milliseconds(duration: str) -> int:
    """The length of a duration such as `30s`, `5m`, `1h` or `7d`."""
    match = re.fullmatch(r"([0-9]{1,9})(ms|s|m|h|d)", duration)
    if match is None:
        raise ValueError(f'"{duration}" is not a duration; write it like 30s, 5m, 1h or 7d')
    return int(match[1]) * _UNIT_MS[match[2]]


def _checked(duration: str) -> str:
    milliseconds(duration)
    return duration


# Kept as written, because feature names repeat it: `click_by_category_7d`.
Duration = Annotated[str, AfterValidator(_checked)]
