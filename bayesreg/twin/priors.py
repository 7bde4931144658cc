"""Each prior as a PyMC variable."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg.model import priors
from bayesreg.model.priors import Prior


def _as_double(_: str, value: float) -> Any:
    # PyTensor would store a Python float such as 2.0 in single precision, and take its log in that.
    return pt.constant(np.float64(value))


def random_variable(name: str, prior: Prior, wrap: Callable[[str, float], Any] = _as_double, **options: Any) -> Any:
    """A scalar variable. `wrap` turns each of the prior's numbers into a tensor."""
    given = {key: wrap(f"{name} {key}", v) for key, v in prior.arguments.items() if isinstance(v, float)}
    match prior:
        case priors.Flat():
            return pm.Flat(name, **options)
        case priors.Normal():
            return pm.Normal(name, given["mu"], given["sd"], **options)
        case priors.Uniform():
            return pm.Uniform(name, given["lower"], given["upper"], **options)
        case priors.HalfNormal():
            return pm.HalfNormal(name, given["scale"], **options)
        case priors.HalfCauchy():
            return pm.HalfCauchy(name, given["scale"], **options)
        case priors.HalfStudentT():
            return pm.HalfStudentT(name, nu=given["nu"], sigma=given["scale"], **options)
        case priors.Exponential():
            return pm.Exponential(name, given["rate"], **options)
        case priors.LogNormal():
            return pm.LogNormal(name, given["mu"], given["sd"], **options)
        case priors.Gamma() if prior.lower:
            whole = pm.Gamma.dist(given["shape"], given["rate"])
            return pm.Truncated(name, whole, lower=given["lower"], **options)
        case priors.Gamma():
            return pm.Gamma(name, given["shape"], given["rate"], **options)
        case priors.HalfFlat():
            return pm.HalfFlat(name, **options)
        case priors.Jeffreys():
            variable = pm.HalfFlat(name, **options)
            pm.Potential(f"{name} prior", -pt.log(variable))
            return variable
        case priors.InvGammaVariance():
            variable = pm.HalfFlat(name, **options)
            of_square = pm.logp(pm.InverseGamma.dist(given["a"], given["b"]), variable**2)
            pm.Potential(f"{name} prior", of_square + pt.log(2 * variable))
            return variable
    raise NotImplementedError(f"The twin has no variable for {prior!r}.")
