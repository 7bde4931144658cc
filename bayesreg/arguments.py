"""Checks on the plain numbers that users pass."""

import math
from numbers import Integral, Real

from bayesreg.errors import InputError, brief


def number(value: object, name: str) -> float:
    """The value as a finite float."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, but got {brief(value)}.")
    return float(value)


def positive(value: object, name: str) -> float:
    """The value as a positive float whose square is one too."""
    result = number(value, name)
    if result <= 0:
        raise InputError(f"{name} must be positive, but got {result:g}.")
    if not 1e-150 < result < 1e150:
        raise InputError(f"{name} must lie between 1e-150 and 1e150, but got {result:g}. Change the units.")
    return result


def count(value: object, name: str, least: int = 1, most: int | None = None) -> int:
    """The value as a whole number within its limits."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, but got {brief(value)}.")
    if most is not None and int(value) > most:
        raise InputError(f"{name} is {int(value):,}, and the limit is {most:,}.")
    return int(value)


def seed_or_none(value: object) -> int | None:
    """A seed that every generator accepts."""
    return None if value is None else count(value, "seed", 0, 2**63 - 1)


def interval_ends(prob: object) -> tuple[float, float]:
    """The probabilities below the two ends of an equal-tailed interval."""
    mass = number(prob, "prob")
    if not 0 < mass < 1:
        hint = f" For {mass:g}%, write {mass / 100:g}." if 1 < mass < 100 else ""
        raise InputError(f"prob must lie strictly between 0 and 1, but got {mass:g}.{hint}")
    return (1 - mass) / 2, (1 + mass) / 2


def percent(prob: float) -> str:
    """A probability as it is printed beside an interval."""
    return f"{100 * prob:.10g}%"
