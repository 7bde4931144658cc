"""The data against what the model expects of it."""

from typing import Any

import arviz as az
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesreg.api.datatree import simulate
from bayesreg.api.posterior import Posterior
from bayesreg.arguments import count
from bayesreg.data.rows import Rows
from bayesreg.plot.styling import COLORS, GREY, INK, canvas, on_axes, plain, scatter_points
from bayesreg.plot.sweep import Sweep, require_posterior
from bayesreg.results.route import summarise
from bayesreg.threads import no_warnings
from bayesreg.twin.noise_draws import noise_sds

_MOST_ROWS = 20_000


def rows_shown(rows: Rows) -> tuple[Any, Rows, str]:
    """Which rows, those rows, and a note if they are only a sample."""
    if len(rows) <= _MOST_ROWS:
        return slice(None), rows, ""
    chosen = np.random.default_rng(0).choice(len(rows), _MOST_ROWS, replace=False)
    return chosen, rows.take(chosen), f" ({_MOST_ROWS:,} random rows of {len(rows):,})"


def fitted_medians(posterior: Posterior, rows: Rows) -> np.ndarray:
    return summarise((mean for mean, _ in posterior._route.predictions(rows, None)), [0.5])[:, 2]


def ppc(posterior: Posterior, ax: Axes | None = None, n: int = 40, *, seed: int | None = 0, data: Any = None) -> Axes:
    """A posterior predictive check: the distribution of y, over those of `n` data sets that the fit simulates."""
    require_posterior(posterior)
    _, rows, note = rows_shown(posterior._origin.dataset(data, "A plot").rows)
    draws = posterior.draws(count(n, "n", most=1000), seed).to_numpy()
    y = simulate(posterior._route, rows, draws, np.random.default_rng(seed))[1]
    kind = "kde" if len(np.unique(rows.y)) >= 20 else "ecdf"
    with canvas(ax) as ax, no_warnings():
        tree = az.from_dict(
            {"observed_data": {"y": rows.y}, "posterior_predictive": {"y": y[None]}}, dims={"y": ["obs"]}
        )
        az.plot_ppc_dist(
            tree,
            kind=kind,
            num_samples=n,
            plot_collection=on_axes(
                tree.posterior_predictive.dataset.stack(sample=("chain", "draw")), ax, overlay_ppc=["sample"]
            ),
            visuals={
                "predictive_dist": {"color": COLORS[0], "alpha": 0.25, "width": 0.9},
                "observed_dist": {"color": INK, "width": 2},
                "title": False,
                "remove_axis": False,
            },
        )
        ax.set(
            xlabel=plain(posterior._origin.basis.response) + note,
            ylabel="density" if kind == "kde" else "share at or below",
        )
        ax.legend(
            handles=[
                Line2D([], [], color=INK, label="data"),
                Line2D([], [], color=COLORS[0], alpha=0.5, linewidth=0.9, label=f"{n} simulated data sets"),
            ]
        )
    return ax


def residuals(posterior: Posterior, x: str | None = None, ax: Axes | None = None, *, data: Any = None) -> Axes:
    """√w·(y − fitted), against the fitted values or the predictor `x`. The fitted value is the posterior median.

    Where sigma changes from row to row, each residual is divided by its own row's noise sd.
    """
    require_posterior(posterior)
    chosen, rows, note = rows_shown(posterior._origin.dataset(data, "A plot").rows)
    fitted, layout = fitted_medians(posterior, rows), posterior._route.model
    errors = (rows.y - fitted) * (1 if rows.weights is None else np.sqrt(rows.weights))
    label = "residual" if rows.weights is None else "weighted residual"
    if layout.noise_formula or layout.is_proportional:
        # Only the logs in a formula add up, so that their means are needed.
        typical = posterior._summary(0.5, with_effects=False)["mean" if layout.noise_formula else "median"]
        sds = noise_sds(layout, rows, np.nan_to_num(typical.to_numpy())[None], None, fitted[:, None])
        errors, label = errors / sds[:, 0], "residual over its noise sd"
    response = plain(posterior._origin.basis.response)
    with canvas(ax) as ax:
        sweep = None if x is None else Sweep(posterior, x, None, None, None, data)
        ax.axhline(0, color=GREY, linewidth=0.8)
        scatter_points(ax, fitted if sweep is None else sweep.observed[chosen], errors, COLORS[0])
        if sweep and sweep.is_category:
            ax.set_xticks(sweep.positions, [plain(level, 20) for level in sweep.grid])
        ax.set_xlabel((f"fitted {response}" if x is None else plain(x)) + note)
        ax.set_ylabel(label)
    return ax
