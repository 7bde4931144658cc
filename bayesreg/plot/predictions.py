"""The regression function and new observations, against one predictor."""

from collections.abc import Mapping, Sequence
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb, to_rgba
from matplotlib.dates import ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesreg.api.posterior import Posterior
from bayesreg.api.prediction import Groups, rows_to_predict
from bayesreg.arguments import count, interval_ends, percent
from bayesreg.data.basis import FormulaBasis
from bayesreg.model.formula import level_factor
from bayesreg.plot.styling import COLORS, GREY, INK, canvas, on_axes, plain, scatter_points
from bayesreg.plot.sweep import MAX_SPLITS, Sweep, require_posterior

_KINDS = {"obs": "new observation", "mean": "mean"}
_HIDDEN = dict.fromkeys(("pe_line", "observed_scatter", "xlabel", "ylabel"), False)


def draw_band(ax: Axes, x: np.ndarray, lower: Any, upper: Any, color: Any) -> None:
    """ArviZ takes a band from draws, so it is given four whose quartiles are exactly these edges."""
    x, limits = ax.xaxis.convert_units(x), ax.dataLim.frozen()
    edges = np.array([[lower, lower, upper, upper]])
    groups = {
        "observed_data": {"y": x},
        "constant_data": {"x": x},
        "predictions": {"y": edges},
        "predictions_constant_data": {"x": x},
    }
    tree = az.from_dict(groups, dims={"x": ["obs"], "y": ["obs"]}, pred_dims={"x": ["grid"], "y": ["grid"]})
    az.plot_lm(
        tree,
        x="x",
        y="y",
        group="predictions",
        smooth=False,
        ci_kind="eti",
        ci_prob=0.5,
        point_estimate="median",
        plot_collection=on_axes(tree.predictions_constant_data.dataset, ax),
        visuals=_HIDDEN | {"ci_band": {"color": to_hex(color), "alpha": to_rgba(color)[3], "linewidth": 0}},
    )
    if ax.xaxis.have_units():  # Matplotlib converts ArviZ's labelled array a second time, as if it held dates.
        ax.collections[-1].set_data(x, lower, upper)  # type: ignore[attr-defined]
        ax.dataLim.set(limits)
        ax.update_datalim(np.column_stack([np.tile(x, 2), np.concatenate([lower, upper])]))


def shade(kind: str, depth: int, split_color: str | None) -> Any:
    """Opaque tints, so that the legend shows the very colours drawn. Bands that may overlap are translucent."""
    strength = 1 - {"obs": 0.8, "mean": 0.62}[kind] ** depth
    if split_color:
        return to_rgba(split_color, 0.75 * strength)
    return tuple(1 - strength * (1 - channel) for channel in to_rgb(COLORS[kind == "mean"]))


def _draw_bands(
    ax: Axes, sweep: Sweep, tables: list[pd.DataFrame], split_color: str | None, offset: float, width: float
) -> None:
    positions = sweep.positions + offset if sweep.is_category else sweep.positions
    for kind in _KINDS:
        for depth, table in enumerate(tables, 1):
            lower, upper = table[f"{kind}_lower"].to_numpy(), table[f"{kind}_upper"].to_numpy()
            if sweep.is_category:
                ax.bar(
                    positions,
                    upper - lower,
                    width / (1 + (kind == "mean")),
                    lower,
                    color=shade(kind, depth, split_color),
                )
            else:
                draw_band(ax, positions, lower, upper, shade(kind, depth, split_color))
    if sweep.is_category:
        ax.hlines(tables[0]["mean"], positions - width / 2, positions + width / 2, split_color or COLORS[1])
    else:
        ax.plot(positions, tables[0]["mean"], color=split_color or COLORS[1], linewidth=1.3)


