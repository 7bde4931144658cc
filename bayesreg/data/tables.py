"""An opened file of each kind, as frames of cells and then of typed columns."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.data import layout
from bayesreg.data.cells import MISSING_LABELS, Conventions, TextColumn, plain_values, serial_dates
from bayesreg.data.layout import Line
from bayesreg.errors import InputError, brief
from bayesreg.threads import one_blas_thread

if TYPE_CHECKING:
    from bayesreg.data.files import DataFile

HEAD_BYTES = 1 << 20
_LARGE_BYTES = 64 << 20
_LARGE_CELLS = 20_000_000
CHUNK_CELLS = 1_000_000
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|summe|gesamt|average|mean):?\s*", re.IGNORECASE)


class Table:
    """An opened file: its column names, and its rows as frames indexed by line."""

    names: list[str]
    is_large = False
    conventions: Conventions | None = None

    def pieces(self, positions: Sequence[int]) -> Iterator[tuple[pd.DataFrame, bool]]:
        """Frames of cells, each with whether it is a last row that is labelled as a total."""
        raise NotImplementedError

    def raw_chunks(self, positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        """The cells of some columns as the file has them, without a row of totals."""
        for raw, is_total in self.pieces(positions):
            if not is_total:
                yield raw.set_axis([self.names[at] for at in positions], axis=1)
            elif positions and not self._adds_up(raw, positions):
                raise InputError(
                    f"Line {raw.index[0]} is labelled as a total, but is not the sum or the mean of the rows "
                    "above. Remove it or, if it is data, move it up."
                )

    def _adds_up(self, total: pd.DataFrame, positions: Sequence[int]) -> bool:
        def numbers(raw: pd.DataFrame) -> np.ndarray:
            typed = self.typed(raw.rename(columns=str), (), lenient=True)
            return np.array([typed[key] if typed[key].dtype == float else [np.nan] * len(raw) for key in typed])

        body = (numbers(raw) for raw, is_total in self.pieces(positions) if not is_total)
        sums, counts = sum(np.array([np.nansum(part, 1), np.isfinite(part).sum(1)]) for part in body)  # type: ignore[misc]
        stated = numbers(total)[:, 0]
        return bool(np.isnan(stated).all() or np.isclose(stated, [sums, sums / np.maximum(counts, 1)], 1e-3).any())

    def chunks(self, columns: list[str], labels: Collection[str], lenient: bool = False) -> Iterator[pd.DataFrame]:
        for raw in self.raw_chunks(self.positions(columns)):
            yield self.typed(raw, labels, lenient)

    def whole(self, columns: list[str], labels: Collection[str], lenient: bool = False) -> pd.DataFrame:
        raw = list(self.raw_chunks(self.positions(columns))) or [pd.DataFrame(columns=columns)]
        return self.typed(pd.concat(raw), labels, lenient)

    def positions(self, columns: list[str]) -> list[int]:
        for name in columns:
            if self.names.count(name) > 1 and name:
                raise InputError(f"The file has {self.names.count(name)} columns named {name!r}. Rename one.")
        return [self.names.index(name) for name in columns]

    def typed(self, raw: pd.DataFrame, labels: Collection[str], lenient: bool = False) -> pd.DataFrame:
        if self.conventions is None:
            return raw
        typed = {name: self._typed_column(raw[name], name in labels, lenient) for name in raw if name}
        if not lenient or self.conventions.serial_dates:
            typed = {name: serial_dates(name, values, self.conventions) for name, values in typed.items()}
        return pd.DataFrame(typed, index=raw.index, copy=False)

    def _typed_column(self, cells: pd.Series, is_label: bool, lenient: bool) -> Any:
        assert self.conventions is not None
        if not is_label and (plain := plain_values(cells, self.conventions)) is not None:
            return plain
        column = TextColumn(cells, str(cells.name), self.conventions)
        with contextlib.suppress(*[InputError] * lenient):
            if not is_label:
                values = column.values()
                return values.astype(object) if isinstance(values, pd.Categorical) else values
        return np.asarray(column.labels(), dtype=object)


class Grid(Table):
    """Rows of cells that are all in memory."""

    def __init__(self, lines: list[Line], file: "DataFile", wanted: Collection[str], separator: str) -> None:
        if not lines:
            raise InputError(f"{file.path} is empty.")
        at, self.matches = layout.find_header(lines, wanted)
        self.header, self.lines = lines[at], lines[at + 1 :]
        self.names = layout.header_names(self.header.cells, wanted)
        likely = layout.likely_decimal(self.lines)
        self.conventions = Conventions(file.decimal, likely, file.day_first, separator != ";", file.serial_dates)

    def pieces(self, positions: Sequence[int]) -> Iterator[tuple[pd.DataFrame, bool]]:
        width = len(self.names)
        for line in self.lines:
            if len(line.cells) > width and any(cell.strip() for cell in line.cells[width:]):
                raise _ragged(f"Line {line.number}", len(line.cells), width)
        lines = self.lines
        cells = {at: [line.cells[at] if at < len(line.cells) else "" for line in lines] for at in positions}
        index = pd.Index([line.number for line in lines], name="line")
        first = next((at for at, cell in enumerate(lines[-1].cells) if str(cell).strip()), 0) if lines else 0
        labels = pd.Series([line.cells[first] if first < len(line.cells) else "" for line in lines], dtype=object)
        return _split_total(pd.DataFrame(cells, index, dtype=object), labels)


def _split_total(frame: pd.DataFrame, labels: pd.Series) -> Iterator[tuple[pd.DataFrame, bool]]:
    """Set the last row apart if it is labelled as a total, as no other row is."""
    if len(frame) > 2 and _TOTAL.fullmatch(str(labels.iloc[-1])) and (labels == labels.iloc[-1]).sum() == 1:
        return iter([(frame.iloc[:-1], False), (frame.iloc[-1:], True)])
    return iter([(frame, False)])


def _ragged(which: str, found: int, expected: int) -> InputError:
    return InputError(
        f"{which} has {found} cells, and the header has {expected}. Quote any cell that holds the separator, "
        "such as a number with a comma, or state the separator: --separator, or DataFile(path, separator=…)."
    )


class LongText(Table):
    """A text file that Arrow splits, by the layout found in its head."""

    def __init__(self, head: Grid, file: "DataFile", content: Any, encoding: str, separator: str) -> None:
        self.names, self.conventions, self.skipped = head.names, head.conventions, head.header.number
        self.file, self.content, self.encoding, self.separator = file, content, encoding, separator
        self.is_large = isinstance(content, str) and os.path.getsize(content) > _LARGE_BYTES
        self.label_at = next(at for at, name in enumerate(self.names) if name or head.lines[0].cells[at])

    def pieces(self, positions: Sequence[int]) -> Iterator[tuple[pd.DataFrame, bool]]:
        keys = list(map(str, positions))
        first_line, held = self.skipped + 1, None
        for batch in self._batches(sorted({*keys, str(self.label_at)})):
            if held is not None:
                yield held[keys], False
            held = batch.to_pandas().set_axis(pd.RangeIndex(first_line, first_line + len(batch), name="line"))
            first_line += len(batch)
            if all(column.null_count for column in batch.columns):
                held = held.dropna(how="all")
        if held is not None:
            yield from _split_total(held[keys], held[str(self.label_at)])

    def _batches(self, positions: list[str]) -> Iterator[Any]:
        from pyarrow import csv

        ragged = []

        def on_ragged(row: Any) -> str:
            if layout.is_blank(row.text):
                return "skip"
            ragged.append(_ragged(f"The row {brief(row.text)}", row.actual_columns, row.expected_columns))
            return "error"

        every = [str(at) for at in range(len(self.names))]
        size = max(HEAD_BYTES * 4, 1000 * len(every))
        reading = csv.ReadOptions(
            use_threads=False,
            block_size=size,
            skip_rows=self.skipped,
            column_names=every,
            encoding=self.encoding,
        )
        parsing = csv.ParseOptions(delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_ragged)
        converting = csv.ConvertOptions(
            column_types=dict.fromkeys(positions, pa.string()),
            include_columns=positions,
            null_values=MISSING_LABELS,
            strings_can_be_null=True,
        )
        try:
            with pa.input_stream(self.content) as stream:
                batches = iter(csv.open_csv(stream, reading, parsing, converting))
                # The next batch is split into cells while this one is being used.
                with ThreadPoolExecutor(1) as pool, one_blas_thread(len(positions) < 200):
                    coming = pool.submit(next, batches, None)
                    while (batch := coming.result()) is not None:
                        coming = pool.submit(next, batches, None)
                        yield batch
        except (pa.ArrowException, UnicodeError) as error:
            message = f"Cannot read {self.file.path} as {self.encoding} text: {error}. {ENCODING_HINT}"
            raise (ragged[0] if ragged else InputError(message)) from None


class Parquet(Table):
    def __init__(self, content: Any, wanted: Collection[str]) -> None:
        from pyarrow import parquet

        self.file = parquet.ParquetFile(content, buffer_size=1 << 20, pre_buffer=False)
        self.stored = self.file.schema_arrow.names
        self.names = layout.header_names(self.stored, wanted)
        self.is_large = self.file.metadata.num_rows * len(wanted or self.names) > _LARGE_CELLS

    def pieces(self, positions: Sequence[int]) -> Iterator[tuple[pd.DataFrame, bool]]:
        stored = [self.stored[at] for at in positions]
        start = 0
        for group in range(self.file.num_row_groups):
            size = max(1000, CHUNK_CELLS // max(1, len(stored)))
            for batch in self.file.iter_batches(size, [group], stored):
                frame = batch.select(stored).to_pandas(ignore_metadata=True, split_blocks=True)
                yield frame.set_axis(pd.RangeIndex(start, start + len(batch))), False
                start += len(batch)


ENCODING_HINT = "If it is text, state its encoding: --encoding, or DataFile(path, encoding=…)."
