"""Each smooth on its own, with its band and the partial residuals."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesreg.api.posterior import Posterior
from bayesreg.arguments import interval_ends, percent
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.columns import DATE, as_dates
from bayesreg.data.dataset import TableDataset
from bayesreg.errors import InputError, require_among
from bayesreg.model.families import IDENTITY
from bayesreg.model.smooths import SmoothDesign
from bayesreg.plot.observed import censored_handles, draw_points, mean_name
from bayesreg.plot.predictions import draw_band, shade
from bayesreg.plot.simulated import fitted_medians, rows_shown
from bayesreg.plot.styling import COLORS, INK, canvas, plain, style
from bayesreg.plot.sweep import require_posterior
from bayesreg.results.route import Route, summarise

_POINTS, _MOST_TICKS = 300, 1000
_PANELS_ACROSS = 3


def _quantiles(route: Route, X: np.ndarray, probs: list[float]) -> np.ndarray:
    """Of X·(the coefficients but the intercept), with a column for each probability."""
    weights, size = np.zeros((len(X), route.model.theta_start)), len(route.model.names)
    weights[:, size - X.shape[1] : size] = X
    if (parts := route.combinations(weights, np.zeros(len(X)))) is not None:
        return summarise(parts, probs)[:, 2:]
    return np.quantile(route.many_draws()[:, : weights.shape[1]] @ weights.T, probs, axis=0).T


def _draw(
    ax: Axes,
    posterior: Posterior,
    design: SmoothDesign,
    dataset: TableDataset,
    chosen: Any,
    errors: np.ndarray | None,
    prob: float,
) -> None:
    """`errors` are the residuals of the `chosen` rows, if the model has them on the smooth's scale."""
    basis, smooth = dataset.basis, design.smooth
    every_x = basis.numbers(smooth.x.node, dataset.first)
    is_own = np.ones(len(every_x), bool)
    if smooth.by and design.level is not None:
        is_own = basis.labels(smooth.by, dataset.first).codes_among(basis.levels[smooth.by.label]) == design.level
    every_x = every_x % smooth.period if smooth.period else every_x
    x = every_x[chosen][is_own[chosen]]
    own_x = every_x[is_own] if is_own.any() else every_x
    first, last = (0, smooth.period) if smooth.period else (own_x.min(), own_x.max())
    grid = np.union1d(np.linspace(first, last, _POINTS), np.quantile(own_x, np.linspace(0, 1, _POINTS // 2)))
    # Times a numeric `by`, the smooth is a slope. Its height then has a meaning, and residuals are not in its units.
    is_a_slope, columns = smooth.by is not None and design.level is None, basis.smooth_alone(design, grid)
    if not is_a_slope:
        columns -= basis.smooth_alone(design, x if len(x) else grid).mean(axis=0)
    ends = interval_ends(prob)
    lower, middle, upper = _quantiles(posterior._route, columns, [ends[0], 0.5, ends[1]]).T
    is_date = smooth.x.node.op == "name" and basis.kinds[smooth.x.label] == DATE and not smooth.period
    place = (lambda days: np.asarray(as_dates(days))) if is_date else np.asarray
    if errors is None:
        rug = place(np.unique(x)[:: 1 + len(x) // _MOST_TICKS])
        ax.vlines(rug, 0, 0.03, INK, linewidth=0.5, alpha=0.5, transform=ax.get_xaxis_transform(), zorder=3)
    elif not is_a_slope:
        sides = dataset.rows.censored_sides[chosen][is_own[chosen]]
        draw_points(ax, place(x), np.interp(x, grid, middle) + errors[is_own[chosen]], sides)
    ax.plot(place(grid), middle, color=COLORS[1], linewidth=1.5, zorder=4)
    draw_band(ax, place(grid), lower, upper, shade("mean", 1, None))
    if is_date:
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    ax.set_xlabel(plain(smooth.x.label) + (f", within its period of {smooth.period:g}" if smooth.period else ""))
    per_unit = f" per {plain(smooth.by.label, 20)}" if smooth.by and is_a_slope else ""
    scale = "" if posterior.model.link == IDENTITY else f"{posterior.model.link} "
    ax.set_ylabel(f"change in {scale}{mean_name(posterior, 24)}{per_unit}")
    ax.set_title(plain(design.title))


def smooths(
    posterior: Posterior,
    names: str | Sequence[str] | None = None,
    ax: Axes | Sequence[Axes] | None = None,
    prob: float = 0.95,
    *,
    data: Any = None,
) -> np.ndarray:
    """A panel for each smooth: its median and band, measured from its average over the rows.

    The points are partial residuals: the smooth at each row, plus that row's residual under the whole model. They
    should scatter evenly about the curve. With a numeric `by`, the panel shows the slope in that, and no points.
    With a link, the panels are on the link's scale, and ticks along the axis show where the rows lie.

    Parameters
    ----------
    posterior : Posterior
    names : str or sequence, optional
        The smooths to draw, each as its name, such as ``"s(x)"``, or as its predictor. By default, all.
    ax : Axes, or one for each panel, optional
    prob : float
    data : optional
        The rows, if the fit does not hold them.

    Returns
    -------
    array of Axes
    """
    require_posterior(posterior)
    designs = posterior._route.model.smooths
    if not designs:
        raise InputError("The model has no smooth, such as s(x). Use br.plot.bands.")
    if names is not None:
        wanted = [names] if isinstance(names, str) else list(names)
        known = {own: (own.title, own.smooth.name, own.smooth.x.label) for own in designs}
        require_among(wanted, [name for own in known.values() for name in own], "smooth")
        designs = tuple(own for own in designs if set(known[own]) & set(wanted))
    dataset = posterior._origin.dataset(data, "A plot")
    assert isinstance(dataset, TableDataset) and isinstance(dataset.basis, FormulaBasis)
    chosen, rows, note = rows_shown(dataset.rows)
    errors = rows.observed_means - fitted_medians(posterior, rows) if posterior.model.link == IDENTITY else None
    with style():
        if ax is None:
            across = 2 if len(designs) == 4 else min(len(designs), _PANELS_ACROSS)
            down = math.ceil(len(designs) / across)
            figure = plt.figure(figsize=(2.4 + 3 * across, 1 + 2.9 * down))
            ax = [figure.add_subplot(down, across, at + 1) for at in range(len(designs))]
            marker, label = ("|", "rows") if errors is None else ("o", "partial residuals")
            handles = [
                Line2D([], [], color=COLORS[1], linewidth=1.5, label="median"),
                Patch(facecolor=shade("mean", 1, None), label=f"{percent(prob)} band"),
                Line2D([], [], color=INK, marker=marker, markersize=3.5, linewidth=0, label=label + note),
                *censored_handles(rows.censored_sides),
            ]
            figure.legend(handles=handles, loc="outside lower center", ncols=3)
        axes = np.ravel(np.array(ax, dtype=object))
        if len(axes) != len(designs):
            raise InputError(f"There are {len(designs)} panels to draw, and ax has {len(axes)}. Pick one by its name.")
        for own, design in zip(axes, designs):
            with canvas(own):
                _draw(own, posterior, design, dataset, chosen, errors, prob)
    return axes
