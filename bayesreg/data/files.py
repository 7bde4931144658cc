"""Opens a CSV, TSV, Parquet or spreadsheet file, for Python and the command line alike."""

import codecs
import io
import os
import re
import sys
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesreg.data import layout
from bayesreg.data.layout import Line
from bayesreg.data.tables import ENCODING_HINT, HEAD_BYTES, Grid, LongText, Parquet, Table
from bayesreg.errors import InputError, brief
from bayesreg.model.expression import normal_text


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


def _text_table(file: DataFile, content: Any, head: bytes, wanted: Collection[str]) -> Table:
    from charset_normalizer import from_bytes

    is_whole = len(head) < HEAD_BYTES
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
            raise InputError(f"{file.path} is not CSV, Parquet or xlsx. {ENCODING_HINT}")
        encoding = best.encoding
    try:
        text = head.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(f"{file.path} is not {encoding} text: {error}. {ENCODING_HINT}") from None
    separator = file.separator
    if hint := re.match(r'"?sep=([^\r\n"])"?[^\r\n]*', text):
        separator, text = separator or hint[1], text[hint.end() :]
    separator = separator or layout.find_separator(text, wanted)
    lines = list(layout.split_lines(text, separator))
    if is_whole and lines and text.count('"') % 2 and re.search("[\r\n].", lines[-1].cells[-1]):
        raise InputError(f"{file.path} has a quote that is never closed, before {brief(lines[-1].cells[-1], 40)}.")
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
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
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
            head = stream.read(HEAD_BYTES)
        if head.startswith(b"PAR1"):
            return Parquet(content, wanted)
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return _sheet_table(file, content, wanted)
        return _text_table(file, content, head, wanted)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {file.path}: {getattr(error, 'strerror', None) or error}.") from None
