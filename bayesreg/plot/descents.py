"""A descent's path, and its loss by step."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesreg.errors import InputError, brief
from bayesreg.plot.styling import COLORS, GREY, canvas, plain
from bayesreg.results.trace import Trace


def _trace(source: Any) -> Trace:
    trace = getattr(source, "trace", source)
    if not isinstance(trace, Trace):
        raise InputError(f"This plot needs a Trace, or an estimate made by descent, but got {brief(source, 60)}.")
    return trace


def _next_color(ax: Axes) -> str:
    return COLORS[sum(line.get_gid() == "descent" for line in ax.lines) % len(COLORS)]


def _landscape(ax: Axes, trace: Trace, shown: list[int], limits: np.ndarray) -> None:
    def loss_at(*values: float) -> float:
        x = np.array(trace.x, ndmin=1).ravel()
        x[shown] = values
        return trace.function(x.reshape(np.shape(trace.x)))

    grids = [np.linspace(low, high, 300 if len(shown) == 1 else 90) for low, high in limits]
    with np.errstate(all="ignore"):
        surface = np.vectorize(loss_at)(*np.meshgrid(*grids))
    if len(shown) == 1:
        ax.plot(grids[0], surface, color=GREY, linewidth=1.4)
    else:
        lowest, high = np.nanmin(surface), np.nanquantile(surface[np.isfinite(surface)], 0.9)
        ax.contour(
            *grids,
            surface,
            lowest + (high - lowest) * np.linspace(0.04, 1, 11) ** 2,
            colors=GREY,
            linewidths=0.6,
            linestyles="solid",
        )


def descent(
    trace: Any,
    ax: Axes | None = None,
    label: str | None = None,
    *,
    parameters: tuple[int, int] = (0, 1),
    within: Any = None,
    color: str | None = None,
) -> Axes:
    """The path on the loss curve, or on its contours. A second call on the same axes adds a path.

    With more than two parameters, the contours are a slice through the last point along the two `parameters`.
    `within` holds the (low, high) of each parameter shown.
    """
    trace = _trace(trace)
    path = trace.path.reshape(len(trace.path), -1)
    path, shown = path[np.isfinite(path).all(axis=1)], list(parameters) if path.shape[1] > 1 else [0]
    low, high = path[:, shown].min(axis=0), path[:, shown].max(axis=0)
    margin = np.where(high > low, 0.25 * (high - low), 1)
    limits = np.column_stack([low - margin, high + margin]) if within is None else np.reshape(within, (-1, 2))
    names = [plain(trace.names[at]) if trace.names else "θ" if len(shown) == 1 else f"θ[{at}]" for at in shown]
    x, y = path[:, shown[0]], path[:, shown[1]] if len(shown) > 1 else trace.loss[: len(path)]
    with canvas(ax) as ax:
        if not any(line.get_gid() == "descent" for line in ax.lines):
            _landscape(ax, trace, shown, limits)
        color = color or _next_color(ax)
        ax.plot(x, y, "-o", color=color, markersize=3, linewidth=1, label=label and plain(label), gid="descent")
        ax.plot(x[0], y[0], "s", color=color, markersize=7, markerfacecolor="white")
        if trace.converged:
            ax.plot(x[-1], y[-1], "*", color=color, markersize=13, markeredgecolor="white", markeredgewidth=0.5)
        ax.set(xlabel=names[0], ylabel=names[1] if len(shown) > 1 else "loss")
        if within is not None:
            ax.set(**dict(zip(("xlim", "ylim"), limits)))
        if label:
            ax.legend()
    return ax


def loss(trace: Any, ax: Axes | None = None, label: str | None = None, *, minimum: float | None = None) -> Axes:
    """The loss by step. Given the `minimum`, its excess over that, on a log scale."""
    losses = _trace(trace).loss
    with canvas(ax) as ax:
        ax.plot(losses - (minimum or 0), color=_next_color(ax), label=label and plain(label), gid="descent")
        ax.set(xlabel="step", ylabel="loss" if minimum is None else "loss above the minimum")
        if minimum is not None or 0 < 100 * np.nanmin(losses) < np.nanmax(losses):
            ax.set_yscale("log", nonpositive="mask")
        if label:
            ax.legend()
    return ax
