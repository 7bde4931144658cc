"""Bayesian regression that checks its own answers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesreg.api.comparison import compare
from bayesreg.api.estimate import Estimate
from bayesreg.api.posterior import Posterior, load
from bayesreg.api.verbs import find_map, fit, mle, sample, to_pymc
from bayesreg.errors import ConvergenceError, ConvergenceWarning, InputError
from bayesreg.model.linear import Linear
from bayesreg.model.noise import AR1, Proportional
from bayesreg.model.nonlinear import Nonlinear
from bayesreg.model.priors import (
    LKJ,
    Exponential,
    Flat,
    Gamma,
    HalfCauchy,
    HalfFlat,
    HalfNormal,
    HalfStudentT,
    InvGammaVariance,
    Jeffreys,
    LogNormal,
    Normal,
    Uniform,
)
from bayesreg.optimise.descent import descend
from bayesreg.optimise.methods import SGD, AdaptiveStep, GradientDescent, Momentum
from bayesreg.reading.options import DataFile
from bayesreg.reconciliation.report import Report
from bayesreg.results.trace import Trace

if TYPE_CHECKING:
    from bayesreg import plot
    from bayesreg.reconciliation.verbs import check, reconcile

__version__ = "0.1.0"

__all__ = [
    "AR1", "LKJ", "SGD", "AdaptiveStep", "ConvergenceError", "ConvergenceWarning", "DataFile", "Estimate",
    "Exponential", "Flat", "Gamma", "GradientDescent", "HalfCauchy", "HalfFlat", "HalfNormal", "HalfStudentT",
    "InputError", "InvGammaVariance", "Jeffreys", "Linear", "LogNormal", "Momentum", "Nonlinear", "Normal", "Posterior",
    "Proportional", "Report", "Trace", "Uniform", "check", "compare", "descend", "find_map", "fit", "load", "mle",
    "plot", "reconcile", "sample", "to_pymc",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Load what needs ArviZ or Matplotlib on first use."""
    if name == "plot":
        return import_module("bayesreg.plot")
    if name in ("check", "reconcile"):
        return getattr(import_module("bayesreg.reconciliation.verbs"), name)
    raise AttributeError(f"module 'bayesreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
