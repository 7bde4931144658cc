"""Text to rows of cells. Arrow's CSV reader splits every row, a block of lines at a time, at any size of file."""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
from charset_normalizer import from_bytes
from pyarrow import compute
from pyarrow import csv as arrow_csv

from bayesreg.errors import InputError
from bayesreg.names import normal_text
from bayesreg.reading.body import BLANK, WIDTH, Body
from bayesreg.reading.cells import is_missing, is_value
from bayesreg.reading.column import Conventions
from bayesreg.reading.header import LINES_EXAMINED, ROWS_EXAMINED, Header, Line, find_header
from bayesreg.reading.layout import find_layout
from bayesreg.reading.options import DataFile, Purpose
from bayesreg.threads import one_blas_thread

HEAD_BYTES = 1 << 20
BLOCK_CHARACTERS = 1 << 22
_LONGEST_QUOTE = 1 << 20
_WHITE_SPACE = " "
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NEVER_CLOSED = "Line {} has a quote that is never closed. Close it, or leave it out with skip_rows or n_rows."
_ENCODING_HINT = "If it is text, state its encoding: --encoding, or DataFile(path, encoding=…)."


def _tidied(text: str, separator: str) -> str:
    """Outside quoted cells: each run of white space as one space, if that separates; and no space before a quote."""
    if separator != _WHITE_SPACE:
        if '"' not in text or ' "' not in text:
            return text
        return re.sub(rf'(?<![^{re.escape(separator)}\n]) *("[^"]*(?:""[^"]*)*(?:"|\Z))', r"\1", text)
    pieces = re.split(r'(?<![^ \t\n])("[^"]*(?:""[^"]*)*(?:"|\Z))', text) if '"' in text else [text]
    # No piece holds a carriage return, since every line end has become a line feed.
    outside = "\r".join(pieces[::2]).replace("\t", " ")
    while "  " in outside:
        outside = outside.replace("  ", " ")
    pieces[::2] = outside.replace("\n ", "\n").replace(" \n", "\n").strip(" ").split("\r")
    return "".join(pieces)


def _first_lines(head: str, separator: str, skipped: int, most: int) -> list[Line]:
    """Enough lines to find the layout by. The rows themselves are read by `_parse`."""
    # An odd quote in a comment would swallow the header.
    head = re.sub(r'(?m)^#[^"\n]*"[^"\n]*$', lambda comment: comment[0].replace('"', ""), head)
    texts = io.StringIO(_tidied(head, separator)).readlines()
    reader = csv.reader(texts, delimiter=separator)
    lines: list[Line] = []
    above = n_comments = 0
    # A quote that runs on is reported, with its line, when the rows are read.
    with suppress(csv.Error):
        for cells in reader:
            line = Line(
                skipped + above + 1, skipped + reader.line_num, [*map(normal_text, cells)], texts[above][0] == '"'
            )
            above = reader.line_num
            if line.filled:
                lines.append(line)
                n_comments += line.is_comment
            if len(lines) - n_comments >= most:
                break
    return lines


def _parse(text: str, separator: str, width: int) -> tuple[pa.Table, list[Any]]:
    """The rows that have this many cells, and the others."""
    ragged: list[Any] = []

    def keep(row: Any) -> str:
        ragged.append(row)
        return "skip"

    content, names = text.encode(), list(map(str, range(width)))
    table = arrow_csv.read_csv(
        pa.py_buffer(content),
        arrow_csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=keep
        ),
        arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())),
    )
    return table, ragged


def _records(text: str, separator: str, width: int) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """Each record's cells, padded or cut to the width; how many it has; and how many line ends lie within it."""
    table, ragged = _parse(text, separator, width)
    widths, breaks = np.full(len(table) + len(ragged), width), np.zeros(len(table) + len(ragged), int)
    parts, order = [table], [np.delete(np.arange(len(widths)), [row.number - 1 for row in ragged])]
    if '"' in text and len(widths) < text.count("\n"):
        breaks[order[0]] = sum(compute.count_substring(column, "\n").to_numpy() for column in table.columns)
        breaks[[row.number - 1 for row in ragged]] = [row.text.count("\n") for row in ragged]
    for own, group in itertools.groupby(
        sorted(ragged, key=lambda row: row.actual_columns), lambda row: row.actual_columns
    ):
        positions, texts = zip(*((row.number - 1, row.text) for row in group))
        columns = _parse("\n".join(texts) + "\n", separator, own)[0].columns
        has_extra = np.any([column.to_pandas().str.strip() != "" for column in columns[width:]], axis=0)
        widths[list(positions)] = np.where(has_extra, own, min(own, width))
        padding = [pa.repeat(pa.scalar("", pa.large_string()), len(texts))] * (width - own)
        parts.append(pa.table(columns[:width] + padding, table.column_names))
        order.append(np.array(positions))
    return pa.concat_tables(parts).take(np.argsort(np.concatenate(order))) if ragged else table, widths, breaks


