"""Leave-one-out scores, and the comparison of fits by them."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.direct.families.draws import FamilyDraws
from bayesreg.direct.linear.loo import leave_one_out
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.errors import InputError, brief, locate
from bayesreg.model.families import Family
from bayesreg.results.route import blocks

if TYPE_CHECKING:
    from bayesreg.api.posterior import Posterior

_DRAWS, _RELIABLE_SHAPE = 4000, 0.7
# A row's log likelihood varies so little over the draws that its weights have no tail to speak of.
_EVEN_VARIANCE = 0.01


def _loo_result(within: np.ndarray, without: np.ndarray, shapes: np.ndarray | None = None) -> Any:
    """From each row's log density with the row and without it; and for PSIS, the Pareto shape of its weights."""
    import xarray as xr
    from arviz_stats.utils import ELPDDataLOO

    n = len(without)

    def by_row(values: np.ndarray) -> Any:
        return xr.DataArray(values, {"obs": np.arange(n)}, "obs")

    return ELPDDataLOO(
        elpd=float(without.sum()),
        se=float(np.sqrt(n * without.var(ddof=1))) if n > 1 else 0.0,
        p=float((within - without).sum()),
        n_samples=0 if shapes is None else _DRAWS,
        n_data_points=n,
        scale="log",
        warning=shapes is not None and bool(shapes.max() > _RELIABLE_SHAPE),
        good_k=None if shapes is None else _RELIABLE_SHAPE,
        elpd_i=by_row(without),
        pareto_k=None if shapes is None else by_row(shapes),
    )


def exact_loo(route: LinearPosterior, rows: Rows) -> Any:
    return _loo_result(*leave_one_out(route, rows))


def loo_by_blocks(route: FamilyDraws, rows: Rows) -> Any:
    """PSIS, with no array of all the rows by all the draws. Weights that hardly vary need no smoothing."""
    draws, rows = route.draws(_DRAWS, np.random.default_rng(0)), rows.coded_by(route.model.levels)
    within, without, shapes = np.zeros((3, len(rows)))
    for part in blocks(len(rows), _DRAWS):
        logs = route.log_likelihood(rows.take(part), draws)
        centre = logs.mean(axis=1)
        ratios = np.exp(np.clip(logs - centre[:, None], -700, 700))
        within[part], without[part] = centre + np.log(ratios.mean(axis=1)), centre - np.log((1 / ratios).mean(axis=1))
        if len(uneven := np.flatnonzero(within[part] - without[part] > _EVEN_VARIANCE)):
            log_weights, shapes[part.start + uneven] = smoothed_weights(logs[uneven])
            without[part.start + uneven] = special.logsumexp(log_weights + logs[uneven], axis=1)
            within[part.start + uneven] = special.logsumexp(logs[uneven], axis=1) - np.log(_DRAWS)
    if (doubtful := np.flatnonzero(shapes > _RELIABLE_SHAPE)).size:
        warnings.warn(
            f"The leave-one-out score is not reliable in {locate(rows.labels, doubtful)}, on which the fit depends "
            f"heavily: the Pareto shape of the weights is above {_RELIABLE_SHAPE}.",
            stacklevel=3,
        )
    return _loo_result(within, without, shapes)


