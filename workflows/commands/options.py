"""The options that several commands share."""

import datetime as dt
from pathlib import Path
from typing import Annotated

import typer

from ...features.errors import UsageError

DEFAULT_FILE = Path("rankline.yaml")


def parse_day(text: str) -> dt.date:
    try:
        return dt.date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f'"{text}" is not a day; write it like 2026-03-14.') from None


def check_order(first: dt.date | None, last: dt.date | None) -> None:
    if first and last and first > last:
        raise UsageError(f"--from {first} is after --to {last}. Swap them.")


ProjectFile = Annotated[Path, typer.Option("--file", "-f", help="The project file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY.PATH=VALUE", help="Override a key of the project file."),
]
ParquetFile = Annotated[Path, typer.Option("--output", "-o", help="The Parquet file to write.")]
Date = Annotated[
    dt.date | None,
    typer.Option(
        "--date", parser=parse_day, metavar="DAY", help="Use logs up to and including DAY."
    ),
]
FirstDay = Annotated[
    dt.date | None, typer.Option("--from", parser=parse_day, metavar="DAY", help="The first day.")
]
LastDay = Annotated[
    dt.date | None, typer.Option("--to", parser=parse_day, metavar="DAY", help="The last day.")
]
