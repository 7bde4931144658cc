"""A scikit-learn regressor with calibrated uncertainty."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

import bayesreg as br
from bayesreg.api.posterior import from_summary
from bayesreg.api.problem import Origin
from bayesreg.data.arrays import ArrayBasis, unnamed
from bayesreg.data.rows import Rows, one_for_each_row, precision_weights
from bayesreg.direct.linear.summary import Summary, merge, reduce_rows


def _counted(rows: Rows, sample_weight: Any) -> Summary:
    """The summary of the rows, each repeated as often as its weight says."""
    if sample_weight is None:
        return reduce_rows(rows)
    rows.weights = weights = one_for_each_row("sample_weight", sample_weight, len(rows))
    if not weights.any():
        raise br.InputError("Every sample weight is zero. At least one must be positive.")
    rows = rows if weights.all() else rows.take(weights != 0)
    rows.weights = precision_weights("weights", weights[weights != 0], rows.labels)
    return replace(reduce_rows(rows), n=weights.sum().item(), log_weight_sum=0.0)


class BayesianRegressor(RegressorMixin, BaseEstimator):
    """Bayesian ridge regression, with σ and the penalty integrated out and not estimated.

    By default the intercept is flat, p(σ) ∝ 1/σ, and coefficient j is Normal(0, (ασ/sⱼ)²), where sⱼ is the sd
    of its column and α ~ HalfCauchy(1). So no answer depends on the units or the offset of y or of X.

    Parameters
    ----------
    coef : Flat or Normal, optional
    sigma : float, prior or "evidence", optional
        As for `bayesreg.Linear`. A prior given here is on the coefficients as they are reported.
        ``coef=Normal(0, "evidence"), sigma="evidence"`` is the model of `BayesianRidge`.
    fit_intercept : bool

    Attributes
    ----------
    coef_ : ndarray
    intercept_ : float
    posterior_ : Posterior
    """

    def __init__(self, coef: Any = None, sigma: Any = None, fit_intercept: bool = True) -> None:
        self.coef = coef
        self.sigma = sigma
        self.fit_intercept = fit_intercept

    def _model(self, summary: Summary) -> br.Linear:
        # Each column's sd; or for one that is constant, its size.
        size = np.abs(summary.shift + summary.means[0])
        sd = np.hypot(np.linalg.norm(summary.factor, axis=0) / math.sqrt(summary.n), 0 if self.fit_intercept else size)
        spread = np.where(sd > 1e-14 * size, sd, np.where(size > 0, size, 1))
        coef = self.coef or br.Normal(0, br.HalfCauchy(1), relative=True, unit=1 / spread[:-1])
        # This is 1/σ, cut off far below any real noise so that a perfect fit still has a posterior.
        sigma = br.InvGammaVariance(1e-6, (1e-7 * spread[-1]) ** 2) if self.sigma is None else self.sigma
        return br.Linear(coef=coef, intercept=bool(self.fit_intercept), sigma=sigma)

    def _learn(self, X: Any, y: Any, sample_weight: Any, is_first: bool) -> Self:
        X, y = validate_data(self, X, y, reset=is_first, dtype=np.float64, y_numeric=True)
        summary = _counted(Rows(X, y.astype(float, copy=False)), sample_weight)
        if not is_first:
            origin = self.posterior_._origin
            origin = replace(origin, summary=merge(origin.summary, summary), held=None)
        elif summary.n < 2 and self.sigma is None:
            raise br.InputError(
                f"Learning sigma needs 2 samples, and there is {summary.n:g} sample. Weights count as samples."
            )
        else:
            basis = ArrayBasis(tuple(getattr(self, "feature_names_in_", unnamed(X.shape[1]))))
            origin = Origin(self._model(summary), basis, summary, math.nan, (X, y) if sample_weight is None else None)
        self.posterior_: br.Posterior = from_summary(origin)
        centre = self.posterior_._route.coef_centre()  # type: ignore[attr-defined]
        self.intercept_, self.coef_ = (float(centre[0]), centre[1:]) if self.fit_intercept else (0.0, centre)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit. As throughout scikit-learn, a row of weight 2 counts as two rows."""
        return self._learn(X, y, sample_weight, is_first=True)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, exactly. The default priors keep the sds of the first batch."""
        return self._learn(X, y, sample_weight, is_first=not hasattr(self, "posterior_"))

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The posterior mean and, if asked, the sd of a new observation."""
        X = self._checked(X)
        mean = X @ self.coef_ + self.intercept_
        if not return_std:
            return mean
        return mean, np.nan_to_num(self.posterior_.predict(X)["obs_sd"].to_numpy(), nan=np.inf, posinf=np.inf)

    def predict_interval(self, X: Any, prob: float = 0.95) -> np.ndarray:
        """The equal-tailed interval for a new observation, with shape (n, 2)."""
        X = self._checked(X)
        return self.posterior_.predict(X, prob)[["obs_lower", "obs_upper"]].to_numpy()