def _label(ax: Axes, sweep: Sweep, handles: list[Any], held: Mapping[str, Any] | None = None) -> None:
    if sweep.is_category:
        ax.use_sticky_edges = False
        ax.set_xticks(
            sweep.positions,
            [plain(level, 20) for level in sweep.grid],
            rotation=60 * (len(sweep.grid) > 6),
            ha="right" if len(sweep.grid) > 6 else "center",
        )
    ax.set_xlabel("\n".join(filter(None, [plain(sweep.x), sweep.caption(held) and f"({sweep.caption(held)})"])))
    ax.set_ylabel(plain(sweep.response))
    if sweep.positions.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    if sweep.is_category:  # Bars leave no empty corner, so make room above them.
        low, high = ax.get_ylim()
        ax.set_ylim(low, high + 0.08 * (high - low) * ((len(handles) + 1) // 2))
    ax.legend(handles=handles, loc="upper center" if sweep.is_category else "best", ncols=1 + sweep.is_category)


def _split_by_default(posterior: Posterior, taken: list[str | None]) -> str | None:
    require_posterior(posterior)
    basis = posterior._origin.basis
    if not isinstance(basis, FormulaBasis) or not basis.inputs:
        return None
    few = [name for name in basis.per if len(basis.levels[level_factor(name).label]) <= MAX_SPLITS]
    return next((name for name in few if name not in (*taken, *basis.inputs)), None)


def bands(
    posterior: Posterior,
    x: str | None = None,
    ax: Axes | None = None,
    prob: float | Sequence[float] = (0.5, 0.95),
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    within: Any = None,
    log_x: bool | None = None,
    groups: Groups = True,
    data: Any = None,
) -> Axes:
    """The bands of `predict`, for the mean and for a new observation, with the data.

    Parameters
    ----------
    posterior : Posterior
    x : str, optional
        The predictor to vary; by default the first numeric one.
    ax : Axes, optional
    prob : float or sequence
    by : str, optional
        A category to split by. Only the widest bands are then drawn. By default, a curve that has parameters `per`
        level of one column is split by that, if it has six levels or fewer.
    at : dict, optional
        Values for other predictors, which are otherwise held at their median or commonest level.
    within : (low, high), optional
        The range of x; by default the data's.
    log_x : bool, optional
        Whether x has a log axis. By default it has if its values are spread over decades, as doses are.
    groups : bool, or the names of some grouping factors
        As for `predict`. False shows a typical group.
    data : optional
        The rows, if the fit does not hold them.
    """
    by = by or _split_by_default(posterior, [x, *(at or {})])
    probs = sorted(np.atleast_1d(prob).tolist(), key=interval_ends)[: 1 if by else None]
    sweep = Sweep(posterior, x, by, at, within, data, groups)
    noise: dict[str, Any] = {}
    if sweep.rows.weights is not None and posterior.model.row_noise and not sweep.has_own_weights:
        role = posterior.model.row_noise[0]
        noise = {role: float(np.median(sweep.rows.weights)) ** (1 if role == "weights" else -0.5)}
    with canvas(ax) as ax:
        handles: list[Any] = []
        for k, (level, chosen) in enumerate(sweep.splits.items()):
            width = 0.7 / len(sweep.splits)
            offset, observed = (k + 0.5) * width - 0.35, sweep.observed[chosen]
            if sweep.is_category:
                observed = observed + offset + width * np.random.default_rng(0).uniform(-0.4, 0.4, len(observed))
            scatter_points(ax, observed, sweep.rows.y[chosen], COLORS[k] if by else INK)
            _draw_bands(
                ax,
                sweep,
                [posterior.predict(sweep.new(level), p, groups=groups, **noise) for p in probs],
                by and COLORS[k],
                offset,
                width,
            )
            name = f"{plain(by, 20)} = {plain(level, 24)}" if by else "data"
            handles.append(
                Line2D(
                    [],
                    [],
                    color=COLORS[k] if by else INK,
                    marker="o",
                    markersize=3.5,
                    linewidth=1.3 * bool(by),
                    label=name,
                )
            )
        for kind, name in _KINDS.items():
            for depth, p in enumerate(probs, 1):
                handles.append(Patch(facecolor=shade(kind, depth, by and GREY), label=f"{name}, {percent(p)}"))
        sweep.set_scale(ax, log_x)
        _label(ax, sweep, handles, noise)
    return ax


def curves(
    posterior: Posterior,
    x: str | None = None,
    ax: Axes | None = None,
    n: int = 30,
    *,
    prior: bool = False,
    at: Mapping[str, Any] | None = None,
    within: Any = None,
    log_x: bool | None = None,
    groups: Groups = True,
    seed: int | None = 0,
    data: Any = None,
) -> Axes:
    """`n` regression functions drawn from the posterior, or from the `prior`. The rest is as for `bands`."""
    sweep, route = Sweep(posterior, x, None, at, within, data, groups), posterior._route
    draws = (posterior.prior_draws if prior else posterior.draws)(count(n, "n", most=10_000), seed).to_numpy()
    rows, _ = rows_to_predict(posterior.model, posterior._origin.basis, route.model, None, sweep.new(), groups=groups)
    with canvas(ax) as ax:
        scatter_points(ax, sweep.observed, sweep.rows.y, label="data")
        values = route.function_draws(rows, draws, np.random.default_rng(seed))
        lines = ax.plot(sweep.positions, values.T, color=COLORS[2 if prior else 0], alpha=0.4, linewidth=0.9)
        lines[0].set_label(f"{n} draws from the {'prior' if prior else 'posterior'}")
        sweep.set_scale(ax, log_x)
        _label(ax, sweep, ax.get_legend_handles_labels()[0])
    return ax
