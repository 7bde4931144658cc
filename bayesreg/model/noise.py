"""The arguments that every model has for its noise and its missing values."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg.errors import InputError, brief
from bayesreg.model.priors import EVIDENCE, Jeffreys, Scale, ScalePrior, as_scale, describe, is_vector
from bayesreg.names import normal_text

DEFAULT_SIGMA = Jeffreys()


def one_number_for_all(role: str, number: str) -> str:
    """What to write in place of one number as `weights` or `noise_sd`."""
    if role == "noise_sd":
        return f"For one sd for all the rows, write sigma={number} (--sigma {number})."
    return "Equal weights change nothing but the unit of sigma, so leave them out."


class RowValues:
    """A frozen array of weights or sds, one for each row, with its `index` if it was a Series."""

    def __init__(self, values: Any, name: str) -> None:
        self.index: pd.Index | None = values.index if isinstance(values, pd.Series | RowValues) else None
        try:
            self.values = np.array(values, dtype=float)
        except (TypeError, ValueError):
            self.values = np.empty((0, 0))
        if self.values.ndim != 1:
            cure = one_number_for_all(name, f"{self.values:g}") if self.values.ndim == 0 and self.values > 0 else ""
            if isinstance(values, ScalePrior):
                cure = one_number_for_all(name, repr(values))
            raise InputError(
                f"{name} must be a column's name or one number a row, but got {brief(values)}. {cure}".strip()
            )
        self.values.flags.writeable = False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RowValues) or not np.array_equal(self.values, other.values, equal_nan=True):
            return False
        return other.index is None if self.index is None else self.index.equals(other.index)

    def __hash__(self) -> int:
        return hash(len(self.values))

    def __repr__(self) -> str:
        return "an array"


@dataclass(frozen=True, init=False, repr=False)
class NoiseModel:
    """A row's variance is σ²/weight, or noise_sd²."""

    sigma: Scale | None
    weights: str | RowValues | None
    noise_sd: str | RowValues | None
    missing: str

    def _set(self, **values: Any) -> None:
        self.__dict__.update(values)

    def _set_noise(self, sigma: Any, weights: Any, noise_sd: Any, missing: str) -> None:
        if not isinstance(missing, str) or missing not in ("raise", "drop"):
            raise InputError(f'missing must be "raise" or "drop", but got {brief(missing)}.')
        if noise_sd is not None and (weights is not None or sigma not in (DEFAULT_SIGMA, None)):
            raise InputError(
                "noise_sd gives each row's noise in full, so the model takes neither sigma nor weights. "
                "For noise known up to a factor, use weights = 1/sd² alone."
            )
        is_column = isinstance(sigma, str) and sigma != EVIDENCE
        if is_column or is_vector(sigma):
            raise InputError(
                f'sigma must be a positive number, a prior or "evidence", but got {brief(sigma, 40)}. '
                "Give a known sd for each row as noise_sd=…."
            )
        self._set(sigma=as_scale(sigma, "sigma") if noise_sd is None else None, missing=missing)
        for name, value in (("weights", weights), ("noise_sd", noise_sd)):
            if value is not None:
                value = normal_text(value) if isinstance(value, str) else RowValues(value, name)
            self._set(**{name: value})

    @property
    def row_noise(self) -> tuple[str, str | RowValues] | None:
        """Which of `weights` and `noise_sd` is in use, and its value."""
        if self.noise_sd is not None:
            return "noise_sd", self.noise_sd
        return None if self.weights is None else ("weights", self.weights)

    @property
    def reason_for_dropping(self) -> str:
        if self.weights is None:
            return "missing values"
        return "missing values or a weight of zero" if self.missing == "drop" else "a weight of zero"

    def without_row_values(self) -> Self:
        """The same model with its array of weights or sds emptied, once that no longer covers the rows."""
        emptied = copy.copy(self)
        emptied._set(
            **{name: RowValues([], name) for name, value in vars(self).items() if isinstance(value, RowValues)}
        )
        return emptied

    def _noise_lines(self) -> list[str]:
        lines = [] if self.sigma is None else [scale_line("sigma", self.sigma)]
        if self.row_noise:
            lines.append(f"{self.row_noise[0]} from {self.row_noise[1]!r}")
        return lines + (["rows with missing values are dropped"] if self.missing == "drop" else [])


def scale_line(name: str, scale: object) -> str:
    if isinstance(scale, str):
        return f"{name} maximises the evidence"
    return f"{name} {'=' if isinstance(scale, float) else '~'} {describe(scale)}"
