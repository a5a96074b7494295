"""The embedding spectra of a version, worked out once and then kept beside its bundle."""

from ...features.errors import RanklineError
from ...models.records import FieldSpectrum, Record
from ...models.registry import Registry
from ...models.storage import Folder

_NAME = "collapse.json"
_MOST_BYTES = 2**30


class Collapse(Record):
    fields: tuple[FieldSpectrum, ...] = ()
    note: str = ""
    """Why there are no fields."""


def collapse(registry: Registry, version: str) -> Collapse:
    if stored := Collapse.load(registry.files(version), _NAME):
        return stored
    bundle = registry.bundle(version)
    if _size(bundle) > _MOST_BYTES:
        return Collapse(note="The model is over 1 GiB. `rankline diagnose` measures it.")

    from ...models.bundle import load_bundle
    from ...models.diagnostics import diagnose

    try:
        fields = diagnose(load_bundle(bundle, precision="fp32")).fields
    except RanklineError as error:
        return Collapse(note=str(error))
    found = Collapse(fields=tuple(FieldSpectrum(**each.model_dump()) for each in fields))
    registry.files(version).write(_NAME, found.encode())
    return found


def _size(folder: Folder) -> int:
    filesystem, root = folder.arrow()
    entries = filesystem.get_file_info([f"{root}/{name}" for name in folder.files()])
    return sum(entry.size or 0 for entry in entries)
