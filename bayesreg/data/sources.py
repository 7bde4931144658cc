"""Every kind of table behind one operation: apply a function to each chunk and merge the results."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.errors import InputError, brief, suggestion
from bayesreg.names import normal_text
from bayesreg.reading.arrow import CHUNK_CELLS, ArrowTable, arrow_frame, index_columns
from bayesreg.reading.files import open_table
from bayesreg.reading.options import DataFile, Purpose
from bayesreg.reading.table import Table

type Work[T] = Callable[[pd.DataFrame], T | None]
type Merge[T] = Callable[[T, T], T]


def _library(data: object) -> str:
    return type(data).__module__.partition(".")[0]


def _is_dataset(data: object) -> bool:
    return _library(data) == "pyarrow" and hasattr(data, "get_fragments")


def is_frame(data: object) -> bool:
    is_polars = _library(data) == "polars" and hasattr(type(data), "schema")
    return is_polars or isinstance(data, pd.DataFrame | Mapping | pa.Table | pa.RecordBatch)


def as_frame(data: Any, wanted: Collection[str] = ()) -> pd.DataFrame:
    """A pandas frame with tidy names, sharing the data's memory where it can."""
    if isinstance(data, Mapping):
        data = _dict_frame({key: data[key] for key in _among(list(data), wanted)})
    elif not is_frame(data):
        raise InputError(f"Expected a pandas or polars frame or a dict of columns, but got {brief(data)}.")
    elif _library(data) == "polars":
        data = _dict_frame(data.lazy().select(_among(data.collect_schema().names(), wanted)).collect().to_dict())
    elif not isinstance(data, pd.DataFrame):
        indexes = index_columns(data.schema)
        names = [name for name in data.column_names if name in wanted or name not in indexes]
        data = arrow_frame(pa.table(data).select(_among(names, wanted)))
    names = [normal_text(name) for name in data.columns.tolist()]
    return data if names == data.columns.tolist() else data.set_axis(names, axis=1)


def _among(names: list[Any], wanted: Collection[str]) -> list[Any]:
    """The wanted names; or all, if some are absent, so that the error can offer the rest."""
    chosen = [name for name in names if normal_text(name) in wanted]
    return chosen if wanted and len(chosen) >= len(wanted) else names


def _dict_frame(columns: dict[Any, Any]) -> pd.DataFrame:
    columns = {name: _as_column(column) for name, column in columns.items()}
    sizes = {name: len(c) for name, c in columns.items() if getattr(c, "ndim", isinstance(c, list | tuple | range))}
    if len(set(sizes.values())) > 1:
        raise InputError(f"The columns differ in length: {brief(sizes, 200)}.")
    indexes = [column.index for column in columns.values() if isinstance(column, pd.Series)]
    if any(not index.equals(indexes[0]) for index in indexes[1:]):
        raise InputError("The Series have different indexes. Align them in a frame, or pass arrays.")
    try:
        return pd.DataFrame(columns, index=None if sizes or not columns else [0], copy=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"Each column must be one-dimensional: {error}.") from None


def _as_column(column: Any) -> Any:
    # Arrow has none of these types.
    if _library(column) == "polars" and str(column.dtype) in ("Object", "Int128", "UInt128"):
        return column.to_list()
    if _library(column) in ("polars", "pyarrow"):
        return arrow_frame(pa.table({"": column.to_arrow() if hasattr(column, "to_arrow") else column}))[""].array
    return pd.Series(column).to_numpy() if isinstance(column, np.ma.MaskedArray) else column


def require_columns(
    wanted: Iterable[str], names: list[str], also: Iterable[str] = (), advice: Callable[[str], str] | None = None
) -> None:
    present = set(names)
    for name in wanted:
        if name not in present:
            sentences = [
                f"The data has no column {name!r}.",
                suggestion(name, [*names, *also]),
                advice and advice(name),
            ]
            raise InputError(" ".join(filter(None, sentences)))
        if len(present) < len(names) and names.count(name) > 1:
            raise InputError(f"The data has {names.count(name)} columns named {name!r}. Rename one.")


def _merge_present[T](merge: Merge[T], first: T | None, second: T | None) -> T | None:
    return second if first is None else first if second is None else merge(first, second)


class Source:
    """A table. Its `n_rows` is known only if it is in memory, and it has a `file` if it comes from one."""

    names: list[str]
    file: Table | None = None
    n_rows: int | None = None
    rereadable = True
    is_used_up = False

    def frames(self, columns: list[str]) -> Iterator[pd.DataFrame]:
        raise NotImplementedError

    def sample(self, columns: list[str]) -> pd.DataFrame | None:
        """The first chunk that has rows, without using it up."""
        return next((frame for frame in self.frames(columns) if len(frame)), None)

    def whole(self, columns: list[str]) -> pd.DataFrame:
        frames = [frame[columns] for frame in self.frames(columns) if len(frame)]
        return pd.concat(frames) if frames else pd.DataFrame(columns=columns, dtype=float)

    def fold[T](self, columns: list[str], work: Work[T], merge: Merge[T]) -> T | None:
        """Merge in a binary tree, so that rounding error and the cost of merging grow only as log n."""
        from tqdm.auto import tqdm

        pending: list[T | None] = []
        with tqdm(desc="Reading", unit=" rows", unit_scale=True, delay=1, leave=False, disable=None) as bar:
            for done, frame in enumerate(filter(len, self.frames(columns)), 1):
                pending.append(work(frame))
                for _ in range((done & -done).bit_length() - 1):
                    pending[-2:] = [_merge_present(merge, *pending[-2:])]
                bar.update(len(frame))
        result = None
        for part in pending:
            result = _merge_present(merge, result, part)
        return result


