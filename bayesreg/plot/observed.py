"""The data in a plot, as suits the outcome: points, readings at their limits, or shares of successes in bins."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import special

from bayesreg.api.posterior import Posterior
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.rows import Rows
from bayesreg.model.families import Outcome
from bayesreg.plot.styling import GREY, INK, plain, point_size, scatter_points

_MOST_BINS, _MOST_VALUES, _MOST_LIMIT_LINES = 15, 20, 4
_MARKS = {-1: ("v", "at or below its limit"), 1: ("^", "at or above its limit")}


def is_of_successes(posterior: Posterior) -> bool:
    return posterior.model.likelihood.outcome in (Outcome.BINARY, Outcome.SUCCESSES)


def mean_name(posterior: Posterior, width: int = 60) -> str:
    """What the regression function is the mean of, as a label."""
    basis, model = posterior._origin.basis, posterior.model
    if not is_of_successes(posterior):
        return plain(basis.response, width)
    name = basis.left_side.name if isinstance(basis, FormulaBasis) else basis.response
    if model.trials is not None:
        return plain(f"{name} as a share of {model.trials}", width)
    if isinstance(basis, FormulaBasis) and basis.formula.response.node.is_truth_value:
        return plain(f"P({name})", width)
    return plain(f"P({name} = {basis.outcomes[1] if basis.outcomes else 1})", width)


def trials_of(rows: Rows) -> np.ndarray:
    return np.ones(len(rows)) if rows.trials is None else rows.trials


def shared_limits(rows: Rows) -> np.ndarray:
    """Those at which any row is censored, if they are few enough to draw as lines."""
    limits = np.unique(rows.y[rows.censored_sides != 0])
    return limits if len(limits) <= _MOST_LIMIT_LINES else limits[:0]


def draw_points(ax: Axes, x: np.ndarray, y: np.ndarray, sides: np.ndarray, color: str = INK) -> None:
    """A censored row is a hollow triangle that points to where its value lies."""
    scatter_points(ax, x[sides == 0], y[sides == 0], color)
    size, alpha = point_size(len(x))
    for side, (marker, _) in _MARKS.items():
        if (own := sides == side).any():
            style: dict[str, Any] = {"facecolors": "none", "edgecolors": color, "linewidths": 0.8, "zorder": 3}
            ax.scatter(x[own], y[own], 1.6 * size, marker=marker, alpha=alpha, rasterized=len(x) > 1000, **style)


def censored_handles(sides: np.ndarray) -> list[Line2D]:
    return [
        Line2D([], [], color=INK, marker=marker, markerfacecolor="none", markersize=5, linewidth=0, label=label)
        for side, (marker, label) in _MARKS.items()
        if (sides == side).any()
    ]


def draw_limits(ax: Axes, rows: Rows) -> None:
    for limit in shared_limits(rows):
        ax.axhline(limit, color=GREY, linewidth=0.8, linestyle=":", zorder=2)


def bins_of(x: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Each row's bin, from 0 up. Equal values stay together, and bins hold about as many trials as each other."""
    values, codes = np.unique(x, return_inverse=True)
    sizes = np.bincount(codes, trials)
    total = sizes.sum()
    if len(values) <= min(_MOST_VALUES, total / 5):  # As in a designed experiment.
        return codes
    n_bins = np.clip(np.sqrt(total) // 2, 3, _MOST_BINS)
    return np.unique(n_bins * (np.cumsum(sizes) - sizes / 2) // total, return_inverse=True)[1][codes]


class Shares(NamedTuple):
    """Of the bins of some rows. `x` is each bin's middle value."""

    bins: np.ndarray
    x: np.ndarray
    successes: np.ndarray
    trials: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, rows: Rows, bins: np.ndarray) -> "Shares":
        bins = np.unique(bins, return_inverse=True)[1]
        sizes = np.bincount(bins)
        middles = x[np.lexsort((x, bins))[np.cumsum(sizes) - sizes + (sizes - 1) // 2]]
        return cls(bins, middles, np.bincount(bins, rows.y), np.bincount(bins, trials_of(rows)))

    def draw(self, ax: Axes, ends: tuple[float, float], color: str = INK) -> None:
        """Each share with its own interval under Jeffreys' prior, which owes nothing to the model."""
        share, failures = self.successes / self.trials, self.trials - self.successes
        lower, upper = (special.betaincinv(self.successes + 0.5, failures + 0.5, end) for end in ends)
        ax.vlines(self.x, np.minimum(lower, share), np.maximum(upper, share), color, linewidth=0.9, zorder=3)
        ax.scatter(self.x, share, 20, color, linewidths=0, zorder=3)
