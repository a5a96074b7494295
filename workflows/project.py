"""The project file. Each section belongs to the part that uses it; this composes them."""

import zoneinfo
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PrivateAttr, field_validator

from ..features.config import FeaturesConfig, Label
from ..features.errors import UsageError
from ..features.hints import nearest
from ..features.section import Section
from ..models.architectures.catalog import OptionError, check_model
from ..models.config import ModelConfig, Precision
from ..models.registry_config import RegistryConfig
from ..models.storage import Folder
from ..models.training.config import TrainConfig
from ..pipeline.checks.config import ChecksConfig
from ..pipeline.config import Sources, TablesConfig
from ..pipeline.training.config import GateConfig
from ..serving.config import ServeConfig
from .yaml_file import YamlFile

if TYPE_CHECKING:
    from ..features.spec import FeatureSpec


class Project(Section):
    """A Rankline project. Relative paths start at the file's folder."""

    name: str = "rankline"
    workspace: str = "workspace"
    """All tables, models and run state: a folder or `s3://bucket/prefix`."""
    timezone: str = "UTC"
    """Where a day starts; also the zone of times written without one."""
    sources: Sources
    labels: Annotated[dict[str, Label], Field(min_length=1)]
    """One model output each; the first is the main task."""
    features: FeaturesConfig = FeaturesConfig()
    tables: TablesConfig = TablesConfig()
    checks: ChecksConfig = ChecksConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    gate: GateConfig = GateConfig()
    registry: RegistryConfig = RegistryConfig()
    serve: ServeConfig = ServeConfig()
    precision: Precision = "auto"
    """`auto` is bf16 where the hardware has it."""
    schedule: str = "0 3 * * *"
    """The cron line of `rankline schedule`, in `timezone`."""
    webhook: Annotated[str, Field(pattern=r"^https?://")] | None = None
    """Where to post a run that fails or is refused."""

    _file: YamlFile = PrivateAttr(YamlFile(Path("rankline.yaml"), {}, {}))

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            zoneinfo.ZoneInfo(name)
        except (KeyError, OSError, ValueError):
            zones = sorted(zoneinfo.available_timezones())
            hint = nearest(name, zones, otherwise="Write it like Asia/Shanghai.")
            raise ValueError(f'"{name}" is not a time zone. {hint}') from None
        return name

    @field_validator("workspace")
    @classmethod
    def _is_a_folder(cls, workspace: str) -> str:
        if "://" in workspace and not workspace.startswith("s3://"):
            raise ValueError(f'"{workspace}" is neither a folder nor s3://bucket/prefix.')
        return workspace

    @field_validator("schedule")
    @classmethod
    def _is_a_cron_line(cls, line: str) -> str:
        from croniter import croniter

        if not croniter.is_valid(line):
            raise ValueError(f'"{line}" is not a cron line; "0 3 * * *" is daily at 03:00.')
        return line

    @property
    def file(self) -> YamlFile:
        return self._file

    @property
    def directory(self) -> Path:
        return self._file.path.absolute().parent

    @property
    def folder(self) -> Folder:
        """The workspace."""
        if self.workspace.startswith("s3://"):
            return Folder(self.workspace.rstrip("/"))
        return Folder(str((self.directory / Path(self.workspace).expanduser()).resolve()))

    def spec(self) -> "FeatureSpec":
        """The feature and label settings, with every default worked out."""
        from ..features.resolve import resolve

        sources, impressions = self.sources, self.sources.impressions
        return resolve(
            self.features,
            self.labels,
            timezone=self.timezone,
            user_id=impressions.user,
            item_id=impressions.item,
            user_key=sources.users.key if sources.users else None,
            item_key=sources.items.key if sources.items else None,
            timed=impressions.time is not None,
            requests=impressions.request is not None,
            events=sources.events is not None,
            weight=impressions.weight,
            version=impressions.version,
        )

    def check_model(self) -> None:
        """Refuses a mistake in the model's options. If there are any, this imports PyTorch."""
        if self.model.options or self.model.file or self.model.size.startswith("paper"):
            try:
                check_model(self.model, self.model.source(self.directory))
            except OptionError as error:
                raise UsageError(f"{self._file.place(error.keys)}: {error}") from None


def load_project(
    path: Path | str = "rankline.yaml",
    overrides: Sequence[str] | None = None,
    *,
    check_model: bool = True,
) -> Project:
    """Reads a project file, with `key.path=value` overrides."""
    path = Path(path).absolute()
    if not path.is_file():
        raise UsageError(
            f"There is no project file at {path}.\n"
            "Name one with -f, draft one with `rankline init PATH...`, or try `rankline demo`."
        )
    file = YamlFile.read(path, overrides or ())
    project = file.parse(Project)
    project = project.model_copy(update={"sources": project.sources.rooted(path.parent)})
    project._file = file
    try:
        project.spec()
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    if check_model:
        project.check_model()
    return project
