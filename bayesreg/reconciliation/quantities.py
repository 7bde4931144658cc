"""The public results of a posterior, read as a user would, each beside its CDF and the twin's draws of it."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.api.posterior import Posterior
from bayesreg.api.prediction import COLUMNS, rows_to_predict
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.columns import DATE, NUMBER, Labels, as_dates
from bayesreg.data.dataset import Dataset, TableDataset
from bayesreg.data.rows import Rows
from bayesreg.errors import InputError
from bayesreg.model.expression import names_in
from bayesreg.model.layout import Layout
from bayesreg.model.priors import HalfNormal, ScalePrior
from bayesreg.results.route import Marginals, Route
from bayesreg.twin.draws import Empirical, Sampled
from bayesreg.twin.observations import Observations

_ROWS_PREDICTED = 4
_COMBINATIONS = 3
_PROBS = (0.95, 0.8)
_NEW_GROUP = "a group that the fit has not seen"
# How far into its tails a CDF can be read. That of a scale is interpolated between the nodes of a grid.
_LEAST_TAIL, _LEAST_TAIL_OF_A_SCALE = 1e-8, 1e-6
# A route may floor an sd of zero at 1e-150, so as to divide by it.
AS_ZERO = 1e-140
# A count that varies less than this is a constant, as far as its CDF can be read.
LEAST_SD_OF_A_COUNT = _LEAST_TAIL**0.5


@dataclass(frozen=True)
class Quantities:
    """What one public `result` says of some quantities. `draws` has the shape (quantity, chain, draw).

    Moments of the `least_order` and above are known not to exist, however little the CDF shows of that. Counts have
    the twin's own whole-number quantiles in `twin_counts`.
    """

    result: str
    names: list[str]
    mean: np.ndarray
    sd: np.ndarray
    quantiles: dict[float, np.ndarray]
    marginals: Callable[[], Iterable[Marginals]]
    draws: np.ndarray
    n_scales: int = 0
    least_order: float = math.inf
    twin_counts: dict[float, np.ndarray] = field(default_factory=dict)
    is_probability: bool = False

    @property
    def is_discrete(self) -> bool:
        return bool(self.twin_counts)

    @cached_property
    def varies(self) -> np.ndarray:
        """False for a constant, such as the mean at the origin of a line with no intercept."""
        if not self.quantiles:
            return np.ones(len(self.names), bool)
        width = self.quantiles[max(self.quantiles)] - self.quantiles[min(self.quantiles)]
        is_printed_to_vary = ~(np.abs(width) < AS_ZERO)
        if self.is_discrete:
            # A rare event may be missing from every quantile, and from every draw.
            is_printed_to_vary |= ~(self.sd <= LEAST_SD_OF_A_COUNT)
        return is_printed_to_vary | (np.ptp(self.draws, axis=(1, 2)) > 1e-14 * np.abs(self.draws).max(axis=(1, 2)))

    @cached_property
    def least_tail(self) -> np.ndarray:
        return np.repeat([_LEAST_TAIL, _LEAST_TAIL_OF_A_SCALE], [len(self.names) - self.n_scales, self.n_scales])


def _interval_ends(tables: dict[float, pd.DataFrame], prefix: str = "") -> dict[float, np.ndarray]:
    # Not by `interval_ends`, which made the tables and is itself under test.
    return {
        end: table[prefix + column].to_numpy()
        for prob, table in tables.items()
        for end, column in (((1 - prob) / 2, "lower"), ((1 + prob) / 2, "upper"))
    }


def parameters(posterior: Posterior, sampled: Sampled) -> Quantities:
    """The rows of `summary()`. Like every result, they are looked up by the twin's names and not by position."""
    route, names = posterior._route, sampled.model.parameter_names
    tables = {prob: posterior.summary(prob).reindex(names) for prob in _PROBS}
    mean, sd, median = tables[_PROBS[0]][["mean", "sd", "median"]].to_numpy().T
    return Quantities(
        "summary",
        names,
        mean,
        sd,
        _interval_ends(tables) | {0.5: median},
        route.parameters,
        np.moveaxis(sampled.values, 2, 0),
        len(route.model.theta_names),
    )


def coef_and_cov(posterior: Posterior, sampled: Sampled) -> tuple[np.ndarray, np.ndarray]:
    names = list(sampled.model.names)
    return posterior.coef.reindex(names).to_numpy(), posterior.cov.reindex(index=names, columns=names).to_numpy()


