"""The MLE and the MAP, and the joint density of the parameters as they are printed."""

import math
from typing import NamedTuple

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.families.likelihood import Likelihood
from bayesreg.direct.generalised.design import coefficient_priors
from bayesreg.direct.generalised.modes import find_modes, is_at_the_limit, joint_density
from bayesreg.direct.generalised.newton import Local, noise_values
from bayesreg.direct.linear.posterior import linear_values
from bayesreg.direct.linear.space import ThetaCoordinates, theta_at
from bayesreg.direct.solvers.summary import Summary
from bayesreg.direct.terms.groups import (
    as_priors_see_them,
    centred_effects,
    log_density_of_effects,
    printed_effects,
    theta_values,
)
from bayesreg.errors import ConvergenceError, InputError
from bayesreg.model.layout import LinearLayout
from bayesreg.results.route import Mode


class Optimum(NamedTuple):
    """`modes` run from the best, which is at `local`. Where the family's own parameter is infinite, they are of the
    family of that limit."""

    modes: list[Mode]
    local: Local

    @property
    def standard_errors(self) -> np.ndarray:
        """Of the coefficients, by the observed information."""
        design = self.local.joint.design
        return np.linalg.norm(design.whitening @ self.local.covariance_root()[: design.n_coef], axis=1)

    @property
    def descent_start(self) -> np.ndarray:
        """Coefficients that predict the average y in every row, as nearly as they can."""
        design, likelihood = self.local.joint.design, self.local.joint.likelihood
        level = likelihood.link.of_mean(np.array(likelihood.typical_mean)) - np.mean(design.offset)
        if likelihood.model.family.has_sigma:
            level = np.median(design.rows.y - design.offset)
        if design.model.intercept:
            return level * np.eye(design.n_coef)[0]
        return np.linalg.lstsq(design.rows.X, np.full(len(design.rows), level))[0]


def mode_at(local: Local) -> Mode:
    design, model = local.joint.design, local.joint.design.model
    printed = design.printed(local.point.w)
    if design.levels:
        grouping = design.levels.grouping
        printed[grouping.name] = printed_effects(grouping, local.prior.effects(local.point.v)[:, 0])
    theta = theta_values(model, local.theta, printed=True)
    values = [
        *(printed[name].ravel() for name in ("", *model.levels)),
        *(theta[own] for own in model.printed_theta_names),
    ]
    return Mode(model, np.hstack(values), squared_error(local.joint.likelihood, local.predictor))


def squared_error(likelihood: Likelihood, predictor: np.ndarray) -> float:
    rows = likelihood.rows
    squares = np.square(rows.y - likelihood.link.mean(predictor) * (1 if rows.trials is None else rows.trials))
    return float(squares.sum() if rows.weights is None else squares @ rows.weights)


def require_joint_mode(model: LinearLayout) -> None:
    if unknown := [name for name in model.theta_names if name not in (*model.noise_scales, *model.noise_shape)]:
        raise InputError(
            f"The joint mode is degenerate, or far from the posterior's bulk, where {unknown[0]} is unknown. Give "
            "it as a number, or use br.fit."
        )


@np.errstate(all="ignore")
def find_optimum(model: LinearLayout, rows: Rows, summary: Summary) -> Optimum:
    require_joint_mode(model)
    best, *others = find_modes(joint_density(model, rows, summary, for_integration=False), tolerance=1e-13)
    if is_at_the_limit(best):
        return find_optimum(model.at_its_limit(), rows, summary)
    if not best.converged and not model.is_proportional:
        if model.link != model.family.links[0]:
            raise InputError(
                f"The best fit puts a mean on the edge of its range, which the {model.link} link does not keep it "
                f"within. Use the link {model.family.links[0]!r}, or br.fit."
            )
        raise ConvergenceError("The search for the best fit did not converge. Use br.fit, or give firmer priors.")
    return Optimum([mode_at(own.local) for own in (best, *(own for own in others if own.converged))], best.local)


@np.errstate(all="ignore")
def log_joint(model: LinearLayout, rows: Rows, values: np.ndarray) -> np.ndarray:
    """log p(y, parameters) at each row of them."""
    theta = theta_at(model, as_priors_see_them(model, model.printed_theta(values)))
    total = Likelihood(model, rows).total(linear_values(model, rows, values), noise_values(theta))
    total = total + ThetaCoordinates(model).log_prior(theta)
    for own in coefficient_priors(model):
        total = total + own.log_density(values[:, : len(model.names)], theta)[0]
    for grouping in model.groupings:
        effects = values[:, model.effect_spans[grouping.name]].reshape(len(values), grouping.n_columns, -1)
        total = total + log_density_of_effects(grouping, theta, centred_effects(grouping, effects))[0]
    return np.where(total < math.inf, total, -np.inf)
