"""Refuses a source that was read without a fault but gave nothing that the project can use."""

from collections import Counter

from ...features.errors import Refused, UsageError
from .formats import column_names, format_of
from .ledger import Ledger
from .listing import Listing
from .raw import Piece, missing_column
from .schema import Reading
from .target import Target


def check_contents(target: Target, ledger: Ledger, listing: Listing, new_settings: bool) -> None:
    """A column may be missing from some files, but one that no file has is a mistake."""
    reading = target.reading
    contents = [each for each in ledger.contents.values() if each.read and not each.posted]
    if not contents:
        if reading.table == "impressions":
            raise Refused(f"{reading.key}: the files at {ledger.path} have no rows.")
        return
    found = {name for content in contents for name in content.columns}
    absent = [each for each in reading.columns if each.wanted and each.source not in found]
    # Under settings that have worked, a replaced file may have stopped logging it.
    if absent and listing.files and new_settings:
        file = listing.files[-1]
        present = column_names(Piece(file, format_of(file, reading)), reading)
        setting = f"{reading.key}.{absent[0].role}" if absent[0].role else "it in the project file"
        raise missing_column(file.path, absent[0].source, present, setting)
    if not any(content.days for content in contents):
        faults = sum((Counter(content.faults) for content in contents), Counter[str]())
        reason = faults.most_common(1)[0][0]
        with target.rejects.open(ledger.rejects[-1].path) as parquet:
            example = next(parquet.iter_batches(1)).to_pylist()[0]
        raise all_rejected(reading, example["file"], reason, example["raw"])


def all_rejected(reading: Reading, path: str, reason: str, example: str) -> UsageError:
    remedy = f"Correct the files or {reading.key}."
    if reason.endswith(("is not a time", "is in the future")):
        remedy = (
            f'Set {reading.key}.time_format to a pattern such as "%d/%m/%Y %H:%M", or to the unit '
            "of an epoch time (s, ms, us or ns)."
        )
    elif reason.endswith("fields"):
        remedy = f"Set {reading.key}.delimiter, or name every column in {reading.key}.columns."
    return UsageError(
        f"{path}: every row is rejected, mostly because: {reason}. For example:\n"
        f"{example[:300]}\n{remedy}"
    )
