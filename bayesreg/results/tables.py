"""Tables for people, as text and as HTML."""

import html
import math
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pandas as pd

from bayesreg.arguments import percent
from bayesreg.model.layout import Grouping

_index = lru_cache(maxsize=16)(pd.Index)


def name_index(names: tuple[str, ...]) -> pd.Index:
    """Building an index of strings takes as long as a small fit, and a view of one does not."""
    return _index(names).view()


def with_prob(frame: pd.DataFrame, prob: float) -> pd.DataFrame:
    """Name the columns' axis for the intervals' probability, so that printing the frame states it."""
    frame.columns = frame.columns.rename(f"{percent(prob)} interval")
    return frame


def to_precision(values: Sequence[float], spread: float) -> list[str]:
    """Numbers rounded alike, to the third digit of `spread`."""
    if not 0 < spread < math.inf:
        return [f"{value:.6g}" for value in values]
    place = math.floor(math.log10(spread)) - 2
    if -8 <= place <= 6:
        return [f"{value:z.{max(-place, 0)}f}" for value in values]
    sizes = [math.floor(math.log10(abs(value))) if 0 < abs(value) < math.inf else place for value in values]
    return [f"{value:.{min(max(size - place, 0), 16)}e}" for value, size in zip(values, sizes)]


def summary_cells(summary: pd.DataFrame, prob: float) -> list[list[str]]:
    """The heading and the rows of a summary, each row rounded to suit its own interval."""
    heading = ["", "mean", "sd", f"{percent(prob)} lower", "median", f"{percent(prob)} upper"]
    rows = zip(summary.index, summary.to_numpy().tolist())
    return [heading] + [[name, *to_precision(row, (row[4] - row[2]) / 4)] for name, row in rows]


def shortened(cells: list[list[str]], most: int = 50) -> list[list[str]]:
    if len(cells) <= most + 2:
        return cells
    return [
        *cells[: most - 9],
        [f"… {len(cells) - most - 1:,} more", *[""] * (len(cells[0]) - 1)],
        *cells[-10:],
    ]


def printable(text: str) -> str:
    """Control characters spelled out, so that a name from a file cannot steer a terminal."""
    return "".join(char if char.isprintable() or char == " " else repr(char)[1:-1] for char in text)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def text_table(cells: list[list[str]]) -> str:
    """Aligned columns, of which the first is text."""
    cells = [[printable(cell) for cell in row] for row in cells]
    widths = [max(map(_width, column)) for column in zip(*cells)]

    def pad(cell: str, at: int) -> str:
        space = " " * (widths[at] - _width(cell))
        return space + cell if at else cell + space

    return "\n".join("  ".join(pad(cell, at) for at, cell in enumerate(row)).rstrip() for row in cells)


class Page:
    """A result that prints as a title, some lines, a table and some notes, in a terminal or a notebook."""

    def page(self) -> tuple[str, list[str], list[list[str]], list[str]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(*self.page())

    def _repr_html_(self) -> str:
        title, lines, cells, notes = self.page()

        def row(tag: str, values: Any) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(value)}</{tag}>" for value in values) + "</tr>"

        body = "".join(row("td", values) for values in cells[1:])
        head, foot = ("<br>".join(map(html.escape, part)) for part in (lines, notes))
        # The classes keep a notebook from reading dollar signs in names as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{html.escape(title)}</strong><br>{head}</p>'
            f"<table><thead>{row('th', cells[0])}</thead><tbody>{body}</tbody></table><p>{foot}</p></div>"
        )


def as_text(title: str, lines: list[str], cells: list[list[str]], notes: list[str]) -> str:
    head = "\n  ".join(map(printable, [title, *lines]))
    return "\n\n".join(filter(None, [head, text_table(cells), "\n".join(map(printable, notes))]))


def rows_used(n: int, dropped: int, reason: str) -> str:
    return f"{n:,} row{'s' * (n != 1)}" + (f" ({dropped:,} dropped for {reason})" if dropped else "")


def effects_note(grouping: Grouping, place: str = "summary()") -> str:
    """A printout only counts the effects, which may be thousands."""
    n_levels, columns = len(grouping.levels), grouping.design.columns
    each = "" if grouping.design.is_intercept_only else f" ({', '.join(columns)} for each)"
    return f"{grouping.name} has {n_levels:,} level{'s' * (n_levels != 1)}. {place} lists their effects{each}."
