"""Arrow's tables as pandas frames: those of Parquet files and datasets, and of polars."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesreg.errors import InputError
from bayesreg.reading.layout import spelt_as_wanted
from bayesreg.reading.table import Table

CHUNK_CELLS = 1_000_000
_LARGE_CELLS = 20_000_000


def index_columns(schema: pa.Schema) -> list[str]:
    """The columns in which pandas stored a frame's index."""
    return [name for name in (schema.pandas_metadata or {}).get("index_columns", []) if name in schema.names]


def arrow_frame(table: pa.Table) -> pd.DataFrame:
    """No whole number is rounded, and categories are sorted unless they are ordered or were ordered by pandas."""
    described = (table.schema.pandas_metadata or {}).get("columns", [])
    from_pandas = {column["field_name"] for column in described if column["pandas_type"] == "categorical"}
    frame = table.to_pandas(ignore_metadata=True, split_blocks=True)
    for at, (field, column) in enumerate(zip(table.schema, table.columns)):
        if pa.types.is_integer(field.type) and column.null_count:
            nullable = pd.UInt64Dtype() if field.type == pa.uint64() else pd.Int64Dtype()
            frame.isetitem(at, column.to_pandas(types_mapper={field.type: nullable}.get).array)
        elif pa.types.is_dictionary(field.type) and not field.type.ordered and field.name not in from_pandas:
            own = frame.iloc[:, at].cat
            frame.isetitem(at, own.reorder_categories(own.categories.sort_values()))
    return frame


def open_parquet(content: str | pa.Buffer, wanted: Collection[str]) -> "ArrowTable":
    """A file, or a folder of parts whose folders may be named column=value."""
    from pyarrow import dataset

    # Pandas teaches Arrow its periods only once it has converted one. Until then they are read as bare counts.
    pa.array(pd.array([], dtype="period[D]"))
    scanning = dataset.ParquetFragmentScanOptions(use_buffered_stream=True, buffer_size=1 << 20, pre_buffer=False)
    parquet = dataset.ParquetFileFormat(default_fragment_scan_options=scanning)
    if isinstance(content, str):
        partitioning = dataset.HivePartitioning.discover(infer_dictionary=True)
        found = dataset.dataset(content, format=parquet, partitioning=partitioning)
        # So that part 10 comes after part 9.
        parts = sorted(found.get_fragments(), key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), part.path))
        return ArrowTable(dataset.FileSystemDataset(parts, found.schema, parquet, found.filesystem), wanted)
    fragment = parquet.make_fragment(content)
    return ArrowTable(dataset.FileSystemDataset([fragment], fragment.physical_schema, parquet), wanted)


class ArrowTable(Table):
    def __init__(self, dataset: Any, wanted: Collection[str]) -> None:
        self.dataset, self.stored = dataset, dataset.schema.names
        if not self.stored:
            raise InputError("There is no table to read: the folder is empty, or the Parquet data have no columns.")
        spelt = dict(zip(self.stored, spelt_as_wanted(self.stored, wanted)))
        indexes = index_columns(dataset.schema)
        self.names = [
            "" if name in indexes and name.startswith("__index_level_") else spelt[name] for name in self.stored
        ]
        self.row_names = [spelt[name] for name in indexes]
        self.is_large = dataset.count_rows() * len(wanted or self.names) > _LARGE_CELLS

    def _tables(self, columns: list[str], whole: bool) -> Iterator[pa.Table]:
        if whole or not self.is_large:
            yield self.dataset.to_table(columns)
            return
        # Arrow's own reading ahead would hold much of a large file in memory.
        size = max(1000, CHUNK_CELLS // max(1, len(columns)))
        try:
            parts = [part for fragment in self.dataset.get_fragments() for part in fragment.split_by_row_group()]
            scans = [partial(part.to_batches, self.dataset.schema) for part in parts]
        except (ValueError, AttributeError):  # It is filtered, or is not Parquet.
            scans = [self.dataset.to_batches]
        for scan in scans:
            for batch in scan(columns=columns, batch_size=size, batch_readahead=0):
                yield pa.Table.from_batches([batch])

    def cells(self, positions: Sequence[int], whole: bool = False) -> Iterator[pd.DataFrame]:
        start, names = 0, [self.names[at] for at in positions]
        try:
            for table in self._tables([self.stored[at] for at in positions], whole):
                frame = arrow_frame(table) if names else pd.DataFrame(index=range(len(table)))
                yield frame.set_axis(names, axis=1).set_axis(pd.RangeIndex(start, start + len(table)))
                start += len(table)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise InputError(f"Cannot read the Parquet data: {error}.") from None
