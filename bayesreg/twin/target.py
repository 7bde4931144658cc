"""What the sampler and the optimiser are given, whichever the model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.sparse.linalg import LinearOperator, minres

from bayesreg.errors import ConvergenceError
from bayesreg.optimise.objective import differenced_hessian, inverse_root
from bayesreg.twin.compiled import Gradient

# A target with fewer rows times parameters than this can afford the most careful sampling.
CHEAP_CELLS = 2000


class Target(NamedTuple):
    """A density near standard normal, and the map from rows of its points to rows of parameters.

    For sampling, the log density plus `log_constant` is log p(y, point), whose integral is the evidence.
    """

    density: Gradient
    size: int
    parameters: Callable[[np.ndarray], np.ndarray]
    log_constant: float
    is_simple: bool = False
    is_cheap: bool = False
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


def _local_root(density: Gradient, size: int, units: np.ndarray) -> np.ndarray:
    """A whitening at the origin, refined from a rough one so that the differences are well scaled."""
    root = units
    for _ in range(3):
        hessian = differenced_hessian(lambda t: -density(t)[1], np.zeros(size), 1e-3 * root.T) / 1e-6
        root = root @ inverse_root(np.nan_to_num(hessian) + 1e-4 * np.eye(size))[0]
    return root


def whitened_at_peak(
    bind: Callable[[np.ndarray, np.ndarray], Gradient],
    centre: np.ndarray,
    root: np.ndarray,
    is_log: np.ndarray,
    rounds: int,
) -> tuple[np.ndarray, np.ndarray]:
    """A better centre and root, where `bind` gives the density of t at the point centre + root·t.

    A coordinate that `is_log`, or is bounded in some such way, is given an sd of no more than 2.
    """
    for _ in range(rounds if len(centre) else 0):
        root = _local_root(bind(centre, np.eye(len(centre))), len(centre), root)
        root = root / np.where(is_log, np.maximum(np.linalg.norm(root, axis=1) / 2, 1), 1)[:, None]
        moved = climb(bind(centre, root), np.zeros(len(centre)), gtol=1e-4)
        centre = centre + root @ moved
        if np.abs(moved).max() < 0.5:
            break
    return centre, root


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
