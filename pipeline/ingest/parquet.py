"""Reads the wanted columns of a Parquet file, a bounded batch at a time."""

from collections.abc import Iterable, Iterator
from functools import partial

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...features.arrays import Ints
from .listing import SourceFile, locate
from .raw import Piece, Raw, find_columns, require_columns
from .schema import Reading

_BATCH_VALUES = 2_000_000


def open_parquet(file: SourceFile) -> pq.ParquetFile:
    filesystem, path = locate(file.path)
    # A buffer makes Arrow read a page at a time, however large the row groups are.
    return pq.ParquetFile(
        filesystem.open_input_file(path),
        pre_buffer=False,
        buffer_size=1 << (22 if "://" in file.path else 18),
        coerce_int96_timestamp_unit="ms",
    )


def leaves(fields: Iterable[pa.Field], above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The names that lead to each column, through structs."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from leaves(field.type, (*above, field.name))
        else:
            yield (*above, field.name)


def read_parquet(piece: Piece, reading: Reading) -> Iterator[Raw]:
    with open_parquet(piece.file) as parquet:
        routes = list(leaves(parquet.schema_arrow))
        names = [".".join(route) for route in routes]
        if parquet.metadata.num_rows == 0:
            return
        require_columns(piece.file, reading, names)
        found = find_columns(piece.file, reading.source_names, names)
        # Spark's and Hive's old timestamp type is an instant, though it names no zone.
        instants = {each.path for each in parquet.schema if each.physical_type == "INT96"}
        width = sum(column.width for column in reading.columns)
        for batch in parquet.iter_batches(
            min(max(_BATCH_VALUES // width, 256), 131_072),
            range(*piece.span) if piece.span else None,
            sorted({names[position] for position in found.values()}) or names[:1],
            use_threads=False,
        ):
            columns = {}
            for name, position in found.items():
                top, *below = routes[position]
                values = pc.struct_field(batch[top], below) if below else batch[top]
                if names[position] in instants:
                    values = values.view(pa.timestamp("ms", "UTC"))
                columns[name] = values
            yield Raw(len(batch), columns, partial(as_json, columns))


def as_json(columns: dict[str, pa.Array], rows: Ints) -> pa.Array:
    """Rows that never were text, as JSON objects."""
    chosen = {name: values.take(rows) for name, values in columns.items()}
    for name, values in chosen.items():
        if pa.types.is_temporal(values.type):
            chosen[name] = values.cast(pa.string())
    records = pa.table(chosen).to_pylist()
    return pa.array([orjson.dumps(record, default=str) for record in records], pa.string())
