"""Coordinates for the unknown scales: log σ, and the log of every other sd over σ.

The factorisations depend on those ratios and not on σ, so a whole line of grid nodes shares one.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bayesreg.direct.densities import is_narrow, log_scale_density, typical_value
from bayesreg.direct.lattice import Range
from bayesreg.direct.linear.factors import log_likelihood
from bayesreg.direct.linear.form import Form, Point
from bayesreg.model.priors import Scale, ScalePrior


class ScaleSpace:
    """The scales that are not numbers are the `names` of its axes, σ first."""

    def __init__(self, form: Form, scales: Mapping[str, Scale]) -> None:
        self.form, self.scales = form, scales
        self.names = [name for name, scale in scales.items() if not isinstance(scale, float)]
        # A scale that its prior pins down would lie along a thin diagonal as a ratio, so its axis is its own log.
        self.pinned = [name for name in self.names if name != "sigma" and is_narrow(scales[name])]
        self.relative = {"sigma", *(block.scale for block in form.blocks if block.relative)}

    def point_at(self, logs: Mapping[str, Any]) -> dict[str, Any]:
        """The point with the given logs of scales, and the rest at their values as numbers."""
        every = {name: logs[name] if name in logs else math.log(scale) for name, scale in self.scales.items()}  # type: ignore[arg-type]
        return {name: log if name in self.relative else log - every["sigma"] for name, log in every.items()}

    def point(self, coordinates: Iterable[Any], fixed_logs: Mapping[str, Any] | None = None) -> dict[str, Any]:
        given = dict(zip(self.names, coordinates))
        own = {name: given[name] for name in self.pinned}
        ratios = {name: log for name, log in given.items() if name not in own}
        return self.point_at({**given, **(fixed_logs or {})}) | ratios | {f"log {name}": own[name] for name in own}

    def log_scale(self, name: str, point: Point) -> Any:
        if f"log {name}" in point:
            return point[f"log {name}"]
        return point[name] if name in self.relative else point[name] + point["sigma"]

    def log_prior(self, point: Point, of_logs: bool = True) -> Any:
        total = 0.0
        for name in self.names:
            if isinstance(prior := self.scales[name], ScalePrior):
                log_s = self.log_scale(name, point)
                total = total + log_scale_density(prior, log_s) + (log_s if of_logs else 0)
        return total

    def log_density(self, coordinates: Sequence[Any], fixed_logs: Mapping[str, Any] | None = None) -> Any:
        """log p(y, coordinates)."""
        point = self.point(coordinates, fixed_logs)
        return log_likelihood(self.form, point) + self.log_prior(point)

    def _noise_landmarks(self) -> list[float]:
        form, sigma = self.form, self.scales["sigma"]
        if isinstance(sigma, float):
            return [math.log(sigma)]
        about_mean = (form.summary.factor[:, -1] ** 2).sum() + self._between_squares(form.summary.means[:, -1], True)
        totals = [about_mean, self._squares(slice(-1, None))[0]]
        # A prior that conflicts with the data makes two modes: one near y's own spread, and one near the residuals'.
        factor = form.summary.factor
        if form.summary.n - len(form.between) >= factor.shape[1] and len(factor) >= factor.shape[1]:
            totals.append(factor[factor.shape[1] - 1, -1] ** 2)
        marks = [math.log(total / form.summary.n) / 2 for total in totals if total > 0]
        return marks + self._prior_landmark("sigma") or [0.0]

    def _between_squares(self, means: np.ndarray, is_centred: bool) -> np.ndarray:
        totals = self.form.summary.totals
        return totals @ (means - is_centred * (totals @ means) / totals.sum()) ** 2

    def _squares(self, span: slice) -> np.ndarray:
        """The squared lengths of some columns of the form."""
        form = self.form
        return (form.within[:, span] ** 2).sum(axis=0) + self._between_squares(form.between[:, span], form.is_centred)

    def _prior_landmark(self, name: str) -> list[float]:
        prior = self.scales[name]
        typical = typical_value(prior) if isinstance(prior, ScalePrior) else None
        return [math.log(typical)] if typical else []

    def _ratio_landmarks(self, name: str, noise: list[float]) -> list[float]:
        """Where the prior that the scale sets begins to outweigh the data, and where its own prior lies."""
        if name in self.pinned:
            return self._prior_landmark(name)
        form = self.form
        information = form.summary.totals
        for block in form.blocks:
            if block.scale == name:
                information = self._squares(block.span)
        information = information[information > 1e-28 * information.max()]
        marks = [-math.log(extreme(information)) / 2 for extreme in (np.min, np.max) if len(information)] or [0.0]
        offsets = [0.0] if name in self.relative else noise
        return marks + [mark - offset for mark in self._prior_landmark(name) for offset in offsets]

    def ranges(self, margins: Sequence[float] | None = None) -> list[Range]:
        """For each axis, a range that holds every place where the posterior could have a mode."""
        noise = self._noise_landmarks()
        marks = [noise if name == "sigma" else self._ratio_landmarks(name, noise) for name in self.names]
        return [(min(m) - margin, max(m) + margin) for m, margin in zip(marks, margins or [7.0] * len(marks))]
