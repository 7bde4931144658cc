"""Parabolas that give the closed form the posterior's mean and covariance, and not just its peak.

This is Minka's (2001) expectation propagation. Each row's parabola is changed until putting the row's true likelihood
in its place would move neither the mean nor the variance of its predictor. It only shapes the proposal.
"""

import numpy as np
from scipy import special

from bayesreg.direct.families.likelihood import Likelihood, given_at, possible
from bayesreg.direct.generalised.closed_form import ClosedForm, Information, Parabolas, summed
from bayesreg.direct.generalised.design import FEW
from bayesreg.direct.generalised.newton import Local
from bayesreg.direct.terms.noise import NoiseValues

_NODES, _NODE_WEIGHTS = special.roots_hermitenorm(16)
_DAMPING = 0.7
_MOST_ROUNDS = 20
# Rows whose predictors are known this well, in their own units, are as good as parabolas already.
_SETTLED = 0.02
_WIDENING = 0.4
_STEEPNESS = 50.0


def around_each_y(likelihood: Likelihood, noise: NoiseValues) -> Parabolas:
    """Those that peak at each row's own y, on the link's scale. They need no fit to start from."""
    anchors = likelihood.link.of_mean(likelihood.first_means)
    if likelihood.model.family.has_sigma:
        weights = np.broadcast_to(likelihood.units(anchors, noise) ** -2.0, len(anchors))
    else:
        # The curvature for a y that equals the mean, which a count of zero does not give under every link.
        rise = (
            likelihood.link.mean(anchors + (step := 1e-4 * likelihood.units(anchors, noise))) - likelihood.first_means
        )
        given = given_at(likelihood.model, likelihood.rows, anchors, noise)
        weights = np.square(given.trials * rise / step) / likelihood.distribution.moments(given)[1]
    return Parabolas(anchors, np.zeros(len(anchors)), weights)


def parabolas_at(local: Local) -> Parabolas:
    """A climb that has run into the edge of a mean's range is far from the posterior's bulk, and says little of it."""
    likelihood = local.joint.likelihood
    units = likelihood.units(local.predictor, local.noise)
    if not likelihood.model.family.has_sigma and np.min(units) < 1e-6 * np.median(units):
        return around_each_y(likelihood, local.noise)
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
        # Past the edge of a mean's range the density falls steeply, but not at once, so that it leads back.
        inside = possible(likelihood.model, means + offsets)
        logs = (
            likelihood.log_kernels(inside, local.noise) - _STEEPNESS * np.square(means + offsets - inside) / variances
        )
        logs = np.fmax(logs - offsets * (slopes - parabolas.weights * offsets / 2), -1e300)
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
