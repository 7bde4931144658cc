"""The one reader of CSV, TSV, Parquet and spreadsheet files, whole or in chunks."""

import codecs
import contextlib
import io
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.data import layout
from bayesreg.data.cells import MISSING_LABELS, Conventions, TextColumn, serial_dates
from bayesreg.data.layout import Line
from bayesreg.errors import InputError, brief
from bayesreg.model.expression import normal_text
from bayesreg.threads import one_blas_thread

_HEAD_BYTES = 1 << 20
_LARGE_BYTES = 64 << 20
_LARGE_CELLS = 20_000_000
CHUNK_CELLS = 1_000_000
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|summe|gesamt|average|mean):?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class DataFile:
    """A file, with the options that settle what it leaves ambiguous. Usable wherever a path is.

    Parameters
    ----------
    path : str or path
        CSV, TSV, Parquet or xlsx. ``"-"`` is standard input.
    encoding : str, optional
        Needed only for encodings other than UTF-8, UTF-16 and Windows-1252.
    separator : str, optional
    decimal : "." or ",", optional
    day_first : bool, optional
        Whether 01/02/2024 is the first of February.
    serial_dates : bool, optional
        Whether numbers such as 45292, in a column with "date" in its name, are spreadsheet dates.
    sheet : str, optional
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    serial_dates: bool | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f'decimal must be "." or ",", but got {brief(self.decimal)}.')
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(f"separator must be one character, but got {brief(self.separator)}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"{self.encoding!r} is not a known encoding. Try one such as cp932.") from None

    def read(self) -> pd.DataFrame:
        """The whole table. A column that is neither numbers nor dates stays text."""
        table = open_table(self, ())
        return table.whole(list(filter(None, table.names)), labels=(), lenient=True).reset_index(drop=True)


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
            elif not self._adds_up(raw, positions):
                raise InputError(
                    f"Line {raw.index[0]} is labelled as a total, but is not the sum or the mean of the rows "
                    "above. Remove it or, if it is data, move it up."
                )

    def _adds_up(self, total: pd.DataFrame, positions: Sequence[int]) -> bool:
        def numbers(raw: pd.DataFrame) -> np.ndarray:
            typed = self.typed(raw.rename(columns=str), (), lenient=True)
            return np.array(
                [typed[key] if typed[key].dtype == float else [np.nan] * len(raw) for key in typed]
            )

        body = (numbers(raw) for raw, is_total in self.pieces(positions) if not is_total)
        sums, counts = sum(np.array([np.nansum(part, 1), np.isfinite(part).sum(1)]) for part in body)  # type: ignore[misc]
        stated = numbers(total)[:, 0]
        return np.isnan(stated).all() or np.isclose(stated, [sums, sums / np.maximum(counts, 1)], 1e-3).any()

    def chunks(
        self, columns: list[str], labels: Collection[str], lenient: bool = False
    ) -> Iterator[pd.DataFrame]:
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
        mark = self.conventions.decimal or self.conventions.likely_decimal
        if not is_label and (mark == "." or (mark is None and self.conventions.comma_separated)):
            with contextlib.suppress(pa.ArrowException):
                return pa.array(cells).cast(pa.float64()).to_numpy(zero_copy_only=False)
        column = TextColumn(cells, str(cells.name), self.conventions)
        with contextlib.suppress(*[InputError] * lenient):
            if not is_label:
                values = column.values()
                return values.astype(object) if isinstance(values, pd.Categorical) else values
        return np.asarray(column.labels(), dtype=object)


class Grid(Table):
    """Rows of cells that are all in memory."""

    def __init__(self, lines: list[Line], file: DataFile, wanted: Collection[str], separator: str) -> None:
        if not lines:
            raise InputError(f"{file.path} is empty.")
        at, self.matches = layout.find_header(lines, wanted)
        self.header, self.lines = lines[at], lines[at + 1 :]
        self.names = layout.header_names(self.header.cells, wanted)
        likely = layout.likely_decimal(self.lines)
        self.conventions = Conventions(
            file.decimal, likely, file.day_first, separator != ";", file.serial_dates
        )

    def pieces(self, positions: Sequence[int]) -> Iterator[tuple[pd.DataFrame, bool]]:
        width = len(self.names)
        for line in self.lines:
            if len(line.cells) > width and any(cell.strip() for cell in line.cells[width:]):
                raise _ragged(f"Line {line.number}", len(line.cells), width)
        lines = self.lines
        cells = {at: [line.cells[at] if at < len(line.cells) else "" for line in lines] for at in positions}
        index = pd.Index([line.number for line in lines], name="line")
        first = next((at for at, cell in enumerate(lines[-1].cells) if str(cell).strip()), 0) if lines else 0
        labels = pd.Series(
            [line.cells[first] if first < len(line.cells) else "" for line in lines], dtype=object
        )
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

    def __init__(self, head: Grid, file: DataFile, content: Any, encoding: str, separator: str) -> None:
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
        size = max(_HEAD_BYTES * 4, 1000 * len(every))
        reading = csv.ReadOptions(
            use_threads=False,
            block_size=size,
            skip_rows=self.skipped,
            column_names=every,
            encoding=self.encoding,
        )
        parsing = csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_ragged
        )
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
            message = f"Cannot read {self.file.path} as {self.encoding} text: {error}. {_ENCODING_HINT}"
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


_ENCODING_HINT = "If it is text, state its encoding: --encoding, or DataFile(path, encoding=…)."


def _text_table(file: DataFile, content: Any, head: bytes, wanted: Collection[str]) -> Table:
    from charset_normalizer import from_bytes

    is_whole = len(head) < _HEAD_BYTES
    if not is_whole:
        # Cut at a line end, and so between characters. UTF-16 needs an even length.
        end = max(head.rfind(b"\n"), head.rfind(b"\r"))
        head = head[: end - end % 2 if b"\0" in head[:100] else end]
    encoding = file.encoding
    if encoding is None:
        readings = from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0)
        # Columns of numbers give no language to go by, and valid UTF-8 is all but never anything else.
        best = max(readings, key=lambda reading: reading.encoding == "utf_8", default=None)
        if best is None:
            raise InputError(f"{file.path} is not CSV, Parquet or xlsx. {_ENCODING_HINT}")
        encoding = best.encoding
    try:
        text = head.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(f"{file.path} is not {encoding} text: {error}. {_ENCODING_HINT}") from None
    separator = file.separator
    if hint := re.match(r'"?sep=(.)"?[^\r\n]*', text):
        separator, text = separator or hint[1], text[hint.end() :]
    separator = separator or layout.find_separator(text, wanted)
    lines = list(layout.split_lines(text, separator))
    if is_whole and lines and text.count('"') % 2 and re.search("[\r\n].", lines[-1].cells[-1]):
        raise InputError(
            f"{file.path} has a quote that is never closed, before {brief(lines[-1].cells[-1], 40)}."
        )
    grid = Grid(lines, file, wanted, separator)
    return grid if is_whole else LongText(grid, file, content, codecs.lookup(encoding).name, separator)


def _sheet_table(file: DataFile, content: Any, wanted: Collection[str]) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with pa.input_stream(content) as stream:
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        if file.sheet is not None and file.sheet not in book.sheet_names:
            raise InputError(f"{file.path} has no sheet {file.sheet!r}. It has {book.sheet_names}.")
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in ([file.sheet] if file.sheet else book.sheet_names)
        }
    except CalamineError as error:
        raise InputError(f"Cannot read {file.path} as a spreadsheet: {error}.") from None
    grids = {}
    for name, rows in sheets.items():
        if lines := [Line(i, row) for i, row in enumerate(rows, 1) if any(map(normal_text, row))]:
            grids[name] = Grid(lines, file, wanted, ";")
    if not grids:
        raise InputError(f"{file.path} is empty.")
    most = max(grid.matches for grid in grids.values())
    best = [name for name, grid in grids.items() if grid.matches == most]
    if len(best) > 1 and (most or not wanted):
        raise InputError(
            f"The sheets {best} of {file.path} could each hold the table. "
            "Choose one: --sheet, or DataFile(path, sheet=…)."
        )
    return grids[best[0]]


def open_table(file: DataFile, wanted: Collection[str]) -> Table:
    """Open a file by its content, not its extension. The `wanted` names help to find the header."""
    path = os.path.expanduser(file.path)
    try:
        content: Any = path
        if path == "-":
            content = pa.py_buffer(sys.stdin.buffer.read())
        else:
            with open(path, "rb") as opened:
                if not opened.seekable():  # A pipe can be read only once.
                    content = pa.py_buffer(opened.read())
        with pa.input_stream(content) as stream:
            head = stream.read(_HEAD_BYTES)
        if head.startswith(b"PAR1"):
            return Parquet(content, wanted)
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return _sheet_table(file, content, wanted)
        return _text_table(file, content, head, wanted)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {file.path}: {getattr(error, 'strerror', None) or error}.") from None
