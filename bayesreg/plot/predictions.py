"""The regression function and new observations, against one predictor."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import arviz as az
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb, to_rgba
from matplotlib.dates import ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from bayesreg.api.posterior import Posterior
from bayesreg.api.prediction import Groups, rows_to_predict
from bayesreg.arguments import count, interval_ends, percent
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.rows import Rows
from bayesreg.model.families import Outcome
from bayesreg.model.formula import level_factor
from bayesreg.plot.observed import (
    Shares,
    bins_of,
    censored_handles,
    draw_limits,
    draw_points,
    is_of_successes,
    trials_of,
)
from bayesreg.plot.simulated import fitted_means
from bayesreg.plot.styling import COLORS, GREY, INK, canvas, on_axes, plain
from bayesreg.plot.sweep import MAX_SPLITS, Sweep, require_posterior

_KINDS = {"obs": "new observation", "mean": "mean"}
_EXPECTED: dict[str, Any] = {"marker": "x", "markersize": 5, "markeredgewidth": 0.9, "linewidth": 0, "zorder": 3}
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


class _Slot(NamedTuple):
    """Where one split lies within each category's place on the axis."""

    offset: float = 0.0
    width: float = 0.7


def _kinds(posterior: Posterior) -> dict[str, str]:
    """A new success or failure is 0 or 1, and the spread of a new share depends on its trials."""
    return {"mean": "probability"} if is_of_successes(posterior) else _KINDS


def _grid_rows(posterior: Posterior, sweep: Sweep, groups: Groups, level: Any = None) -> Rows:
    basis, layout = posterior._origin.basis, posterior._route.model
    return rows_to_predict(posterior.model, basis, layout, None, sweep.new(level), groups=groups)[0]


def _exposure_ratios(posterior: Posterior, sweep: Sweep, groups: Groups) -> np.ndarray | None:
    """What takes each row's y to the one exposure that the plot is drawn for, if there is such a one."""
    if posterior.model.link != "log" or sweep.rows.offset is None or is_of_successes(posterior):
        return None
    held = np.ravel(np.array([_grid_rows(posterior, sweep, groups, level).offset for level in sweep.splits]))
    return None if np.ptp(held) or not np.ptp(sweep.rows.offset) else np.exp(held[0] - sweep.rows.offset)


class _Data:
    """Draws a sweep's own rows. `prob` is that of the intervals of shares."""

    def __init__(self, posterior: Posterior, sweep: Sweep, groups: Groups, prob: float) -> None:
        self.sweep, self.prob, self.as_shares = sweep, prob, is_of_successes(posterior)
        self.ratios = _exposure_ratios(posterior, sweep, groups)
        # A bin's rows have their own values of the predictors that are held, so its share need not lie in the band.
        self.chances = fitted_means(posterior, sweep.rows) if self.as_shares and sweep.held else None

    def draw(self, ax: Axes, chosen: Any, color: str, slot: _Slot) -> None:
        sweep = self.sweep
        rows, x = sweep.rows.take(chosen), sweep.observed[chosen]
        if self.as_shares:
            bins = x if sweep.is_category else bins_of(x, trials_of(rows))
            shares = Shares.of(x + slot.offset if sweep.is_category else x, rows, bins)
            shares.draw(ax, interval_ends(self.prob), color)
            if self.chances is not None:
                expected = np.bincount(shares.bins, self.chances[chosen] * trials_of(rows)) / shares.trials
                ax.plot(shares.x, expected, color=color, **_EXPECTED)
            return
        if sweep.is_category:
            x = x + slot.offset + slot.width * np.random.default_rng(0).uniform(-0.4, 0.4, len(x))
        y = rows.y if self.ratios is None else rows.y * self.ratios[chosen]
        draw_points(ax, x, y, rows.censored_sides, color)

    def handles(self, is_split: bool) -> list[Any]:
        """Splits have entries of their own, so plain points then need none."""
        label = "data" if self.ratios is None else "data, scaled to this exposure"
        if self.as_shares:
            label = f"observed share, {percent(self.prob)}"
        handles = censored_handles(self.sweep.rows.censored_sides)
        if not is_split or label != "data":
            handles.insert(0, Line2D([], [], color=INK, marker="o", markersize=3.5, linewidth=0, label=label))
        if self.chances is not None:
            handles.append(Line2D([], [], color=INK, label="fitted share of the same rows", **_EXPECTED))
        return handles


def _draw_bands(
    ax: Axes, posterior: Posterior, sweep: Sweep, tables: list[pd.DataFrame], split_color: str | None, slot: _Slot
) -> None:
    positions, width = sweep.positions + slot.offset if sweep.is_category else sweep.positions, slot.width
    for kind in _kinds(posterior):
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
            elif kind == "obs" and posterior.model.likelihood.is_discrete:
                ax.fill_between(positions, lower, upper, step="mid", color=shade(kind, depth, split_color), linewidth=0)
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
    ax.set_ylabel(sweep.response)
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

    For successes and failures it shows the probability's band alone, with the shares observed in bins of x. If
    other predictors are held, a cross shows what the fit expects of each bin's own rows. Censored rows are triangles at
    their limits. With an offset under the log link, the data are scaled to the exposure shown.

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
    observed = _Data(posterior, sweep, groups, probs[0])
    with canvas(ax) as ax:
        handles: list[Any] = []
        for k, (level, chosen) in enumerate(sweep.splits.items()):
            width = 0.7 / len(sweep.splits)
            slot = _Slot((k + 0.5) * width - 0.35, width)
            observed.draw(ax, chosen, COLORS[k] if by else INK, slot)
            tables = [posterior.predict(sweep.new(level), p, groups=groups, **noise) for p in probs]
            _draw_bands(ax, posterior, sweep, tables, by and COLORS[k], slot)
            if by:
                name = f"{plain(by, 20)} = {plain(level, 24)}"
                handles.append(Line2D([], [], color=COLORS[k], marker="o", markersize=3.5, linewidth=1.3, label=name))
        handles += observed.handles(is_split=bool(by))
        for kind, name in _kinds(posterior).items():
            for depth, p in enumerate(probs, 1):
                handles.append(Patch(facecolor=shade(kind, depth, by and GREY), label=f"{name}, {percent(p)}"))
        draw_limits(ax, sweep.rows)
        if posterior.model.likelihood.outcome is Outcome.COUNT:
            ax.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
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
    rows, observed = _grid_rows(posterior, sweep, groups), _Data(posterior, sweep, groups, 0.95)
    with canvas(ax) as ax:
        observed.draw(ax, slice(None), INK, _Slot(width=0))
        draw_limits(ax, sweep.rows)
        values = route.function_draws(rows, draws, np.random.default_rng(seed))
        lines = ax.plot(sweep.positions, values.T, color=COLORS[2 if prior else 0], alpha=0.4, linewidth=0.9)
        lines[0].set_label(f"{n} draws from the {'prior' if prior else 'posterior'}")
        sweep.set_scale(ax, log_x)
        _label(ax, sweep, [*observed.handles(is_split=False), lines[0]])
    return ax
