"""Parabolas that give the closed form the posterior's mean and covariance, and not just its peak.

This is Minka's (2001) expectation propagation. Each row's parabola is changed until putting the row's true likelihood
in its place would move neither the mean nor the variance of its predictor. It only shapes the proposal.
"""

import numpy as np
from scipy import special

from bayesreg.direct.generalised.closed_form import ClosedForm, Information, Parabolas, summed
from bayesreg.direct.generalised.design import FEW
from bayesreg.direct.generalised.newton import Local

_NODES, _NODE_WEIGHTS = special.roots_hermitenorm(16)
_DAMPING = 0.7
_MOST_ROUNDS = 15
# Rows whose predictors are known this well, in their own units, are as good as parabolas already.
_SETTLED = 0.02
_WIDENING = 0.4


def parabolas_at(local: Local) -> Parabolas:
    return Parabolas(local.predictor, local.working.slopes, local.working.weights)


def _positive(parabolas: Parabolas, variances: np.ndarray) -> Parabolas:
    """With no negative weight, so that the closed form exists at every θ. The others make up for those."""
    weights = np.maximum(parabolas.weights, 1e-9 * np.abs(parabolas.weights))
    share = (parabolas.weights @ variances) / (weights @ variances)
    return parabolas._replace(weights=weights * np.clip(share, 0.5, 1))


@np.errstate(all="ignore")
def propagated(local: Local, parabolas: Parabolas) -> Parabolas:
    """At the θ of `local`."""
    design, likelihood, prior = local.joint.design, local.joint.likelihood, local.prior
    parabolas = best = _positive(parabolas, np.ones(len(design.rows)))
    for _ in range(_MOST_ROUNDS):
        form = ClosedForm(Information.of(design, parabolas.weights), prior)
        w, v = form.peak(summed(design, parabolas.slopes_at(design.offset)[None]))
        of_w, of_levels = form.predictor_variances()
        means, variances = design.predictor(w, prior.effects(v))[0], of_w + of_levels + 1e-300
        if not np.isfinite(means + variances).all():
            break
        slopes, offsets = parabolas.slopes_at(means), _NODES[:, None] * np.sqrt(variances)
        best = Parabolas(means, slopes, parabolas.weights)
        if np.mean(variances / likelihood.units(means, local.noise) ** 2) < _SETTLED**2:
            break
        logs = likelihood.log_kernels(means + offsets, local.noise) - offsets * (
            slopes - parabolas.weights * offsets / 2
        )
        logs = np.nan_to_num(logs, nan=-1e300, neginf=-1e300)
        shares = np.exp(logs - logs.max(axis=0)) * _NODE_WEIGHTS[:, None]
        shifts = _NODES @ shares / shares.sum(axis=0)
        spreads = np.clip(_NODES**2 @ shares / shares.sum(axis=0) - shifts**2, 0.05, 20)
        changes = shifts / spreads / np.sqrt(variances)
        weights = parabolas.weights + _DAMPING * (1 / spreads - 1) / variances
        parabolas = Parabolas(means, slopes + _DAMPING * changes, np.maximum(weights, 1e-9 * np.abs(weights)))
        # A weight that is held at zero shows only the damped share of how negative it would be.
        best = _positive(parabolas._replace(weights=np.where(weights < 0, weights / _DAMPING, weights)), variances)
        pulls = summed(design, changes[None])
        step = form.solve(pulls._replace(v=prior.on_white(pulls.v)))
        if np.abs(step.w @ form.lower[0]).max(initial=0) < 0.03 and np.mean(shifts**2 + (spreads - 1) ** 2) < 1e-3:
            break
    if design.size <= FEW:
        return best
    # With many members of w no proposal can be adapted, so this one must be wide enough where parabolas fit worst.
    vagueness = np.minimum(of_w / likelihood.units(means, local.noise) ** 2, 1)
    return best._replace(weights=best.weights / (1 + _WIDENING * np.nan_to_num(vagueness)))
