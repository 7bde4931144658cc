"""The package's errors, and the phrases that their messages share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd


class InputError(ValueError):
    """A model or data that cannot be used."""


class ConvergenceError(RuntimeError):
    """An iteration, integral or sample that did not reach a trustworthy answer.

    Attributes
    ----------
    trace : Trace, DataTree or None
        The descent or the draws so far.
    """

    def __init__(self, message: str, trace: Any = None) -> None:
        super().__init__(message)
        self.trace = trace


class ConvergenceWarning(UserWarning):
    """A sample too short to be relied on."""


def brief(value: object, width: int = 80) -> str:
    """The value's repr, cut short enough for a message."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 1] + "…"


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, and a count of the rest."""
    every = list(items)
    shown = ", ".join(brief(item) for item in every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"


def locate(index: pd.Index, positions: Iterable[int], most: int = 6) -> str:
    """Rows as the user knows them: a file's lines, or a frame's labels."""
    chosen = np.fromiter(positions, int)
    shown = ", ".join(map(str, index[chosen[:most]]))
    more = f" and {len(chosen) - most:,} more" if len(chosen) > most else ""
    return f"{'line' if index.name == 'line' else 'row'}{'s' * (len(chosen) > 1)} {shown}{more}"


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence with the nearest known name, if any is near, and the choices."""
    by_folded = {str(item).casefold(): str(item) for item in known}
    near = get_close_matches(str(name).casefold(), by_folded, n=1)
    guess = f"Did you mean {by_folded[near[0]]!r}? " if near else ""
    return f"{guess}The choices are {listing(by_folded.values(), 12) or 'none'}."


def require_among(names: Iterable[Any], known: Collection[str], kind: str) -> None:
    """Refuse the first name that is not a known `kind`, with the nearest that is."""
    for name in names:
        if name not in known:
            raise InputError(f"{name!r} is not a {kind}. {suggestion(name, known)}")
