"""A reconciliation, seen."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesreg.errors import InputError, brief, require_among
from bayesreg.names import quote
from bayesreg.plot.styling import COLORS, GREY, INK, canvas, plain, style
from bayesreg.reconciliation.report import Report
from bayesreg.results.route import cdf_of

_MOST_PANELS = 6
_SMALLEST_RATIO = 1e-3


def _chosen(report: Report, names: Sequence[str] | None) -> list[str]:
    """As asked; or the first parameters and θ."""
    if not isinstance(report, Report):
        raise InputError(f"This plot needs a Report, from br.reconcile or br.check, but got {brief(report, 60)}.")
    every = list(report.draws)
    if names is None:
        model = report.posterior._route.model
        theta = [name for name in every if name in model.printed_theta_names][:_MOST_PANELS]
        others = [name for name in every if name not in model.printed_theta_names and name not in model.basis_names]
        return others[: _MOST_PANELS - len(theta)] + theta
    names = [names] if isinstance(names, str) else list(names)
    require_among(names, every, "sampled parameter")
    return names


def _grid_shape(panels: int) -> tuple[int, int]:
    columns = 2 if panels == 4 else min(panels, 3)
    return math.ceil(panels / columns), columns


def densities(report: Report, names: Sequence[str] | None = None, ax: Any = None) -> np.ndarray:
    """The direct marginal densities over histograms of the draws. `ax` holds one Axes for each name."""
    names, route = _chosen(report, names), report.posterior._route
    every = route.model.parameter_names
    edges = np.ones((len(every), 41))
    for name in names:
        own = report.posterior.derive(quote(name), 0.99)
        ends = [*np.quantile(report.draws[name], [0.002, 0.998]), own["lower"], own["upper"]]
        edges[every.index(name)] = np.linspace(min(ends), max(ends), 41)
    masses = np.diff(cdf_of(route.parameters(), edges))
    if ax is None:
        rows, columns = _grid_shape(len(names))
        with style():
            figure = plt.figure(figsize=(3 * columns + 0.5, 2.4 * rows))
            ax = [figure.add_subplot(rows, columns, at + 1) for at in range(len(names))]
    if np.size(ax) < len(names):
        raise InputError(f"{len(names)} parameters need as many axes, but ax has {np.size(ax)}. Choose with names=….")
    for at, (name, panel) in enumerate(zip(names, np.ravel(ax))):
        own, draws = edges[every.index(name)], report.draws[name].ravel()
        with canvas(panel):
            panel.stairs(
                np.histogram(draws, own)[0] / len(draws) / np.diff(own),
                own,
                fill=True,
                color=COLORS[0],
                alpha=0.35,
                label="draws",
            )
            panel.plot(
                (own[1:] + own[:-1]) / 2,
                masses[every.index(name)] / np.diff(own),
                color=COLORS[1],
                label=report.posterior.method,
            )
            panel.set(xlabel=plain(name, 30), ylabel="density", yticks=[])
            panel.locator_params("x", nbins=4)
            panel.set_ylim(0, panel.get_ylim()[1] * 1.3)
            if at == 0:
                panel.legend(loc="upper center", ncols=2, columnspacing=1, handlelength=1.2, borderaxespad=0)
    return np.ravel(ax)


def distances(report: Report, ax: Axes | None = None) -> Axes:
    """Each comparison's distance as a share of what is allowed. Past 1, it has failed."""
    _chosen(report, None)
    table = report.table[report.table.allowed.notna()]
    kinds = list(dict.fromkeys(table.comparison))
    ratio = (table.distance / table.allowed).fillna(np.inf).clip(_SMALLEST_RATIO, 1 / _SMALLEST_RATIO)
    height = table.comparison.map(kinds.index) + np.random.default_rng(0).uniform(-0.22, 0.22, len(table))
    with canvas(ax, (6.4, 1.4 + 0.3 * len(kinds))) as ax:
        for status, color, marker, label in (
            ("ok", COLORS[0], "o", "within the limit"),
            ("unresolved", GREY, "s", "unresolved"),
            ("failed", COLORS[1], "X", "beyond the limit"),
        ):
            if (own := table.status == status).any():
                ax.scatter(
                    ratio[own],
                    height[own],
                    18 if status == "ok" else 40,
                    color,
                    marker=marker,
                    alpha=0.7,
                    linewidths=0,
                    label=f"{own.sum()} {label}",
                )
        ax.axvline(1, color=INK, linewidth=1)
        ax.set_xscale("log")
        ticks = [tick for tick in (0.001, 0.01, 0.1, 1, 10, 100, 1000) if tick <= max(10, 2 * ratio.max())]
        ax.set_xticks(ticks, [{0.001: "≤ 0.001", 1000: "≥ 1000"}.get(tick, f"{tick:g}") for tick in ticks])
        ax.set(
            xlim=(_SMALLEST_RATIO / 1.6, 1.6 * max(ticks[-1], ratio.max())),
            ylim=(len(kinds) - 0.5, -0.5),
            xlabel="distance / allowed",
        )
        ax.set_yticks(range(len(kinds)), kinds)
        ax.grid(axis="y", color=GREY, alpha=0.2)
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)
    return ax


def reconciliation(report: Report, names: Sequence[str] | None = None, ax: Any = None) -> Figure:
    """`densities` above `distances`, under the verdict. `ax` holds one Axes for each name, then one more."""
    names = _chosen(report, names)
    if ax is None:
        rows, columns = _grid_shape(len(names))
        with style():
            lower_height = max(3.1, 1 + 0.22 * report.table.comparison.nunique())
            figure = plt.figure(figsize=(8.4, 2 * rows + lower_height + 0.3))
            top, bottom = map(figure.add_subfigure, figure.add_gridspec(2, height_ratios=[2 * rows, lower_height]))  # type: ignore[call-overload]
            ax = [*(top.add_subplot(rows, columns, at + 1) for at in range(len(names))), bottom.add_subplot()]
            figure.suptitle(f"{plain(report.posterior.model.title)}: {report.verdict}")
    panels = np.ravel(ax)
    densities(report, names, panels[:-1])
    return distances(report, panels[-1]).get_figure(root=True)  # type: ignore[return-value]
