"""Posterior predictive checks for counts, and for successes and failures."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesreg.api.posterior import Posterior
from bayesreg.arguments import interval_ends, percent
from bayesreg.errors import InputError
from bayesreg.plot.observed import bins_of, is_of_successes, mean_name, trials_of
from bayesreg.plot.simulated import rows_shown, simulated
from bayesreg.plot.styling import COLORS, GREY, INK, canvas, plain
from bayesreg.plot.sweep import require_posterior

_DATA_SETS, _MOST_BARS = 400, 30


def _count_edges(observed: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Bar k holds the counts from edge k to just under edge k + 1. Zero has its own, since it is so often in excess."""
    low, high = np.quantile(y, [0.005, 0.995], method="nearest")
    least, most = np.quantile(observed, [0.005, 0.995], method="nearest")
    low, high = min(low, least), min(max(high, most), 2 * most - least + 5)
    width = math.ceil((high - low + 1) / _MOST_BARS)
    if low > width:
        return np.arange(low, high + width + 1, width)
    return np.append(0, np.arange(1, high + width + 1, width))


def _frequencies(y: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The bars at the ends take all that lies beyond them."""
    return np.bincount(np.searchsorted(edges[1:-1], y, side="right"), minlength=len(edges) - 1)


def rootogram(
    posterior: Posterior, ax: Axes | None = None, prob: float = 0.95, *, seed: int | None = 0, data: Any = None
) -> Axes:
    """How often each count occurs, beside how often it does in data sets that the fit simulates.

    The axis of frequencies has a square-root scale, so that rare counts can be judged too. A bar that ends outside its
    interval is a count that the model makes too seldom or too often. Wide ranges of counts share bars, but zero does
    not, and the bars at the ends include all beyond them.

    Parameters
    ----------
    posterior : Posterior
        Of a family of whole numbers.
    ax : Axes, optional
    prob : float
    seed : int, optional
    data : optional
        The rows, if the fit does not hold them.
    """
    require_posterior(posterior)
    if not posterior.model.likelihood.is_discrete:
        raise InputError(f"A rootogram is for counts, and this fit's family is {posterior.model.family}. Use ppc.")
    ends = interval_ends(prob)
    _, rows, note = rows_shown(posterior._origin.dataset(data, "A plot").rows)
    y = simulated(posterior, rows, _DATA_SETS, seed)[1]
    edges = _count_edges(rows.y, y)
    expected = np.array([_frequencies(own, edges) for own in y])
    middles, widths = (edges[:-1] + edges[1:] - 1) / 2, np.diff(edges)
    if widths[0] < widths[-1]:  # The bar of zero is drawn as wide as the rest.
        middles[0] = middles[1] - widths[-1]
    with canvas(ax) as ax:
        ax.bar(middles, _frequencies(rows.y, edges), 0.88 * widths[-1], color="#cfcfcf", label="data")
        lower, upper = np.quantile(expected, ends, axis=0)
        ax.vlines(middles, lower, upper, COLORS[0], linewidth=1.2)
        label = f"simulated: mean and {percent(prob)} interval"
        ax.plot(middles, expected.mean(axis=0), "o", color=COLORS[0], markersize=3.5, label=label)
        ax.set_yscale("function", functions=(lambda n: np.sign(n) * np.sqrt(np.abs(n)), lambda root: root * abs(root)))
        ax.set_ylim(0, 1.25 * ax.get_ylim()[1])
        roots = MaxNLocator(6, integer=True).tick_values(0, math.sqrt(ax.get_ylim()[1]))
        ax.set_yticks([root**2 for root in roots if root**2 <= ax.get_ylim()[1]])
        ticks = [t for t in MaxNLocator(integer=True).tick_values(edges[0], edges[-1]) if edges[0] <= t < edges[-1]]
        ax.set_xticks([tick or middles[0] for tick in ticks], [f"{tick:,.0f}" for tick in ticks])
        in_bars = f", in bars of {widths[-1]:,.0f}" if widths[-1] > 1 else ""
        in_bars += " but for zero" if widths[0] < widths[-1] else ""
        ax.set(xlabel=plain(posterior._origin.basis.response) + in_bars + note, ylabel="rows (square-root scale)")
        ax.legend(loc="upper right")
    return ax


def calibration(
    posterior: Posterior, ax: Axes | None = None, prob: float = 0.95, *, seed: int | None = 0, data: Any = None
) -> Axes:
    """The observed share of successes against the predicted one, in bins of rows with like predictions.

    Each bar is the interval of its bin's share in data sets that the fit simulates, so the points should lie within the
    bars. The rows are the fitted ones, so this checks the model's shape, and not how well it will predict new rows.

    Parameters
    ----------
    posterior : Posterior
        Of the bernoulli or the binomial family.
    ax : Axes, optional
    prob : float
    seed : int, optional
    data : optional
        The rows, if the fit does not hold them.
    """
    require_posterior(posterior)
    if not is_of_successes(posterior):
        raise InputError(
            f"This plot is for the bernoulli and binomial families, not {posterior.model.family}. Use ppc."
        )
    ends = interval_ends(prob)
    _, rows, note = rows_shown(posterior._origin.dataset(data, "A plot").rows)
    means, y = simulated(posterior, rows, _DATA_SETS, seed)
    chances, trials = means.mean(axis=0), trials_of(rows)
    # Rounded, so that rows which are alike are not told apart by their last digits.
    bins = bins_of(chances.round(12), trials)

    def shares(successes: np.ndarray) -> np.ndarray:
        return np.bincount(bins, successes) / np.bincount(bins, trials)

    predicted, (lower, upper) = shares(chances * trials), np.quantile([shares(own) for own in y], ends, axis=0)
    with canvas(ax) as ax:
        label = f"simulated data sets, {percent(prob)}"
        ax.vlines(predicted, lower, upper, COLORS[0], linewidth=5, alpha=0.35, label=label)
        ax.scatter(predicted, shares(rows.y), 22, INK, linewidths=0, zorder=3, label="data")
        ax.axline((predicted[0], predicted[0]), slope=1, color=GREY, linewidth=0.8, zorder=1)
        ax.set(xlabel=f"predicted {mean_name(posterior)}{note}", ylabel="observed share")
        ax.legend(loc="upper left")
    return ax
