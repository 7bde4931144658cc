"""Intervals side by side: of parameters, and of models' scores."""

from collections.abc import Sequence

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bayesreg.api.posterior import Posterior
from bayesreg.arguments import interval_ends, percent
from bayesreg.errors import InputError, require_among
from bayesreg.plot.styling import COLORS, GREY, canvas, on_axes, plain
from bayesreg.plot.sweep import MAX_LEVELS, require_posterior


def _label_rows(ax: Axes, names: Sequence[str]) -> None:
    ax.set_yticks(range(len(names)), [plain(name, 36) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)


def forest(
    posterior: Posterior,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
    prob: tuple[float, float] = (0.5, 0.95),
) -> Axes:
    """Medians and two intervals from `summary`. By default, of all the coefficients and effects
    but the intercept and those of smooths.
    """
    require_posterior(posterior)
    probs = sorted(np.resize(prob, 2).tolist(), key=interval_ends)
    wide, narrow = (posterior.summary(p) for p in probs)
    model, note = posterior._route.model, ""
    if names is None:
        hidden = {"Intercept", *model.basis_names}
        names = [name for name in (*model.names, *model.effect_names) if name not in hidden] or [model.names[0]]
        if len(names) > MAX_LEVELS:
            names, note = names[:MAX_LEVELS], f" (the first {MAX_LEVELS} of {len(names):,})"
    names = [names] if isinstance(names, str) else list(names)
    require_among(names, wide.index, "parameter")
    rows = {"row": np.arange(len(names))}

    def interval(table: pd.DataFrame) -> xr.Dataset:
        values = table.loc[names, ["lower", "upper"]].to_numpy()
        return xr.Dataset({"value": (("row", "ci_bound"), values)}, rows | {"ci_bound": ["lower", "upper"]})

    centre = xr.Dataset({"value": ("row", wide.loc[names, "median"].to_numpy())}, rows)
    shape = centre.expand_dims(chain=1, draw=1)
    with canvas(ax, (6.4, 1.3 + 0.3 * len(names))) as ax:
        az.plot_forest(
            xr.DataTree.from_dict({"posterior": shape}),
            combined=True,
            labels=[],
            ci_probs=probs[::-1],
            plot_collection=on_axes(shape.expand_dims(column=["labels", "forest"]), ax, y=["row"], overlay=["row"]),
            stats={"twig": interval(wide), "trunk": interval(narrow), "point_estimate": centre},
            visuals={
                "twig": {"color": COLORS[0], "width": 1.2},
                "trunk": {"color": COLORS[0], "width": 3.5},
                "point_estimate": {"color": COLORS[0], "facecolor": "white", "zorder": 3},
                "ticklabels": False,
                "remove_axis": False,
            },
        )
        _label_rows(ax, names)
        ax.set_xlabel(f"median, with {percent(probs[1])} (thick) and {percent(probs[0])} (thin) intervals{note}")
    return ax


def comparison(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The table from `compare`: each model's leave-one-out score against the best, with one standard error."""
    if not isinstance(table, pd.DataFrame) or "elpd_diff" not in table:
        raise InputError("This plot needs the table that br.compare returns.")
    with canvas(ax, (6.4, 1.3 + 0.3 * len(table))) as ax:
        ax.errorbar(table["elpd_diff"], range(len(table)), xerr=table["dse"], fmt="o", color=COLORS[0], linewidth=1.2)
        _label_rows(ax, table.index)
        ax.set_xlabel("elpd minus the best, ± 1 se")
    return ax