def combinations(
    route: Route, coef: np.ndarray, cov: np.ndarray, sampled: Sampled, rng: np.random.Generator
) -> Iterator[Quantities]:
    """Random sums aᵀφ of the coefficients that have an sd. Their variances aᵀΣa involve every entry of `cov`."""
    used = np.flatnonzero(np.isfinite(cov.diagonal()) & (cov.diagonal() > 0))
    if len(used) < 2:
        return
    own = rng.standard_normal((_COMBINATIONS, len(used))) / np.sqrt(cov.diagonal()[used])
    weights = np.zeros((_COMBINATIONS, route.model.theta_start))
    weights[:, used] = own
    with np.errstate(invalid="ignore"):
        sd = np.sqrt(((own @ cov[np.ix_(used, used)]) * own).sum(axis=1))
    yield Quantities(
        "cov",
        [f"sum {at + 1} of the coefficients" for at in range(_COMBINATIONS)],
        own @ coef[used],
        sd,
        {},
        lambda: route.combinations(weights, np.zeros(_COMBINATIONS)) or (),
        np.moveaxis(sampled.values[:, :, used] @ own.T, 2, 0),
    )


def some_rows(rows: Rows) -> tuple[np.ndarray, Rows]:
    """The positions of a few rows that are spread over the data, and those rows with a weight for each."""
    chosen = np.unique(np.linspace(0, len(rows) - 1, _ROWS_PREDICTED).astype(int))
    some = rows.take(chosen)
    return chosen, replace(some, weights=np.ones(len(chosen)) if some.weights is None else some.weights)


def predicted_marginals(route: Route, rows: Rows, of_observations: bool) -> Iterator[Marginals]:
    for mean, observation in route.predictions(rows, rows.weights):
        yield observation if of_observations and observation is not None else mean


def _in_a_new_group(
    route: Route, dataset: Dataset, rows: Rows, frame: pd.DataFrame
) -> Iterator[tuple[str, Rows, pd.DataFrame]]:
    """One row again, with a new label in each grouping column that is not a predictor as well."""
    if not isinstance(dataset.basis, FormulaBasis) or not route.model.pooled:
        return
    formula = dataset.basis.formula
    for column in formula.group_columns:
        if all(column not in names_in(factor.node) for factor in formula.factors):
            groups = dict(rows.groups)
            for design in (own for own in dataset.basis.groups if column in own.by):
                new = (_NEW_GROUP,) * len(design.by) if len(design.by) > 1 else _NEW_GROUP
                groups[design.name] = groups[design.name]._replace(labels=Labels(np.zeros(1, int), [new]))
            name = "a new group" if len(formula.group_columns) == 1 else f"a new group of {column}"
            yield name, replace(rows, groups=groups), frame.assign(**{column: _NEW_GROUP})


def _moved(frame: pd.DataFrame, basis: FormulaBasis, column: str, value: float) -> pd.DataFrame:
    return frame.assign(**{column: as_dates(value) if basis.kinds[column] == DATE else value})


def _past_the_data(
    posterior: Posterior, dataset: TableDataset, frame: pd.DataFrame
) -> Iterator[tuple[str, pd.DataFrame]]:
    """One row again: two steps after every series, and with each smooth's predictor a fifth of its range further on."""
    basis, columns, serial = dataset.basis, dataset.first.values, posterior._route.model.serial
    if serial and basis.series and dataset.rows.series:
        times, labels = dataset.rows.series
        last = times[labels.codes == labels.codes[-1]].max()
        yield "a forecast", _moved(frame, basis, basis.series[0], last + 2 * serial.step)
    for name in dict.fromkeys(names_in(own.x.node)[0] for own in basis.formula.smooths if not own.period):
        if basis.kinds[name] in (NUMBER, DATE) and name not in basis.formula.group_columns:
            yield f"{name} past the knots", _moved(frame, basis, name, columns[name].max() + np.ptp(columns[name]) / 5)


