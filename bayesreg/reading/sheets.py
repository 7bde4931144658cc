"""A workbook's table, from the one visible sheet that has the wanted columns."""

import contextlib
import datetime
import io
import re
import zipfile
from typing import Any

import pandas as pd

from bayesreg.errors import InputError
from bayesreg.reading.body import WIDTH, Body
from bayesreg.reading.cells import tidy
from bayesreg.reading.column import Conventions
from bayesreg.reading.header import LINES_EXAMINED, Header, Line, find_header
from bayesreg.reading.layout import find_layout
from bayesreg.reading.options import DataFile, Purpose


def _cell(value: Any) -> Any:
    """A time of day or a duration counts days, as it does in the sheet itself."""
    if isinstance(value, datetime.time):
        value = pd.Timedelta(value.isoformat())
    if isinstance(value, datetime.timedelta):
        return value / datetime.timedelta(days=1)
    return str(value) if isinstance(value, bool) else value


def _epoch(content: bytes) -> str:
    """The day from which a date that lost its format counts. Calamine applies this only to those that kept it."""
    with contextlib.suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(io.BytesIO(content)) as archive:
        if re.search(rb"""date1904=["'](1|true)""", archive.read("xl/workbook.xml")):
            return "1904-01-01"
    return Conventions().epoch


def _sheets(file: DataFile, content: bytes) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if file.sheet is not None and file.sheet not in book.sheet_names:
            raise InputError(f"{file.path} has no sheet {file.sheet!r}. It has {book.sheet_names}.")
        usual = (SheetVisibleEnum.Visible, SheetTypeEnum.WorkSheet)
        names = (
            [file.sheet]
            if file.sheet
            else [own.name for own in book.sheets_metadata if (own.visible, own.typ) == usual]
        )
        return {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in names
        }
    except CalamineError as error:
        raise InputError(f"Cannot read {file.path} as a spreadsheet: {error}. If it is a zip, unpack it.") from None


def sheet_body(file: DataFile, content: bytes, purpose: Purpose) -> Body:
    sheets, skipped, wanted = _sheets(file, content), file.skip_rows or 0, purpose.wanted
    headers: dict[str, Header] = {}
    for name, rows in sheets.items():
        numbered = enumerate(rows[skipped : skipped + LINES_EXAMINED], skipped + 1)
        lines = [Line(number, number, [tidy(_cell(value)) for value in row]) for number, row in numbered]
        if lines := [line for line in lines if line.filled]:
            headers[name] = find_header(lines, wanted, file)
    if not headers:
        raise InputError(f"{file.path} is empty.")
    most = max(header.matches for header in headers.values())
    best = [name for name, header in headers.items() if header.matches == most]
    if len(best) > 1 and (most or not wanted):
        raise InputError(
            f"The sheets {best} of {file.path} could each hold the table. "
            "Choose one: --sheet, or DataFile(path, sheet=…)."
        )
    layout, rows = find_layout(headers[best[0]], purpose, file, None), sheets[best[0]]
    block = pd.DataFrame(
        [list(map(_cell, row)) for row in rows[layout.first_line - 1 :]], columns=range(len(rows[0])), dtype=object
    )
    block = block.set_axis(pd.RangeIndex(layout.first_line, layout.first_line + len(block), name="line"))
    block[WIDTH] = len(rows[0])
    conventions = Conventions(layout.decimal, False, file.day_first, file.serial_dates, _epoch(content))
    return Body(layout, lambda: iter([block.copy(deep=False)]), conventions, file.n_rows, purpose)