class InMemory(Source):
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.names, self.n_rows = frame, frame.columns.tolist(), len(frame)

    def frames(self, columns: list[str]) -> Iterator[pd.DataFrame]:
        yield self.frame

    def whole(self, columns: list[str]) -> pd.DataFrame:
        return self.frame


class Chunks(Source):
    """Frames in sequence. `start(columns)` begins the sequence again."""

    def __init__(self, names: list[str], start: Callable[[list[str]], Iterable[Any]]) -> None:
        self.names, self.start = names, start

    def frames(self, columns: list[str]) -> Iterator[pd.DataFrame]:
        for chunk in self.start(columns):
            frame = as_frame(chunk, columns)
            if len(frame):
                require_columns(columns, frame.columns.tolist())
            yield frame


class FileChunks(Source):
    def __init__(self, table: Table) -> None:
        self.table = table

    def frames(self, columns: list[str]) -> Iterator[pd.DataFrame]:
        return self.table.chunks(columns)

    def whole(self, columns: list[str]) -> pd.DataFrame:
        (frame,) = self.table.chunks(columns, whole=True)
        return frame


class OnePass(Chunks):
    rereadable = False

    def __init__(self, chunks: Iterator[Any]) -> None:
        self.first = next((frame for frame in map(as_frame, chunks) if len(frame)), None)
        if self.first is None:
            raise InputError("The iterator gave no rows. If it was read before, it is used up: make a new one.")
        super().__init__(self.first.columns.tolist(), lambda _: itertools.chain([self.first], chunks))

    def frames(self, columns: list[str]) -> Iterator[pd.DataFrame]:
        self.is_used_up = True
        return super().frames(columns)

    def sample(self, columns: list[str]) -> pd.DataFrame | None:
        return self.first


def slices(frame: pd.DataFrame, width: int) -> Iterator[pd.DataFrame]:
    """Pieces of a frame whose design matrices, of this width, are each of modest size."""
    step = max(4 * width, 4 * CHUNK_CELLS // max(width, 1))
    return (frame.iloc[start : start + step] for start in range(0, len(frame), step))


def _on_partition[T](work: Work[T], partition: pd.DataFrame) -> T | None:
    return work(as_frame(partition)) if len(partition) else None


class Partitions(Source):
    """A Dask frame. Each partition is reduced where it lives."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.names = [normal_text(name) for name in data.columns]

    def _parts(self, columns: list[str]) -> list[Any]:
        return self.data[[self.data.columns[self.names.index(name)] for name in columns]].to_delayed()

    def frames(self, columns: list[str]) -> Iterator[pd.DataFrame]:
        return (as_frame(part.compute()) for part in self._parts(columns))

    def fold[T](self, columns: list[str], work: Work[T], merge: Merge[T]) -> T | None:
        from dask import delayed

        level = [delayed(partial(_on_partition, work))(part) for part in self._parts(columns)]
        join = delayed(partial(_merge_present, merge))
        while len(level) > 1:
            level = [join(*pair) if len(pair) == 2 else pair[0] for pair in itertools.batched(level, 2)]
        return level[0].compute()


def is_file(data: object) -> bool:
    return isinstance(data, str | os.PathLike | DataFile) or _is_dataset(data)


def _file_source(data: Any, purpose: Purpose) -> Source:
    if _is_dataset(data):
        table: Table = ArrowTable(data, purpose.wanted)
    else:
        table = open_table(data if isinstance(data, DataFile) else DataFile(data), purpose)
    names = [name for name in table.names if name and (name in purpose.wanted or name not in table.row_names)]
    source: Source = FileChunks(table)
    if not table.is_large:
        present, asked = set(names), [*purpose.wanted, *(names if purpose.uses_every_column else ())]
        used = [name for name in dict.fromkeys(asked) if name in present]
        source = InMemory(source.whole(used))
    source.names, source.file = names, table
    return source


def open_source(data: Any, purpose: Purpose) -> Source:
    """Open any table."""
    if is_frame(data):
        return InMemory(as_frame(data, () if purpose.uses_every_column else purpose.wanted))
    if is_file(data):
        return _file_source(data, purpose)
    if _library(data) in ("dask", "dask_expr") and hasattr(data, "columns"):
        return Partitions(data)
    if isinstance(data, Iterator | pa.RecordBatchReader):
        return OnePass(iter(data))
    if isinstance(data, Iterable) and not isinstance(data, bytes):
        first: Any = next(iter(data), {})
        if is_frame(first):
            chunks = Chunks([], lambda _: data)
            sample = chunks.sample([])
            chunks.names = (as_frame(first) if sample is None else sample).columns.tolist()
            return chunks
    raise InputError(
        "With a formula, data must be a frame, a dict of columns, a path, an iterable of frames or a Dask "
        f"frame, but got {brief(data, 60)}. For (X, y), leave the formula out."
    )
