"""The data against what the model expects of it."""

from typing import Any

import arviz as az
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import special

from bayesreg.api.posterior import Posterior
from bayesreg.arguments import count, seed_or_none
from bayesreg.data.rows import Rows
from bayesreg.plot.discrete import calibration, rootogram
from bayesreg.plot.observed import (
    censored_handles,
    draw_points,
    is_of_successes,
    mean_name,
    shared_limits,
)
from bayesreg.plot.simulated import fitted_medians, rows_shown, simulated
from bayesreg.plot.styling import COLORS, GREY, INK, canvas, on_axes, plain
from bayesreg.plot.sweep import Sweep, require_posterior
from bayesreg.results.route import cdf_of
from bayesreg.threads import no_warnings
from bayesreg.twin.noise_draws import noise_sds

# A predictive CDF takes about a millisecond a row.
_MOST_QUANTILE_RESIDUALS = 2000
_TRIES_BEYOND_A_LIMIT = 400


def _completed(posterior: Posterior, rows: Rows, seed: int | None) -> np.ndarray:
    """y, with a simulated value from beyond its limit for each censored row. One that is never met stays at it."""
    y, sides = rows.y.copy(), rows.censored_sides
    if len(own := np.flatnonzero(sides)):
        tries = simulated(posterior, rows.take(own), _TRIES_BEYOND_A_LIMIT, seed)[1]
        is_beyond = sides[own] * (tries - y[own]) > 0
        y[own] = np.where(is_beyond.any(axis=0), tries[is_beyond.argmax(axis=0), np.arange(len(own))], y[own])
    return y


def ppc(posterior: Posterior, ax: Axes | None = None, n: int = 40, *, seed: int | None = 0, data: Any = None) -> Axes:
    """A posterior predictive check: the distribution of y, over those of `n` data sets that the fit simulates.

    For counts it is a `rootogram`, and for the bernoulli and binomial families a plot of `calibration`. A censored
    reading is drawn from the fit, beyond its limit, so only what lies between the limits tests the model.
    """
    require_posterior(posterior)
    n, model = count(n, "n", most=1000), posterior.model
    if model.likelihood.is_discrete:
        return (calibration if is_of_successes(posterior) else rootogram)(posterior, ax, seed=seed, data=data)
    _, rows, note = rows_shown(posterior._origin.dataset(data, "A plot").rows)
    observed, y = _completed(posterior, rows, seed), simulated(posterior, rows, n, seed)[1]
    # A kernel would blur the edges and the long tails that other families have.
    kind = "kde" if model.is_gaussian and len(np.unique(observed)) >= 20 else "ecdf"
    if not model.is_gaussian:  # One wild simulated value would leave no room for the data.
        y = np.clip(y, observed.min() - np.ptp(observed) / 4, observed.max() + np.ptp(observed) / 4)
    with canvas(ax) as ax, no_warnings():
        tree = az.from_dict(
            {"observed_data": {"y": observed}, "posterior_predictive": {"y": y[None]}}, dims={"y": ["obs"]}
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
        for limit in shared_limits(rows):
            ax.axvline(limit, color=GREY, linewidth=0.8, linestyle=":")
        label = "data, with censored rows\ndrawn from the fit" if rows.censored_sides.any() else "data"
        ax.legend(
            handles=[
                Line2D([], [], color=INK, label=label),
                Line2D([], [], color=COLORS[0], alpha=0.5, linewidth=0.9, label=f"{n} simulated data sets"),
            ]
        )
    return ax


def _normal_residuals(posterior: Posterior, rows: Rows, fitted: np.ndarray) -> tuple[np.ndarray, str]:
    layout = posterior._route.model
    errors = (rows.y - fitted) * (1 if rows.weights is None else np.sqrt(rows.weights))
    if not layout.noise_formula and not layout.is_proportional:
        return errors, "residual" if rows.weights is None else "weighted residual"
    # Only the logs in a formula add up, so that their means are needed.
    typical = posterior._summary(0.5, with_effects=False)["mean" if layout.noise_formula else "median"]
    sds = noise_sds(layout, rows, np.nan_to_num(typical.to_numpy())[None], None, fitted[:, None])
    return errors / sds[:, 0], "residual over its noise sd"


def _quantile_residuals(posterior: Posterior, rows: Rows, seed: int | None) -> tuple[np.ndarray, str]:
    """Dunn and Smyth's: the normal score of a uniform point within the step that y takes up in its predictive CDF."""
    is_discrete, sides = posterior.model.likelihood.is_discrete, rows.censored_sides
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    observations = (own for _, own in posterior._route.predictions(rows, weights) if own is not None)
    below, up_to = cdf_of(observations, np.column_stack([rows.y - is_discrete, rows.y])).T
    below, up_to = np.where(sides < 0, 0, below), np.where(sides > 0, 1, up_to)
    # A stream of its own, or in data that were simulated from the same seed the residuals would follow a predictor.
    (rng,) = np.random.default_rng(seed_or_none(seed)).spawn(1)
    places = below + (up_to - below) * rng.random(len(rows))
    label = "randomised quantile residual" if is_discrete or sides.any() else "quantile residual"
    return special.ndtri(np.clip(places, 1e-15, 1 - 1e-15)), label


def residuals(
    posterior: Posterior, x: str | None = None, ax: Axes | None = None, *, seed: int | None = 0, data: Any = None
) -> Axes:
    """√w·(y − fitted), against the fitted values or the predictor `x`. The fitted value is the posterior median.

    Where sigma changes from row to row, each residual is divided by its own row's noise sd. In another family, or with
    censoring, they are quantile residuals, which are standard normal if the model is right. Those of whole numbers and
    of censored rows are randomised by the `seed`.
    """
    require_posterior(posterior)
    model, rows = posterior.model, posterior._origin.dataset(data, "A plot").rows
    chosen, rows, note = rows_shown(rows) if model.is_gaussian else rows_shown(rows, _MOST_QUANTILE_RESIDUALS)
    fitted, sides = fitted_medians(posterior, rows), rows.censored_sides
    if model.is_gaussian:
        errors, label = _normal_residuals(posterior, rows, fitted)
    else:
        errors, label = _quantile_residuals(posterior, rows, seed)
    with canvas(ax) as ax:
        sweep = None if x is None else Sweep(posterior, x, None, None, None, data)
        ax.axhline(0, color=GREY, linewidth=0.8)
        for end in () if model.is_gaussian else (-1.96, 1.96):
            ax.axhline(end, color=GREY, linewidth=0.8, linestyle=":")
        draw_points(ax, fitted if sweep is None else sweep.observed[chosen], errors, sides, COLORS[0])
        if sweep and sweep.is_category:
            ax.set_xticks(sweep.positions, [plain(level, 20) for level in sweep.grid])
        if sweep is None and model.link == "log" and fitted.max() > 30 * fitted.min():
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")
        if sides.any():
            ax.legend(handles=censored_handles(sides))
        ax.set_xlabel((f"fitted {mean_name(posterior)}" if x is None else plain(x)) + note)
        ax.set_ylabel(label)
    return ax
