"""The `gate` section of the project file."""

import datetime as dt
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from ...features.section import Section


class GateConfig(Section):
    """The limits that a new model must meet before it takes traffic."""

    enabled: bool = True
    """False passes every model unchecked."""
    tasks: tuple[str, ...] = ()
    """Labels that are judged besides the main one."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    """The level of the paired intervals."""
    loss_margin: NonNegativeFloat = 0.0
    """How much worse than the champion's the loss may be shown to be, as a share of it."""
    auc_margin: NonNegativeFloat = 0.0
    """How much lower than the champion's the AUC and the request GAUC may be shown to be."""
    calibration: tuple[PositiveFloat, PositiveFloat] = (0.8, 1.25)
    """The range of predicted over observed. Outside it, a model must not be the worse one."""
    min_auc: Annotated[float, Field(ge=0, le=1)] | None = None
    """A floor for the main task's AUC."""
    skew: bool = True
    """Replay a sample of requests through the serving code, and refuse on any difference."""
    quarantine: bool = True
    """Set aside days on which a good champion falls to chance."""
    release: tuple[dt.date, ...] = ()
    """Days that are never quarantined."""

    @model_validator(mode="after")
    def _range_holds_one(self) -> Self:
        if not self.calibration[0] <= 1 <= self.calibration[1]:
            raise ValueError("calibration is a range around 1, such as [0.8, 1.25]")
        return self
