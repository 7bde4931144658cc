"""A posterior as ArviZ's DataTree."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesreg.data.dataset import Dataset
from bayesreg.data.rows import Rows
from bayesreg.model.families import NORMAL, Outcome
from bayesreg.results.route import Route
from bayesreg.results.variables import curve_name, variable_name, variables
from bayesreg.twin import noise_draws
from bayesreg.twin.draws import fitted_function
from bayesreg.twin.observations import Observations

# Arrays of draws by rows are left out past this size.
MAX_CELLS = 50_000_000


def _constants(frame: Any, trials: np.ndarray | None, dim: str) -> xr.Dataset:
    own = {} if trials is None else {"trials": (dim, trials if np.isnan(trials).any() else trials.astype(np.int64))}
    taken = ("obs", "new", "chain", "draw", *own)
    return xr.Dataset({variable_name(name, taken): (dim, np.asarray(frame[name])) for name in frame} | own)


def _with_gaps(values: np.ndarray, kept: np.ndarray | None) -> np.ndarray:
    """With NaN, along the last axis, for the rows that were left out."""
    if kept is None:
        return values
    every = np.full((*values.shape[:-1], len(kept)), np.nan)
    every[..., kept] = values
    return every


def simulate(route: Route, rows: Rows, draws: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each draw and row: the expected value, and a new observation, which is not censored.

    For a binomial the first is a probability, and the second is a count, or NaN where the trials are not known.
    """
    function = partial(fitted_function, route.model, draws=draws)
    mu = route.function_draws(rows, draws, rng)
    if route.model.family != NORMAL:
        if route.model.family.outcome is Outcome.SUCCESSES and rows.trials is None:
            return mu, np.full(mu.shape, np.nan)
        given = noise_draws.given_by_row(route.model, rows, draws, rows.weights, mu.T)
        return mu, Observations(route.model.family, given).simulate(rng).T
    errors = noise_draws.new_errors(route.model, rows, draws, mu.T, rng).T
    mu += noise_draws.carried_over(route.model, rows, draws, function)[0].T
    return mu, mu + errors


def data_tree(
    route: Route,
    values: np.ndarray,
    dataset: Dataset | None,
    new: tuple[Rows, Any] | None,
    rng: np.random.Generator,
) -> xr.DataTree:
    """`values` has the shape (chain, draw, parameter)."""
    samples = {"chain": np.arange(values.shape[0]), "draw": np.arange(values.shape[1])}
    flat = values.reshape(-1, values.shape[2])

    def by_draw(dim: str, index: Any, **arrays: np.ndarray) -> xr.Dataset:
        shaped = {
            name: ((*samples, dim), array.reshape(*values.shape[:2], len(index))) for name, array in arrays.items()
        }
        return xr.Dataset(shaped, samples | {dim: index})

    named = variables(route.model)
    posterior = {v.name: ((*samples, *[v.dim] * bool(v.dim)), values[:, :, v.at]) for v in named}
    groups = {
        "posterior": xr.Dataset(
            posterior, samples | {v.dim: v.labels for v in named if v.dim}, {"method": route.method}
        )
    }
    if statistics := getattr(route, "statistics", None):
        groups["sample_stats"] = xr.Dataset(
            {name: (tuple(samples), array) for name, array in statistics.items()}, samples
        )
        groups["posterior"].attrs["inference_library"] = "nutpie"
    if dataset is not None:
        rows, obs = dataset.rows, np.arange(len(dataset.rows))
        observed = rows.y.astype(np.int64 if route.model.family.is_discrete else float)
        groups["observed_data"] = xr.Dataset({"y": ("obs", observed)}, {"obs": obs})
        groups["constant_data"] = _constants(dataset.frame, rows.trials, "obs").copy(deep=True)
        if len(rows) * len(flat) <= MAX_CELLS:
            function = partial(fitted_function, route.model, draws=flat)
            y = simulate(route, rows, flat, rng)[1]
            groups["posterior_predictive"] = by_draw("obs", obs, y=np.clip(y, *rows.limits) if rows.limits else y)
            log_likelihood = noise_draws.log_likelihood(route.model, rows, slice(None), flat, function)
            groups["log_likelihood"] = by_draw("obs", obs, y=log_likelihood.T)
    if new is not None:
        rows, frame = new
        mu, y = simulate(route, rows, flat, rng)
        arrays = {curve_name(route.model): mu} | ({} if rows.weights is None else {"y": y})
        arrays = {name: _with_gaps(array, rows.kept) for name, array in arrays.items()}
        groups["predictions"] = by_draw("new", np.arange(len(frame)), **arrays)
        trials = None if rows.trials is None else _with_gaps(rows.trials, rows.kept)
        groups["predictions_constant_data"] = _constants(frame, trials, "new")
    return xr.DataTree.from_dict(groups)
