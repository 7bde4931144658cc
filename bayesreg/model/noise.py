"""The arguments that every model has for its noise and its missing values."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesreg.errors import InputError, brief
from bayesreg.model.expression import normal_text
from bayesreg.model.priors import Jeffreys, Scale, as_scale, describe

DEFAULT_SIGMA = Jeffreys()


class RowValues:
    """A frozen array of weights or sds, one for each row."""

    def __init__(self, values: Any, name: str) -> None:
        try:
            self.values = np.array(values, dtype=float)
        except (TypeError, ValueError):
            self.values = np.empty(())
        if self.values.ndim != 1:
            raise InputError(f"{name} must be a column's name or one number a row, but got {brief(values)}.")
        self.values.flags.writeable = False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowValues) and np.array_equal(self.values, other.values, equal_nan=True)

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
