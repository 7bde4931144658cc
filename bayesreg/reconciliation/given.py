"""Anyone's draws, as (chain, draw) arrays under the names of a summary."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bayesreg.errors import InputError, brief, listing
from bayesreg.results.route import Route
from bayesreg.results.variables import variables

_PARAMETERS_EXAMINED = 12


class Arrangement(NamedTuple):
    """`positions` has the shape (chain, draw), and says where each draw lies in a flattened array as given."""

    positions: np.ndarray
    note: str = ""

    def arranged(self, values: np.ndarray) -> np.ndarray:
        """For an array whose last two axes are as given."""
        return values.reshape(*values.shape[:-2], -1)[..., self.positions]


def _by_name(route: Route, source: Mapping[str, Any]) -> dict[str, Any]:
    """Arrays by their names in a summary, from those names or from PyMC's."""
    names = route.model.parameter_names
    found = {name: source[name] for name in names if name in source and np.ndim(source[name]) < 3}
    for variable in variables(route.model):
        if variable.name not in source:
            continue
        array = source[variable.name]
        if isinstance(variable.at, int):
            found.setdefault(names[variable.at], array)
        elif np.ndim(array) == 3:
            own = [str(label) for label in array[array.dims[2]].values] if hasattr(array, "dims") else []
            if array.shape[2] != len(variable.labels):
                raise InputError(
                    f"{variable.name} has {array.shape[2]} entries, and the fit has {len(variable.labels)}."
                )
            position = {
                label: at for at, label in enumerate(own if set(own) == set(variable.labels) else variable.labels)
            }
            found |= {
                name: np.asarray(array)[:, :, position[label]]
                for name, label in zip(names[variable.at], variable.labels)
            }
    return found


def read_draws(route: Route, draws: Any) -> tuple[dict[str, np.ndarray], int]:
    """The draws by name, and the count of divergences."""
    divergences = 0
    if hasattr(draws, "children") and "posterior" in draws.children:
        if "sample_stats" in draws.children and "diverging" in draws["sample_stats"]:
            divergences = int(draws["sample_stats"]["diverging"].sum())
        draws = {name: array.transpose("chain", "draw", ...) for name, array in draws["posterior"].data_vars.items()}
    if not hasattr(draws, "keys"):
        raise InputError(f"draws must be a DataTree, or a dict of (chain, draw) arrays, but got {brief(draws, 60)}.")
    found = _by_name(
        route, {name: array if hasattr(array, "dims") else np.asarray(array) for name, array in draws.items()}
    )
    needed = [name for name in route.model.parameter_names if name not in route.model.printed_evidence_names]
    if absent := [name for name in needed if name not in found]:
        raise InputError(
            f"The draws lack {listing(absent)}. They have {listing(draws.keys())}; name them as in summary()."
        )
    arrays = {name: np.atleast_2d(found[name]) for name in needed}
    shape = arrays[needed[0]].shape
    for name, array in arrays.items():
        if array.shape != shape or array.ndim != 2 or array.dtype.kind not in "fiu" or not array.size:
            raise InputError(
                f"Each parameter needs numbers of one shape, (chain, draw), but {name!r} has {array.shape}."
            )
        if not np.isfinite(array).all():
            raise InputError(f"The draws of {name!r} are not all finite.")
    return arrays, divergences


def _autocorrelation(values: np.ndarray) -> np.ndarray:
    """Of the ranks of each row, averaged over the rows, from lag 0 to half their length."""
    n = values.shape[1]
    ranks = values.argsort(axis=1, kind="stable").argsort(axis=1) - (n - 1) / 2
    covariance = np.fft.irfft(np.abs(np.fft.rfft(ranks, 2 * n)) ** 2).mean(axis=0)
    return covariance[: n // 2] / covariance[0]


def find_arrangement(values: np.ndarray) -> Arrangement:
    """How draws of the shape (parameter, a, b) lie. A chain's next draw is the one most like it.

    Where that is k places on, and not one, k chains are interleaved, as they are in emcee's (step, walker) arrays
    and in their flattened form. Read as given, such draws would seem independent, and their error far too small.
    """
    shape = values.shape[1:]
    as_given = np.arange(shape[0] * shape[1]).reshape(shape)
    if as_given.size < 16:
        return Arrangement(as_given)
    correlation = _autocorrelation(values[:_PARAMETERS_EXAMINED].reshape(-1, as_given.size))
    chains, noise = 1 + int(correlation[1:].argmax()), 6 / as_given.size**0.5
    if correlation[chains] < noise and shape[0] > shape[1]:
        chains = shape[1]
    elif chains == 1 or correlation[chains] < max(noise, 1.25 * np.abs(correlation[1:chains]).max()):
        return Arrangement(as_given)
    steps = as_given.size // chains
    seems = "(draw, chain)" if chains == shape[1] else "flattened, with the chains interleaved"
    return Arrangement(
        as_given.ravel()[-steps * chains :].reshape(steps, chains).T,
        f"The layout of the draws seems to be {seems}, so they were read as {chains:,} chains of {steps:,} draws. "
        "Pass arrays of the shape (chain, draw); from emcee, transpose (step, walker).",
    )


def seems_shuffled(values: np.ndarray) -> bool:
    """Whether many draws repeat one that is not next to them, as a chain's rejections do once it is shuffled."""
    first = values[0]
    n_runs = first.shape[0] + np.count_nonzero(np.diff(first, axis=1))
    n_distinct = len(np.unique(first))
    return n_distinct < 0.75 * n_runs and all(len(np.unique(own)) == n_distinct for own in values[1:3])