def _holds_rows(cells: list[str], separator: str) -> bool:
    """Whether a quoted cell goes on like the rest of its row and then like other rows, as between ditto marks."""
    for at, cell in enumerate(cells):
        rest, *lines = [line.split(separator) for line in cell.split("\n")]
        if not lines or len(rest) < len(cells) - at or len(lines[-1]) <= at:
            continue
        # Its pieces, each beside the cell of this record that is in the same column.
        pairs = [*zip(rest[1:], cells[at + 1 :]), *zip(lines[-1], cells[:at])]
        has_a_whole_row = any(len(line) == len(cells) > 1 for line in lines[:-1])
        if has_a_whole_row or any(_is_value_or_gap(piece) and _is_value_or_gap(own) for piece, own in pairs):
            return True
    return False


def _is_value_or_gap(cell: str) -> bool:
    return cell.strip() != "" and (is_value(cell.strip()) or is_missing(cell.strip()))


def _first_fault(table: pa.Table, lines: np.ndarray, breaks: np.ndarray, separator: str) -> tuple[int, str]:
    """The first record that has swallowed others, and a sentence on it; or else the last record, and none."""
    broken = np.flatnonzero(breaks[:-1]).tolist()
    if not broken:
        return len(lines) - 1, ""
    for at, cells in zip(broken, zip(*(column.take(broken).to_pylist() for column in table.columns))):
        if max(map(len, cells)) > _LONGEST_QUOTE:
            return at, _NEVER_CLOSED.format(lines[at])
        if _holds_rows(list(cells), separator):
            return at, (
                f"A quoted cell runs over lines {lines[at]} to {lines[at] + breaks[at]}, and holds whole rows. If "
                "the quotes are ditto marks or strays, replace them."
            )
    return len(lines) - 1, ""


