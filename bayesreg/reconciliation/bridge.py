"""The direct evidence, beside that from the twin's density and draws by bridge sampling."""

import math

import numpy as np

from bayesreg.api.posterior import Posterior
from bayesreg.reconciliation.comparison import Comparison, high_or_low
from bayesreg.reconciliation.statistical import allowed_errors
from bayesreg.twin.bridge import bridge
from bayesreg.twin.nuts import Run
from bayesreg.twin.target import Target

# The quadrature is good to 1e-9, but some of PyMC's constants are single precision.
_TOLERANCE = 1e-5
# An allowance past this, a factor of 2.7 in the evidence, could hide an error that changes a user's mind.
_WIDEST_ALLOWANCE = 1.0
_GROSS_ERROR = 3.0


def log_evidence(posterior: Posterior, target: Target, run: Run, slack: float, rng: np.random.Generator) -> Comparison:
    """Under an improper prior there is no `log_evidence`, but `loo` still rests on the same integral."""
    route = posterior._route
    if not route.model.has_evidence:
        name, direct = "log normaliser", route.log_normaliser
    else:
        name, direct = "log evidence", posterior.log_evidence
    twin, standard_error, effective = run.bridged or bridge(target, run.points, run.sampled.statistics["logp"], rng)
    allowed = float(allowed_errors(effective, 10)) * math.hypot(standard_error, route.error) + _TOLERANCE + slack
    row = Comparison(2, "log evidence", name, direct, twin, abs(direct - twin), allowed)
    if math.isfinite(allowed):
        row = row.judged(
            f"The {name} is {abs(direct - twin):.3g} {high_or_low(direct - twin)}: "
            f"bridge sampling gives {twin:.3f} ± {standard_error:.1g}."
        )
    if row.status == "ok" and allowed > _WIDEST_ALLOWANCE:
        return row.unresolved(f"Bridge sampling gives the {name} only to within {allowed:.2g}. Ask for more draws.")
    return row


def gross_error_in_evidence(posterior: Posterior, target: Target, run: Run, rng: np.random.Generator) -> Comparison:
    """Draws that are not sound cannot confirm the evidence, but if they are only too few they can refute it."""
    diagnostics = run.sampled.diagnostics
    if not diagnostics.has_failed and diagnostics.ess >= 50:
        row = log_evidence(posterior, target, run, _GROSS_ERROR, rng)
        if row.status == "failed":
            return row
    return Comparison(2, "log evidence", "").unresolved("The evidence and loo() cannot be checked with these draws.")