def _rows_to_predict(posterior: Posterior, dataset: Dataset) -> Iterator[tuple[list[str], Rows, pd.DataFrame]]:
    """Some fitted rows, and the last of them in new groups and past the data: their names, design and columns."""
    route, origin, (chosen, rows) = posterior._route, posterior._origin, some_rows(dataset.rows)
    frame = (dataset.columns_of(dataset.names) if isinstance(dataset, TableDataset) else dataset.frame).iloc[chosen]
    yield [f"row {row}" for row in chosen], rows, frame
    rows, frame = rows.take([-1]), frame.iloc[[-1]]
    for name, new_rows, new_frame in _in_a_new_group(route, dataset, rows, frame):
        yield [name], new_rows, new_frame
    for name, new_frame in _past_the_data(posterior, dataset, frame) if isinstance(dataset, TableDataset) else ():
        # Another term, such as bs(x), may not reach so far.
        with contextlib.suppress(InputError):
            noise = _noise_of(posterior, rows)
            new_rows = rows_to_predict(origin.model, origin.basis, route.model, origin.last, new_frame, **noise)[0]
            if new_rows.weights is not None and np.isfinite(new_rows.weights).all():
                yield [name], replace(new_rows, given_noise=rows.given_noise), new_frame


def _noise_of(posterior: Posterior, rows: Rows) -> dict[str, Any]:
    """The arguments that give these rows their weights or noise sds, unless their columns do."""
    row_noise = posterior.model.row_noise
    return {row_noise[0]: rows.given_noise} if row_noise and not isinstance(row_noise[1], str) else {}


def predictions(
    posterior: Posterior, dataset: Dataset, sampled: Sampled, rng: np.random.Generator
) -> Iterator[Quantities]:
    """Both bands of `predict()`: the mean's, and a new observation's."""
    for names, rows, frame in _rows_to_predict(posterior, dataset):
        yield from _bands(posterior, names, rows, frame, sampled, rng)


def _least_nu(model: Layout) -> float:
    """A Student-t lacks the moments of order nu and above, and so does any mixture in which it has some weight."""
    if model.family.name != "student":
        return math.inf
    nu = model.scales["nu"]
    return nu.support[0] if isinstance(nu, ScalePrior) else float(nu)


def _least_order_of_mean(sampled: Sampled, rows: Rows) -> float:
    """Under a log link, a new group or a smooth past its knots multiplies the mean by about exp(sd²/2).

    That has no moments unless the sd is known, or has a tail as light as a normal's.
    """
    model = sampled.model
    priors = [prior for name, prior in model.unknown_scales.items() if name not in model.noise_scales]
    is_heavy = any(not isinstance(prior, HalfNormal) for prior in priors)
    is_unseen = sampled.unseen_variances(rows).all()
    return 0 if model.link == "log" and is_heavy and is_unseen else math.inf


def _bands(
    posterior: Posterior, names: list[str], rows: Rows, frame: pd.DataFrame, sampled: Sampled, rng: np.random.Generator
) -> Iterator[Quantities]:
    route, noise = posterior._route, _noise_of(posterior, rows)
    tables = {prob: posterior.predict(frame, prob, **noise).reindex(columns=COLUMNS) for prob in _PROBS}
    twin_means, twin_observations = zip(*sampled.predictions(rows, rows.weights))

    def band(prefix: str, subject: str, twin: Sequence[Empirical | Observations]) -> Quantities:
        mean, sd = tables[_PROBS[0]][["mean", f"{prefix}_sd"]].to_numpy().T
        return Quantities(
            "predict",
            [f"{subject} at {name}" for name in names],
            mean,
            sd,
            _interval_ends(tables, f"{prefix}_"),
            partial(predicted_marginals, route, rows, prefix == "obs"),
            np.concatenate([part.simulate(rng) for part in twin]).reshape(len(rows), *sampled.values.shape[:2]),
            least_order=_least_order_of_mean(sampled, rows),
        )

    yield replace(band("mean", "the mean", twin_means), is_probability=route.model.family.mean_is_a_probability)
    own = band("obs", "an observation", twin_observations)
    if route.model.family.is_discrete:
        probs = list(own.quantiles)
        whole = dict(zip(probs, np.concatenate([part.quantiles(probs) for part in twin_observations]).T))
        # A binomial's printed mean is a probability, and its observation is a count.
        yield replace(own, mean=own.mean * (1 if rows.trials is None else rows.trials), twin_counts=whole)
    else:
        order = min(own.least_order, _least_nu(route.model))
        yield replace(own, least_order=order, is_probability=route.model.family.mean_is_a_probability)
