"""A scikit-learn regressor with calibrated uncertainty."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

import bayesreg as br
from bayesreg.api.origin import Origin
from bayesreg.api.posterior import from_summary
from bayesreg.data.arrays import ArrayBasis, unnamed
from bayesreg.data.rows import Rows, one_for_each_row, precision_weights
from bayesreg.direct.solvers.summary import Summary, merge, reduce_rows

# Where the columns' sds are within this ratio, the two default priors are as good as the same.
_ALIKE = 1.25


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

    By default the intercept is flat, p(σ) ∝ 1/σ, and coefficient j is Normal(0, (ασ/sⱼ)²) with α ~ HalfCauchy(1).
    Either sⱼ is the sd of column j, which suits columns in unlike units, or all columns share one s, which suits
    those whose sizes mean something, as after PCA. The prior with the greater evidence is used.

    Parameters
    ----------
    coef : Flat or Normal, optional
    sigma : float, prior or "evidence", optional
        As for `bayesreg.Linear`. A prior given here is on the coefficients as they are reported.
        ``coef=Normal(0, "evidence"), sigma="evidence"`` is the model of `BayesianRidge`.
    fit_intercept : bool
    standardize : "auto", True or False
        Which default prior to use. True gives each column its own sⱼ, so that no answer depends on the units of X.

    Attributes
    ----------
    coef_ : ndarray
    intercept_ : float
    posterior_ : Posterior
    standardized_ : bool
        Whether each column has its own sⱼ.
    """

    def __init__(
        self, coef: Any = None, sigma: Any = None, fit_intercept: bool = True, standardize: bool | str = "auto"
    ) -> None:
        self.coef = coef
        self.sigma = sigma
        self.fit_intercept = fit_intercept
        self.standardize = standardize

    def _column_sds(self, sd: np.ndarray, own: np.ndarray) -> dict[bool, np.ndarray]:
        """The sⱼ of each default prior to try. `own` is `sd`, with a size in place of a constant column's zero."""
        sds = {True: own, False: np.full(len(own), np.sqrt(np.mean(sd**2)) or 1.0)}
        if self.standardize != "auto":
            return {bool(self.standardize): sds[bool(self.standardize)]}
        return {True: own} if own.max() < _ALIKE * own.min() else sds

    def _candidates(self, summary: Summary) -> dict[bool, br.Linear]:
        """The models to choose between, by whether they standardize."""
        if self.standardize not in ("auto", True, False):
            raise br.InputError(f'standardize must be "auto", True or False, but got {self.standardize!r}.')
        # Each column's sd; or for one that is constant, its size.
        size = np.abs(summary.shift + summary.mean)
        sd = np.hypot(np.linalg.norm(summary.factor, axis=0) / math.sqrt(summary.n), 0 if self.fit_intercept else size)
        spread = np.where(sd > 1e-14 * size, sd, np.where(size > 0, size, 1))
        # This is 1/σ, cut off far below any real noise so that a perfect fit still has a posterior.
        sigma = br.InvGammaVariance(1e-6, (1e-7 * spread[-1]) ** 2) if self.sigma is None else self.sigma
        if self.coef is None:
            priors = {
                choice: br.Normal(0, br.HalfCauchy(1), relative=True, unit=1 / sds)
                for choice, sds in self._column_sds(sd[:-1], spread[:-1]).items()
            }
        else:
            priors = {False: self.coef}
        intercept = bool(self.fit_intercept)
        return {choice: br.Linear(coef=coef, intercept=intercept, sigma=sigma) for choice, coef in priors.items()}

    def _learn(self, X: Any, y: Any, sample_weight: Any, is_first: bool) -> Self:
        X, y = validate_data(self, X, y, reset=is_first, dtype=np.float64, y_numeric=True)
        summary = _counted(Rows(X, y.astype(float, copy=False)), sample_weight)
        if not is_first:
            summary = merge(self.posterior_._origin.summary, summary)
        elif summary.n < 2 and self.sigma is None:
            raise br.InputError(
                f"Learning sigma needs 2 samples, and there is {summary.n:g} sample. Weights count as samples."
            )
        else:
            self._models = self._candidates(summary)
        basis = ArrayBasis(tuple(getattr(self, "feature_names_in_", unnamed(X.shape[1]))))
        held = (X, y) if is_first and sample_weight is None else None
        fits = {
            choice: from_summary(Origin(model, basis, summary, summary.units, held))
            for choice, model in self._models.items()
        }
        self.standardized_ = max(fits, key=lambda choice: fits[choice]._route.log_normaliser)
        self.posterior_: br.Posterior = fits[self.standardized_]
        centre = self.posterior_._route.coef_centre()  # type: ignore[attr-defined]
        self.intercept_, self.coef_ = (float(centre[0]), centre[1:]) if self.fit_intercept else (0.0, centre)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit. As throughout scikit-learn, a row of weight 2 counts as two rows."""
        return self._learn(X, y, sample_weight, is_first=True)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, exactly. The default priors keep the first batch's sds, and all the rows choose between them."""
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
