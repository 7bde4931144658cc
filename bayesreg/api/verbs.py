"""The questions that one can ask of a model and its data."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bayesreg.api.estimate import Estimate
from bayesreg.api.estimating import check_via, estimate
from bayesreg.api.posing import pose
from bayesreg.api.posterior import Posterior
from bayesreg.api.problem import Problem
from bayesreg.arguments import count, seed_or_none
from bayesreg.data.dataset import Model
from bayesreg.errors import ConvergenceError, ConvergenceWarning
from bayesreg.model.linear import Linear
from bayesreg.optimise.methods import Method
from bayesreg.threads import one_blas_thread
from bayesreg.twin.backend import pytensor_in_double

if TYPE_CHECKING:
    from bayesreg.twin.nuts import Run

MAX_STARTS = 10_000
MAX_DRAWS = 10_000_000


def _pose(model: Model, data: Any, starts: int | None, via: Any = None) -> Problem:
    check_via(via)
    return pose(
        model, data, None if starts is None else count(starts, "starts", most=MAX_STARTS), in_memory=via is not None
    )


def _estimate(model: Model, data: Any, priors: bool, via: Any, starts: int | None, max_steps: int | None) -> Estimate:
    with one_blas_thread(isinstance(model, Linear) and not model.is_gaussian):
        return estimate(_pose(model, data, starts, via), priors, via, max_steps)


def mle(
    model: Model, data: Any, via: Method | str | None = None, *, starts: int | None = None, max_steps: int | None = None
) -> Estimate:
    """The maximum likelihood estimate: φ = (XᵀX)⁻¹Xᵀy and σ² = RSS/n, or the least-squares curve.

    It ignores the priors, apart from their bounds, so group effects are fixed effects. In another family, or with
    censoring, it repeats that formula with working weights until it reaches the likelihood's peak.

    Parameters
    ----------
    model : Linear or Nonlinear
    data : frame, dict, (X, y), path, iterable of frames or Dask frame
    via : None, "pymc" or a descent method
        The best direct route, the optimised PyMC model, or a descent on ½RSS. In another family a descent is on minus
        the log likelihood, with the noise's parameters held at their estimates.
    starts : int, optional
        For a non-linear model. By default it searches the data's own scales for the best fit, unless the fit from the
        model's start explains most of y and leaves residuals like noise. With 1 it stays near that start, as a descent
        does. With more it always searches, and polishes at least so many guesses. `Estimate.minima` lists its finds.
    max_steps : int, optional
        For a descent.

    Returns
    -------
    Estimate
    """
    return _estimate(model, data, False, via, starts, max_steps)


def find_map(
    model: Model, data: Any, via: Method | str | None = None, *, starts: int | None = None, max_steps: int | None = None
) -> Estimate:
    """The joint mode of the coefficients and scales, on their natural scales, with no Jacobian.

    Under φ ~ Normal(0, α²I) it is ridge regression: φ = (XᵀX + λI)⁻¹Xᵀy with λ = σ²/α². The arguments are
    those of `mle`. A descent minimises ½RSS + ½λ‖φ‖², with any unknown scale held at its mode.

    Returns
    -------
    Estimate
    """
    return _estimate(model, data, True, via, starts, max_steps)


def fit(model: Model, data: Any, *, starts: int | None = None, correct: bool = True) -> Posterior:
    """The posterior, with no sampling: in closed form, by quadrature over unknown scales, or by weighted points.

    Given the scales, a linear model's is Normal((XᵀX + λI)⁻¹Xᵀy, σ²(XᵀX + λI)⁻¹).

    Parameters
    ----------
    model, data, starts
        As for `mle`, but a curve is always searched unless `starts` is 1.
    correct : bool
        For a non-linear model, correct Laplace's posterior by importance weights where it needs that.

    Returns
    -------
    Posterior

    Raises
    ------
    InputError
        If the posterior is improper. The message names a prior that would cure it.
    ConvergenceError
        If the posterior is too irregular to integrate to 0.02 sd.
    """
    # Such a fit is many small factorisations, which our own threads share better than BLAS's do.
    with one_blas_thread(isinstance(model, Linear) and (model.has_smooths or model.has_noise_shape)):
        problem = _pose(model, data, starts)
        route = problem.posterior(correct)
    return Posterior(problem.origin, route)


def to_pymc(model: Model, data: Any) -> Any:
    """A plain `pm.Model` of y ~ Normal(mu, σ) over the raw rows, to read and to extend.

    Its variables are `coef` (dim `term`) or the named parameters, any group effects and unknown scales, and
    the observed `y`. An "evidence" scale is held at its chosen value.
    """
    problem = pose(model, data, in_memory=True)
    problem.require_proper()
    with pytensor_in_double():
        from bayesreg.twin.readable import write_model

        return write_model(problem.description()).model


def sampled_posterior(problem: Problem, run: "Run") -> Posterior:
    """With the run's own notes on the modes that it mixed."""
    return Posterior(replace(problem.origin, notes=[*problem.origin.notes, *run.notes]), run.sampled)


def pose_for_sampling(model: Model, data: Any, draws: int, chains: int, seed: int | None) -> Problem:
    count(count(draws, "draws") * count(chains, "chains", most=1000), "draws × chains", most=MAX_DRAWS)
    seed_or_none(seed)
    problem = pose(model, data, in_memory=True)
    problem.require_proper()
    return problem


def sample(
    model: Model,
    data: Any,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    *,
    progress: bool | None = None,
) -> Posterior:
    """The posterior by NUTS, on the PyMC model.

    Parameters
    ----------
    model, data
        As for `mle`.
    draws, chains : int
    seed : int, optional
    progress : bool, optional
        Whether to show a bar; by default, only on a terminal or in a notebook.

    Returns
    -------
    Posterior
        With fewer than 400 effective draws it warns, prints as not converged, and has `converged` False.

    Raises
    ------
    ConvergenceError
        If transitions diverge or the chains differ, even with careful tuning. Its `trace` is the DataTree.
    """
    problem = pose_for_sampling(model, data, draws, chains, seed)
    with pytensor_in_double():
        run = problem.sample(problem.sampling_target(), draws, chains, seed, progress)
    posterior, route = sampled_posterior(problem, run), run.sampled
    problems = " ".join(route.diagnostics.problems)
    if route.diagnostics.has_failed:
        message = f"The sample has not converged. {problems} Try more draws or firmer priors, or use br.fit."
        raise ConvergenceError(message, posterior.to_arviz(seed=seed))
    if problems:
        warnings.warn(f"The sample has not converged. {problems} Ask for more draws.", ConvergenceWarning, stacklevel=2)
    return posterior
