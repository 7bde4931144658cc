"""A file, with the options that settle what it leaves in doubt."""

import os
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

import pandas as pd

from bayesreg.arguments import count
from bayesreg.errors import InputError, brief


class Purpose(NamedTuple):
    """What a file is opened for. The `wanted` names help to find its header.

    The `labels` are categories whatever they hold, and among them the `groups` are checked for stray spellings.
    Empty rows among the others are left out, unless they must keep their places, as in a prediction.
    The `measured` column may hold readings beyond a limit, such as <0.05. If it does, it stays text.
    """

    wanted: Collection[str]
    labels: Collection[str] = ()
    groups: Collection[str] = ()
    uses_every_column: bool = False
    keeps_empty_rows: bool = False
    measured: str | None = None


@dataclass(frozen=True)
class DataFile:
    """A file, with the options that settle what it leaves ambiguous. Usable wherever a path is.

    Parameters
    ----------
    path : str or path
        Text, Parquet, a folder of Parquet parts, or a workbook. ``"-"`` is standard input.
    encoding : str, optional
        Needed only for encodings other than UTF-8, UTF-16 and Windows-1252.
    separator : str, optional
        One character. A space stands for any run of spaces and tabs.
    decimal : "." or ",", optional
    day_first : bool, optional
        Whether 01/02/2024 is the first of February.
    serial_dates : bool, optional
        Whether numbers such as 45292, in a column with "date" in its name, are spreadsheet dates.
    sheet : str, optional
    skip_rows : int, optional
        The number of lines above the header; with `names`, above the first row.
    n_rows : int, optional
        The number of rows to read. Whatever follows them is left out.
    names : list of str, optional
        The columns' names, for a file with no header.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    serial_dates: bool | None = None
    sheet: str | None = None
    skip_rows: int | None = None
    n_rows: int | None = None
    names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f'decimal must be "." or ",", but got {brief(self.decimal)}.')
        separator = self.separator
        if separator is not None and (len(separator) != 1 or separator in '"\r\n\0' or not separator.isascii()):
            raise InputError(f"separator must be one ASCII character, but got {brief(separator)}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"{self.encoding!r} is not a known encoding. Try one such as cp932.") from None
        for name, value, least in (("skip_rows", self.skip_rows, 0), ("n_rows", self.n_rows, 1)):
            if value is not None:
                count(value, name, least)
        if self.names is not None:
            if isinstance(self.names, str) or not hasattr(self.names, "__len__") or not len(self.names):
                raise InputError(f'names must be a list such as ["x", "y"], but got {brief(self.names)}.')
            object.__setattr__(self, "names", tuple(map(str, self.names)))

    def read(self) -> pd.DataFrame:
        """The whole table. A column that is neither numbers nor dates stays text."""
        from bayesreg.reading.files import open_table

        # With no model to say that a column is a date, its numbers stay numbers unless that is stated.
        file = replace(self, serial_dates=bool(self.serial_dates))
        return open_table(file, Purpose((), uses_every_column=True)).read()
