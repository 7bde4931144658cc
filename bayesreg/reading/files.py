"""Opens a file by its content, and not its extension, for Python and the command line alike."""

import os
import re
import sys
from collections.abc import Collection
from functools import partial

import pyarrow as pa

from bayesreg.errors import InputError
from bayesreg.reading.arrow import open_parquet
from bayesreg.reading.options import DataFile, Purpose
from bayesreg.reading.sheets import sheet_body
from bayesreg.reading.table import Table, TableOfCells
from bayesreg.reading.text import text_body

_LARGE_BYTES = 64 << 20
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d1AY", "zstd": rb"\(\xb5/\xfd", "lz4": rb'\x04"M\x18'}


def _content(path: str) -> str | pa.Buffer:
    """The path; or all that a pipe holds, since it can be read only once."""
    if path == "-":
        return pa.py_buffer(sys.stdin.buffer.read())
    with open(path, "rb") as opened:
        return path if opened.seekable() else pa.py_buffer(opened.read())


def _parquet_table(file: DataFile, content: str | pa.Buffer, wanted: Collection[str]) -> Table:
    if (file.skip_rows, file.n_rows, file.names) != (None, None, None):
        raise InputError(f"{file.path} is Parquet, which states its own layout. Leave out skip_rows, n_rows and names.")
    return open_parquet(content, wanted)


def open_table(file: DataFile, purpose: Purpose) -> Table:
    wanted = purpose.wanted
    path = os.path.expanduser(file.path)
    try:
        if os.path.isdir(path):
            return _parquet_table(file, path, wanted)
        content = _content(path)
        with pa.input_stream(content, compression=None) as stream:
            start = stream.read(8)
        compression = next((name for name, magic in _COMPRESSIONS.items() if re.match(magic, start)), None)
        open_bytes = partial(pa.input_stream, content, compression=compression)
        with open_bytes() as stream:
            start = stream.read(4)
            if start == b"PAR1":
                return _parquet_table(file, pa.py_buffer(start + stream.read()) if compression else content, wanted)
            if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                return TableOfCells(sheet_body(file, start + stream.read(), purpose), is_large=False)
        is_large = isinstance(content, str) and os.path.getsize(content) > _LARGE_BYTES
        return TableOfCells(text_body(file, open_bytes, purpose), is_large)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {file.path}: {getattr(error, 'strerror', None) or error}.") from None