def _blocks(stream: TextIO, first_line: int, separator: str, width: int) -> Iterator[pd.DataFrame]:
    """Frames of cells, indexed by line. The rows above a fault come before its error, in case they are enough."""
    line, carried = 1 + sum(1 for _ in itertools.islice(stream, first_line - 1)), ""
    while fresh := stream.read(max(BLOCK_CHARACTERS * (1 + width // 500), len(carried))):
        rest = "" if fresh.endswith("\n") else stream.readline().removesuffix("\n") + "\n"
        # A blank line is added as a last record. If it is not one, the block ends inside a quote.
        text = _tidied("".join([carried, fresh, rest, "\n"]), separator)
        table, widths, breaks = _records(text, separator, width)
        lines = line + np.arange(len(widths)) + np.cumsum(breaks) - breaks
        end, fault = _first_fault(table, lines, breaks, separator)
        maybe_blank = np.flatnonzero((compute.binary_length(table[0]).to_numpy() == 0) | (widths < width))[:-1]
        if len(maybe_blank):
            texts = text.split("\n")
            widths[[at for at in maybe_blank if not texts[lines[at] - line].strip(" \x1a")]] = BLANK
        block = table[:end].to_pandas().set_axis(range(width), axis=1).set_axis(pd.Index(lines[:end], name="line"))
        block[WIDTH] = widths[:end]
        yield block
        carried = text.split("\n", lines[end] - line)[-1][:-1] if breaks[end] else ""
        line = lines[end]
        if fault or len(carried) > 2 * _LONGEST_QUOTE:
            raise InputError(fault or _NEVER_CLOSED.format(line))
    if carried:
        raise InputError(_NEVER_CLOSED.format(line))


def _one_ahead(blocks: Iterator[pd.DataFrame], width: int) -> Iterator[pd.DataFrame]:
    """The next block is split into cells while this one is being used."""
    with ThreadPoolExecutor(1) as pool, one_blas_thread(width < 200):
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block


def _encoding(file: DataFile, open_bytes: Callable[[], Any]) -> str:
    with open_bytes() as stream:
        head = stream.read(HEAD_BYTES)
    if len(head) == HEAD_BYTES:
        # Whole lines, and for UTF-16 an even length.
        end = max(head.rfind(b"\n"), head.rfind(b"\r"))
        head = head[: end + end % 2]
    # A table is not prose, so the library's score for tidy text is all but turned off, and what decodes decides.
    if (best := from_bytes(head, steps=1, chunk_size=1, threshold=9.0, cp_isolation=_ENCODINGS).best()) is None:
        raise InputError(f"{file.path} is not CSV, Parquet or xlsx. {_ENCODING_HINT}")
    return best.encoding


class _Merit(NamedTuple):
    """How well a separator reads the first lines. The fields are in order of importance."""

    matches: int
    makes_a_table: bool
    # Split in the wrong places, a row can pass for a header.
    header_is_words: bool
    # White space is within cells too, and tabs may only align, so those are the last resort.
    is_a_mark: bool
    regularity: float
    fits: bool

    @classmethod
    def of(cls, separator: str, header: Header) -> "_Merit":
        cells, regularity = header.line.cells, header.regularity
        makes_a_table = min(header.width, len(cells)) > 1 and regularity > 0.5
        is_words = header.matches > 0 or not makes_a_table or sum(map(str.isdigit, "".join(cells))) < 2 * len(cells)
        only_aligns = separator == "\t" and makes_a_table and not (regularity == 1 and header.fits)
        is_a_mark = separator != _WHITE_SPACE and not only_aligns
        return cls(header.matches, makes_a_table, is_words, is_a_mark, regularity, header.fits)


def text_body(file: DataFile, open_bytes: Callable[[], Any], purpose: Purpose) -> Body:
    encoding, skipped = file.encoding or _encoding(file, open_bytes), file.skip_rows or 0

    @contextmanager
    def open_text() -> Iterator[TextIO]:
        try:
            with io.TextIOWrapper(open_bytes(), encoding) as stream:
                yield stream
        except UnicodeError as error:
            raise InputError(
                f"{file.path} is not all {encoding} text ({getattr(error, 'reason', error)}). {_ENCODING_HINT}"
            ) from None
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"Cannot read {file.path}: {error}.") from None

    with open_text() as stream:
        deque(itertools.islice(stream, skipped), maxlen=0)
        head = (stream.read(HEAD_BYTES // 8) + "".join(itertools.islice(stream, 12))).removeprefix("\ufeff")
    # A semicolon also stands for no separator, as in a file of one column.
    candidates = file.separator or [*(mark for mark in "\t;,|" if mark in head or mark == ";"), _WHITE_SPACE]
    for most in (ROWS_EXAMINED + 10, LINES_EXAMINED):
        lines = {separator: _first_lines(head, separator, skipped, most) for separator in candidates}
        headers = {separator: find_header(own, purpose.wanted, file) for separator, own in lines.items() if own}
        if any(0 < own.matches == len(purpose.wanted) and len(own.rows) == ROWS_EXAMINED for own in headers.values()):
            break
    if not headers:
        raise InputError(f"{file.path} is empty{f' below line {skipped}' if skipped else ''}.")
    separator = max(headers, key=lambda mark: _Merit.of(mark, headers[mark]))
    if (
        not headers[separator].matches
        and (last := lines[separator][-1]).last - last.first > 1
        and not headers[separator].rows
    ):
        raise InputError(_NEVER_CLOSED.format(last.first))
    layout = find_layout(headers[separator], purpose, file, separator)

    def blocks() -> Iterator[pd.DataFrame]:
        with open_text() as stream:
            yield from _one_ahead(_blocks(stream, layout.first_line, separator, len(layout.names)), len(layout.names))

    conventions = Conventions(
        layout.decimal, separator != ";" or len(layout.names) == 1, file.day_first, file.serial_dates
    )
    return Body(layout, blocks, conventions, file.n_rows, purpose)
