"""What the sampler and the optimiser are given, whichever the model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.sparse.linalg import LinearOperator, minres

from bayesreg.errors import ConvergenceError
from bayesreg.twin.compiled import Gradient


class Target(NamedTuple):
    """A density near standard normal, and the map from rows of its points to rows of parameters.

    For sampling, the log density plus `log_constant` is log p(y, point), whose integral is the evidence.
    """

    density: Gradient
    size: int
    parameters: Callable[[np.ndarray], np.ndarray]
    log_constant: float
    is_simple: bool = False
    # For a form that differs from the readable model: its density of the parameters, with no Jacobian.
    plain: Callable[[], Gradient] | None = None


def climb(density: Gradient, start: np.ndarray, **options: float) -> np.ndarray:
    """Uphill by L-BFGS, as far as rounding lets the density show progress."""
    floor = density(start)[0]

    def negated(t: np.ndarray) -> tuple[float, np.ndarray]:
        logp, gradient = density(t)
        is_finite = np.isfinite(logp) and np.isfinite(gradient).all()
        return (floor - logp, -gradient) if is_finite else (1e10, np.zeros(len(t)))

    with np.errstate(all="ignore"):
        return optimize.minimize(negated, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-13, **options}).x


def maximise(target: Target) -> np.ndarray:
    """The parameters at the peak. Newton steps on the gradient alone supply the last digits."""
    t = climb(target.density, np.zeros(target.size), gtol=1e-7)
    for _ in range(30):

        def curvature(vector: np.ndarray, t: np.ndarray = t) -> np.ndarray:
            step = 1e-4 / (np.linalg.norm(vector) or 1)
            return (target.density(t - step * vector)[1] - target.density(t + step * vector)[1]) / (2 * step)

        gradient = target.density(t)[1]
        if np.abs(gradient).max() < 1e-11:
            break
        step = minres(LinearOperator((len(t), len(t)), curvature, dtype=float), gradient, rtol=1e-6, maxiter=200)[0]
        if not np.linalg.norm(target.density(t + step)[1]) < np.linalg.norm(gradient):
            break
        t = t + step
    if not np.abs(target.density(t)[1]).max() < 1e-3:
        raise ConvergenceError("PyMC's density has no peak that its optimiser can reach. Try another start.")
    return target.parameters(t[None])[0]
