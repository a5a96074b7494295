"""Refuses a source that was read without a fault but gave nothing that the project can use."""

from collections import Counter

from ...features.errors import Refused, UsageError
from .formats import column_names, format_of
from .ledger import Ledger
from .listing import Listing, SourceFile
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
    # Under settings that have worked, a replaced file may have stopped logging it.
    if listing.files and new_settings:
        found = {name for content in contents for name in content.columns}
        require_in_some_file(reading, found, listing.files[-1])
    if not any(content.days for content in contents):
        faults = sum((Counter(content.faults) for content in contents), Counter[str]())
        reason = faults.most_common(1)[0][0]
        with target.rejects.open(ledger.rejects[-1].path) as parquet:
            example = next(parquet.iter_batches(1)).to_pylist()[0]
        raise all_rejected(reading, example["file"], reason, example["raw"])


def require_in_some_file(reading: Reading, found: set[str], file: SourceFile) -> None:
    """`found` are the wanted columns that some file has; `file` shows what there is instead."""
    for column in reading.columns:
        if column.wanted and column.source not in found:
            present = column_names(Piece(file, format_of(file, reading)), reading)
            setting = f"{reading.key}.{column.role}" if column.role else "it in the project file"
            raise missing_column(file.path, column.source, present, setting)


def no_files(reading: Reading, path: str) -> UsageError:
    return UsageError(
        f"{reading.key}.path: there are no files at {path}.\n"
        "Correct the path; a relative one starts at the project file's folder."
    )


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
