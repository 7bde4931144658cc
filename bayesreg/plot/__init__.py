"""Plots. Each takes an `ax`, returns what it drew on, and leaves Matplotlib's settings alone."""

from bayesreg.plot.checks import ppc, residuals
from bayesreg.plot.descents import descent, loss
from bayesreg.plot.discrete import calibration, rootogram
from bayesreg.plot.parameters import comparison, forest
from bayesreg.plot.predictions import bands, curves
from bayesreg.plot.reconciling import densities, distances, reconciliation
from bayesreg.plot.smoothing import smooths
from bayesreg.plot.styling import COLORS, style

__all__ = [
    "COLORS", "bands", "calibration", "comparison", "curves", "densities", "descent", "distances", "forest", "loss",
    "ppc", "reconciliation", "residuals", "rootogram", "smooths", "style",
]  # fmt: skip