def smoothed_weights(log_likelihood: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """PSIS for each row of an array of rows by draws: the normalised log weights, and their Pareto shape."""
    from arviz_stats.base import array_stats

    # ArviZ refuses weights that have no tail, as at the origin of a curve whose σ is known.
    has_tail = np.quantile(log_likelihood, 0.02, axis=1) > log_likelihood.min(axis=1)
    log_weights, shape = special.log_softmax(-log_likelihood, axis=1), np.zeros(len(log_likelihood))
    if has_tail.any():
        log_weights[has_tail], shape[has_tail] = array_stats.psislw(log_likelihood[has_tail], efficiency)
    return log_weights, shape


def psis_loo(tree: Any) -> Any:
    import arviz as az

    log_likelihood = tree["log_likelihood"]["y"].transpose("obs", "chain", "draw")
    by_row = log_likelihood.to_numpy().reshape(len(log_likelihood), -1)
    effective = az.ess(tree["posterior"].dataset, method="mean").to_stacked_array("parameter", []).mean()
    log_weights, shape = smoothed_weights(by_row, float(effective) / by_row.shape[1])
    return az.loo(
        tree,
        pointwise=True,
        log_weights=log_likelihood.copy(data=log_weights.reshape(log_likelihood.shape)),
        pareto_k=log_likelihood.isel(chain=0, draw=0, drop=True).copy(data=shape),
    )


def _shared_improper_parts(posterior: "Posterior") -> tuple[bool, bool]:
    resolved: Any = posterior._route.model
    sigma = resolved.unknown_scales.get("sigma")
    return getattr(resolved, "has_flat_level", False), bool(sigma and not sigma.proper)


def _log_evidences(posteriors: Mapping[str, "Posterior"]) -> dict[str, float]:
    """Those that exist, if they all count the same improper priors as 1 and 1/σ."""
    having = {name: fit for name, fit in posteriors.items() if fit.method != "nuts" and fit._route.model.has_evidence}
    kinds = {(*_shared_improper_parts(fit), fit.method == "evidence") for fit in having.values()}
    return {name: fit.log_evidence for name, fit in having.items()} if len(kinds) == 1 else {}


def _is_a_mass(family: Family, rows: Rows) -> np.ndarray:
    """Whether each row's likelihood is a probability, as that of a count or of a censored reading is."""
    return (rows.censored_sides != 0) | family.is_discrete


def compare(posteriors: Mapping[str, "Posterior"], data: Any = None) -> pd.DataFrame:
    """Rank fits of the same rows by elpd = Σᵢ log p(yᵢ | the other rows).

    Parameters
    ----------
    posteriors : dict of Posterior by name
    data : optional
        The rows, if the fits do not hold them.

    Returns
    -------
    DataFrame
        ArviZ's comparison table, best first, and `log_evidence`. That is NaN where it is undefined, and
        throughout unless the fits share their improper priors, and all or none of them use "evidence".
    """
    import arviz as az

    if (
        not isinstance(posteriors, Mapping)
        or len(posteriors) < 2
        or not all(hasattr(p, "_route") for p in posteriors.values())
    ):
        raise InputError(f"compare needs a dict of two or more posteriors by name, but got {brief(posteriors, 60)}.")
    first, y, masses = next(iter(posteriors)), None, {}
    for name, fit in posteriors.items():
        rows = fit._origin.dataset(data, "compare").rows
        own, masses[name] = rows.y, _is_a_mass(fit.model.likelihood, rows)
        y = own if y is None else y
        if len(own) == len(y) and (masses[name] != masses[first]).any():
            where = locate(rows.labels, np.flatnonzero(masses[name] != masses[first]))
            raise InputError(
                f"Of {first!r} and {name!r}, one gives a probability and the other a density in {where}, so their "
                "scores are not comparable. Compare families that are both for counts, or both for measurements with "
                "the same censoring."
            )
        if len(own) != len(y):
            raise InputError(f"{first!r} and {name!r} were fitted to different rows: {len(y):,} and {len(own):,}.")
        if not np.allclose(own, y, rtol=1e-12, atol=0):
            responses = [posteriors[key]._origin.basis.response for key in (first, name)]
            cause = (
                "different rows, or rows in another order"
                if len(set(responses)) == 1
                else "different responses, {} and {}".format(*responses)
            )
            raise InputError(f"{first!r} and {name!r} were fitted to {cause}, so their scores are not comparable.")
    if len({fit.method == "evidence" for fit in posteriors.values()}) > 1:
        warnings.warn(
            'Fits by "evidence" chose their sds with every row, the one left out included, so their scores are too '
            "high beside the others'. For a fair comparison, give those sds priors.",
            stacklevel=2,
        )
    table = az.compare({name: fit.loo(data) for name, fit in posteriors.items()}, method="stacking", round_to="none")
    evidences = _log_evidences(posteriors)
    table["log_evidence"] = [evidences.get(name, np.nan) for name in table.index]
    return table
