"""An opened file: the names of its columns, and its rows as cells or as typed columns."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from bayesreg.errors import InputError
from bayesreg.names import quote
from bayesreg.reading.body import Body
from bayesreg.reading.cells import with_plain_signs
from bayesreg.reading.column import Column, as_categories

_ROWS_EXAMINED = 1000


class Table:
    """`row_names` are columns that label the rows, and are not data unless they are asked for by name."""

    names: list[str]
    is_large: bool
    row_names: Collection[str] = ()
    # Whether labels come as they are spelt, so that whether they are numbers is still to be settled.
    spells_labels = False

    @property
    def notes(self) -> list[str]:
        """What was set aside. This is complete once all the rows have been read."""
        return []

    def cells(self, positions: Sequence[int], whole: bool = False) -> Iterator[pd.DataFrame]:
        """Some columns as the file has them, in chunks or in one frame."""
        raise NotImplementedError

    def typed(self, cells: pd.DataFrame) -> pd.DataFrame:
        return cells

    def _positions(self, columns: list[str]) -> list[int]:
        counts, position = Counter(self.names), {name: at for at, name in enumerate(self.names)}
        if twice := [name for name in columns if counts[name] > 1]:
            raise InputError(
                f"The file has {counts[twice[0]]} columns named {twice[0]!r}. "
                "Rename one, or give all the names as names, with skip_rows."
            )
        return [position[name] for name in columns]

    def chunks(self, columns: list[str], whole: bool = False) -> Iterator[pd.DataFrame]:
        """The columns as numbers, dates or categories."""
        return map(self.typed, self.cells(self._positions(columns), whole))

    def read(self) -> pd.DataFrame:
        (frame,) = self.chunks(list(filter(None, self.names)), whole=True)
        return frame.reset_index(drop=True)


class TableOfCells(Table):
    """Text or a sheet, whose columns have no types of their own."""

    spells_labels = True

    def __init__(self, body: Body, is_large: bool) -> None:
        self.body, self.names, self.is_large = body, body.layout.names, is_large
        self._columns: dict[str, Column] = {}

    @property
    def notes(self) -> list[str]:
        return [*self.body.layout.notes, *self.body.notes.values()]

    def _joined(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(frames) if frames else pd.DataFrame(columns=range(len(self.names)), dtype="str")

    @cached_property
    def _whole(self) -> pd.DataFrame:
        return self._joined(list(self.body.rows()))

    def cells(self, positions: Sequence[int], whole: bool = False) -> Iterator[pd.DataFrame]:
        for frame in self.body.rows() if self.is_large and not whole else [self._whole]:
            yield frame[list(positions)].set_axis([self.names[at] for at in positions], axis=1)

    @cached_property
    def _head(self) -> pd.DataFrame:
        frames: list[pd.DataFrame] = []
        for frame in self.body.rows() if self.is_large else [self._whole]:
            frames.append(frame)
            if sum(map(len, frames)) >= _ROWS_EXAMINED:
                break
        return self._joined(frames).iloc[:_ROWS_EXAMINED]

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            at = self.names.index(name)
            self._columns[name] = Column(
                self._head[at].rename(name), lambda: (cells[name] for cells in self.cells([at])), self.body.conventions
            )
        return self._columns[name]

    def _typed_column(self, name: str, cells: pd.Series) -> Any:
        if name in self.body.purpose.labels:
            return as_categories(cells)
        column = self._column(name)
        return column.readings(cells) if name == self.body.purpose.measured else column.values(cells)

    def typed(self, cells: pd.DataFrame) -> pd.DataFrame:
        typed = {name: self._typed_column(name, own) for name, own in cells.items()}
        return pd.DataFrame(typed, cells.index, copy=False)

    def chunks(self, columns: list[str], whole: bool = False) -> Iterator[pd.DataFrame]:
        purpose = self.body.purpose
        others = [name for name in columns if name not in purpose.labels and name != purpose.measured]
        texts = [name for name in others if self._column(name).kind == "text"]
        # Among many groups, some small ones may differ only in case, as identifiers do.
        spellings = {name: _Spellings(name, least_usual=5) for name in columns if name in purpose.groups}
        spellings |= {name: _Spellings(name, least_usual=1) for name in texts}
        for frame in super().chunks(columns, whole):
            for name, own in spellings.items():
                own.add(frame[name])
            yield frame
        for own in spellings.values():
            own.require_alike()

    def read(self) -> pd.DataFrame:
        names = list(filter(None, self.names))
        (frame,) = self.cells(self._positions(names), whole=True)
        return pd.DataFrame({name: self._values_or_text(frame[name]) for name in names}, pd.RangeIndex(len(frame)))

    def _values_or_text(self, cells: pd.Series) -> Any:
        with contextlib.suppress(InputError):
            if (column := self._column(str(cells.name))).kind != "text":
                return column.values(cells)
        return pd.array(as_categories(cells), dtype="str")


class _Spellings:
    """Refuses a label that is typed rarely in another case or with a full stop: it would be a level of its own."""

    def __init__(self, name: str, least_usual: int) -> None:
        self.name, self.least_usual, self.counts = name, least_usual, Counter[str]()
        self.first_lines: dict[str, int] = {}

    def add(self, column: pd.Series) -> None:
        first = column.dropna().drop_duplicates()
        self.first_lines = dict(zip(first, first.index)) | self.first_lines
        self.counts.update(column.value_counts().to_dict())

    def require_alike(self) -> None:
        usual: dict[str, str] = {}
        for text in sorted(self.counts, key=lambda text: (-self.counts[text], self.first_lines[text])):
            common = usual.setdefault(with_plain_signs(str(text)).casefold().rstrip("."), text)
            is_rare = self.counts[text] == 1 or 10 * self.counts[text] < self.counts[common]
            if common != text and is_rare and self.counts[common] >= self.least_usual:
                raise InputError(
                    f"Column {self.name!r} has {text!r} in line {self.first_lines[text]}, and {common!r} elsewhere. "
                    f"Spell them alike or, if they differ, write it as C({quote(self.name)})."
                )
