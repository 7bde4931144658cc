"""A response as its family needs it: two labels as 0 and 1, counts with trials, and readings with limits."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from bayesreg.data.columns import Labels, sorted_levels
from bayesreg.data.rows import Limits, Rows
from bayesreg.errors import InputError, listing, locate
from bayesreg.model.families import Family, Outcome
from bayesreg.model.groups import Level

_CURES = {
    Outcome.BINARY: 'For counts out of a total, use family="binomial". {choice}',
    Outcome.SUCCESSES: "Give the number of successes, and not their share.",
    Outcome.COUNT: "For a rate, give the count, and add offset(log(exposure)) to the formula.",
    Outcome.POSITIVE: "If a zero is a reading below some limit, fit log({y}) with censored=(limit, None).",
    Outcome.SHARE: 'Divide a percentage by 100. For counts out of a total, use family="binomial".',
}


def _choice(response: str | None, level: str) -> str:
    """How to say which outcome is the success. Arrays have no formula, and so no `response`."""
    call = f"write I({response} == {level})" if response else f"pass y == {level} in place of y"
    return f"To choose the success, {call}."


def _is_count(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values == np.rint(values)) & (values < 2**53)


def _whole(values: np.ndarray) -> np.ndarray:
    """A count that was worked out, as a share times its total, may be off by rounding."""
    rounded = np.rint(values)
    return np.where(np.abs(values - rounded) <= 1e-12 * rounded, rounded, values)


def checked_trials(trials: np.ndarray, index: pd.Index) -> np.ndarray:
    """NaN, which is a number of trials that is not known, is let through."""
    trials = _whole(trials)
    if len(bad := np.flatnonzero(~_is_count(trials) & ~np.isnan(trials))):
        raise InputError(
            f"trials must be a whole number, 0 or more, but is {trials[bad[0]]:g} in {locate(index, bad)}."
        )
    return trials


def checked_response(family: Family, response: str | None, rows: Rows) -> np.ndarray:
    """y, if the family can give every value of it. `response` is None for arrays."""
    if family.outcome is Outcome.REAL:
        return rows.y
    y = _whole(rows.y) if family.is_discrete else rows.y
    match family.outcome:
        case Outcome.BINARY:
            is_possible = (y == 0) | (y == 1)
        case Outcome.SUCCESSES:
            is_possible = _is_count(y) & (y <= rows.trials)
        case Outcome.COUNT:
            is_possible = _is_count(y)
        case Outcome.POSITIVE:
            is_possible = y > 0
        case Outcome.SHARE:
            is_possible = (y > 0) & (y < 1)
    if len(bad := np.flatnonzero(~is_possible)):
        value, cure = f"{y[bad[0]]:.15g}", ""
        if rows.trials is not None and y[bad[0]] > rows.trials[bad[0]]:
            value += f" out of {rows.trials[bad[0]]:.15g}"
        elif y[bad[0]] >= 0 or family.outcome is Outcome.BINARY:
            cure = " " + _CURES[family.outcome].format(y=response or "y", choice=_choice(response, f"{y.max():.15g}"))
        others = f", and is wrong in {locate(rows.labels, bad[1:])} too" if len(bad) > 1 else ""
        raise InputError(
            f"For the {family.name} family, {response or 'y'} must be {family.outcome.value}, but it is {value} in "
            f"{locate(rows.labels, bad[:1])}{others}.{cure}"
        )
    return y


def two_labels(response: str | None, labels: Labels) -> list[Level]:
    """Failure and then success: in their declared order, or else sorted without regard to case."""
    used = labels if labels.declared and len(labels.levels) == 2 else labels.in_use()
    if len(used.levels) != 2:
        cure = " " + _choice(response, repr(used.levels[-1])) if used.levels else ""
        raise InputError(
            f"For the bernoulli family, {response or 'y'} must have two labels, and it has {len(used.levels):,}: "
            f"{listing(used.levels, 5)}.{cure}"
        )
    if used.declared or not all(isinstance(level, str) for level in used.levels):
        return used.levels if used.declared else sorted_levels(used.levels)
    return sorted(used.levels, key=lambda level: (level.casefold(), level))


def success_note(response: str, outcomes: Sequence[Level] | None) -> str:
    failure, success = map(repr, outcomes) if outcomes else ("0 or False", "1 or True")
    return f"The model is of the chance that {response} is {success}, and not {failure}."


def zeros_and_ones(response: str, labels: Labels, known: Sequence[Level], index: pd.Index) -> np.ndarray:
    """NaN where the label is missing."""
    codes = labels.codes_among(known)
    if len(bad := np.flatnonzero((codes < 0) & (labels.codes >= 0))):
        raise InputError(
            f"{response} is {labels.levels[labels.codes[bad[0]]]!r} in {locate(index, bad)}, and the fit's two "
            f"outcomes are {listing(known)}."
        )
    return np.where(codes < 0, np.nan, codes)


def with_marks(limits: Limits, raw: np.ndarray, sides: np.ndarray) -> Limits:
    """A marked cell is censored at its own number, or at the model's limit on that side if it lies beyond that too.

    The model's limit on the other side stays only where it is not at odds with the cell.
    """
    lower = np.where(sides < 0, np.maximum(raw, limits.lower), limits.lower)
    upper = np.where(sides > 0, np.minimum(raw, limits.upper), limits.upper)
    is_at_odds = (lower >= upper) & (limits.lower < limits.upper)
    return Limits(np.where(is_at_odds & (sides > 0), -np.inf, lower), np.where(is_at_odds & (sides < 0), np.inf, upper))


def within_limits(raw: np.ndarray, limits: Limits, index: pd.Index) -> np.ndarray:
    """A reading beyond a limit stands at that limit."""
    if len(bad := np.flatnonzero(limits.lower >= limits.upper)):
        raise InputError(f"In censored, the lower limit must be below the upper, and is not in {locate(index, bad)}.")
    # Data that were once kept in single precision hold a limit of 1.1 as 1.10000002.
    with np.errstate(over="ignore"):
        for side in limits:
            raw = np.where(raw == side.astype(np.float32), side, raw)
    return np.clip(raw, limits.lower, limits.upper)


def censoring_note(rows: Rows) -> str:
    n_censored = np.count_nonzero(rows.censored_sides)
    if not n_censored:
        return "No row reaches a limit, so none is censored."
    return f"Of the {len(rows):,} rows, {n_censored:,} {'is' if n_censored == 1 else 'are'} censored."


def transformed_limits(
    response: str, transform: Callable[[np.ndarray], np.ndarray], raw: np.ndarray, limits: Limits
) -> Limits:
    """On the scale of the formula's left side. `raw` lies within the `limits`.

    A falling transform, such as 1/y, swaps the two sides. A limit at which it is undefined can censor no row.
    """
    finite = [np.where(np.isfinite(side), side, raw) for side in limits]
    y, nudged = transform(raw), transform(raw + 1e-6 * np.abs(raw) + 1e-300 + 1e-6 * (raw == 0))
    lower, upper = (transform(side) for side in finite)
    changes = np.concatenate([nudged - y, y - lower, upper - y])
    is_rising, is_falling = (changes > 0).any(), (changes < 0).any()
    if is_rising and is_falling:
        raise InputError(
            f"With censored, the left side must only rise or only fall with its column, unlike {response}."
        )
    sign = -1 if is_falling else 1
    lower = np.where(np.isfinite(limits.lower) & np.isfinite(lower), lower, -sign * np.inf)
    upper = np.where(np.isfinite(limits.upper) & np.isfinite(upper), upper, sign * np.inf)
    return Limits(upper, lower) if is_falling else Limits(lower, upper)
