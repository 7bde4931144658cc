"""A scikit-learn regressor with calibrated uncertainty."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

import bayesreg as br
from bayesreg.data.rows import one_for_each_row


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

    def _model(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> br.Linear:
        def spread(values: np.ndarray) -> Any:
            centre = np.average(values, 0, weights) if self.fit_intercept else 0
            sd, size = np.sqrt(np.average((values - centre) ** 2, 0, weights)), np.abs(centre)
            return np.where(sd > 1e-14 * size, sd, np.where(size > 0, size, 1))

        coef = self.coef or br.Normal(0, br.HalfCauchy(1), relative=True, unit=1 / spread(X))
        # This is 1/σ, cut off far below any real noise so that a perfect fit still has a posterior.
        sigma = br.InvGammaVariance(1e-6, float(1e-7 * spread(y)) ** 2) if self.sigma is None else self.sigma
        return br.Linear(coef=coef, intercept=bool(self.fit_intercept), sigma=sigma, weights=weights)

    def _learn(self, X: Any, y: Any, sample_weight: Any, is_first: bool) -> Self:
        least = 2 if is_first and self.fit_intercept and self.sigma is None else 1
        X, y = validate_data(
            self, X, y, reset=is_first, dtype=np.float64, y_numeric=True, ensure_min_samples=least
        )
        weights = one_for_each_row("sample_weight", 1.0 if sample_weight is None else sample_weight, len(y))
        if not weights.all():
            if not weights.any():
                raise br.InputError("Every sample weight is zero. At least one must be positive.")
            X, y, weights = X[weights != 0], y[weights != 0], weights[weights != 0]
        if is_first:
            self.posterior_ = br.fit(self._model(X, y, weights), (self._named(X), y))
        else:
            self.posterior_ = self.posterior_.update((self._named(X), y), weights=weights)
        centre = self.posterior_._route.coef_centre()  # type: ignore[attr-defined]
        self.intercept_, self.coef_ = (float(centre[0]), centre[1:]) if self.fit_intercept else (0.0, centre)
        return self

    def _named(self, X: np.ndarray) -> Any:
        return (
            pd.DataFrame(X, columns=self.feature_names_in_, copy=False)
            if hasattr(self, "feature_names_in_")
            else X
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit. A row's noise variance is σ²/`sample_weight`."""
        return self._learn(X, y, sample_weight, is_first=True)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, exactly. The default priors keep the sds of the first batch."""
        return self._learn(X, y, sample_weight, is_first=not hasattr(self, "posterior_"))

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The posterior mean and, if asked, the sd of a new observation of weight 1."""
        X = self._checked(X)
        mean = X @ self.coef_ + self.intercept_
        if not return_std:
            return mean
        return mean, np.nan_to_num(
            self.posterior_.predict(X, weights=1.0)["obs_sd"].to_numpy(), nan=np.inf, posinf=np.inf
        )

    def predict_interval(self, X: Any, prob: float = 0.95) -> np.ndarray:
        """The equal-tailed interval for a new observation of weight 1, with shape (n, 2)."""
        X = self._checked(X)
        return self.posterior_.predict(X, prob, weights=1.0)[["obs_lower", "obs_upper"]].to_numpy()
