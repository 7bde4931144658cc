"""A scikit-learn regressor and classifier with calibrated uncertainty."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

import bayesreg as br
from bayesreg.api.origin import Origin
from bayesreg.api.posterior import from_summary
from bayesreg.data.arrays import ArrayBasis, unnamed
from bayesreg.data.rows import Rows, one_for_each_row, precision_weights
from bayesreg.direct.curve.weighted import WeightedDraws
from bayesreg.direct.families.links import LINKS
from bayesreg.direct.integrators.sobol import run_of
from bayesreg.direct.solvers.summary import Summary, merge, reduce_rows
from bayesreg.errors import require_among
from bayesreg.results.route import Route, blocks
from bayesreg.threads import in_threads

# Where the columns' sds are within this ratio, the two default priors are as good as the same.
_ALIKE = 1.25
# A probability is averaged over about so many draws.
_DRAWS = 512
# Outside this range it has lost too many digits to give its log odds, so the average is taken in logs.
_LEAST, _MOST = 1e-290, 1 - 1e-8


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


def _few_draws(route: Route) -> tuple[np.ndarray, np.ndarray]:
    """With their weights. A run of Sobol points covers the tails more evenly than random draws do."""
    if isinstance(route, WeightedDraws):
        chosen, weights = run_of(route.weights, slice(0, _DRAWS))
        return route.values[chosen], weights
    return route.draws(_DRAWS, np.random.default_rng(0)), np.full(_DRAWS, 1 / _DRAWS)


class BayesianClassifier(ClassifierMixin, BaseEstimator):
    """Bayesian logistic regression for two classes, whose probabilities are averaged over the posterior.

    By default each coefficient is Normal(0, 2.5) for the columns centred and scaled. So no answer depends on the units
    of X, and classes that a plane separates still have a posterior. Where `bayesreg.fit` finds no sound direct route,
    as it may not for many columns that nearly separate the classes, the posterior is sampled by NUTS, which is slower.

    Parameters
    ----------
    link : "logit", "probit" or "cloglog"
    coef : Flat or Normal, optional
        As for `bayesreg.Linear`. A prior given here is on the coefficients as they are reported.
    fit_intercept : bool

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The model is of the chance of the second.
    coef_ : ndarray of shape (1, n_features)
    intercept_ : ndarray of shape (1,)
        Posterior means, shaped as in `LogisticRegression`.
    posterior_ : Posterior
    """

    def __init__(self, link: str = "logit", coef: Any = None, fit_intercept: bool = True) -> None:
        self.link = link
        self.coef = coef
        self.fit_intercept = fit_intercept

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Fit. `y` has two distinct labels, of any type."""
        require_among([self.link], ("logit", "probit", "cloglog"), "link of a classifier")
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        if type_of_target(y) != "binary":
            raise br.InputError("Only binary classification is supported. For more classes, use OneVsRestClassifier.")
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise br.InputError(f"A classifier needs two classes, and y has one class: {classes.tolist()[0]!r}.")
        model = br.Linear(family="bernoulli", link=self.link, coef=self.coef, intercept=bool(self.fit_intercept))
        frame = pd.DataFrame(X, columns=getattr(self, "feature_names_in_", None), copy=False)
        data = (frame, pd.Categorical.from_codes(codes, classes.tolist()))
        try:
            self.posterior_ = br.fit(model, data)
        except br.ConvergenceError:  # Inside a pipeline or a search, there is nobody to follow its advice.
            self.posterior_ = br.sample(model, data, seed=0, progress=False)
        self.classes_, self._link = classes, self.link
        coef, first = self.posterior_.coef, int(bool(self.fit_intercept))
        self.coef_ = coef.to_numpy()[None, first:]
        self.intercept_ = coef.to_numpy()[:1] if first else np.zeros(1)
        draws, self._weights = _few_draws(self.posterior_._route)
        self._deviations = (draws - self._weights @ draws)[:, : len(coef)]
        # The posterior's covariance, and that of these few draws.
        self._covs = np.array([self.posterior_.cov, (self._deviations.T * self._weights) @ self._deviations])
        return self

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64)

    def _predictor_draws(self, X: np.ndarray) -> np.ndarray:
        """Rows by draws. Each row is given its exact posterior mean and sd, so that a few draws are enough."""
        design = np.column_stack([np.ones(len(X)), X]) if self._deviations.shape[1] > X.shape[1] else X
        exact, own = np.maximum((design @ self._covs * design).sum(axis=-1), 1e-300)
        draws = (design * np.sqrt(exact / own)[:, None]) @ self._deviations.T
        draws += X @ self.coef_.T + self.intercept_
        return draws

    @np.errstate(all="ignore")
    def _log_odds(self, X: np.ndarray) -> np.ndarray:
        link, draws = LINKS[self._link], self._predictor_draws(X)
        chances = link.mean(draws) @ self._weights
        log_odds = special.logit(chances)
        if (is_low := chances < _LEAST).any():
            log_odds[is_low] = special.logsumexp(link.log_mean(draws[is_low]), axis=1, b=self._weights)
        if (is_high := chances > _MOST).any():
            log_odds[is_high] = -special.logsumexp(link.log_rest(draws[is_high]), axis=1, b=self._weights)
        return log_odds

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of `predict_proba`'s second class. Uncertainty draws it towards 0, so it is not linear in X."""
        X = self._checked(X)
        log_odds = np.empty(len(X))

        def fill(share: slice) -> None:
            for part in blocks(share.stop - share.start, _DRAWS):
                log_odds[share][part] = self._log_odds(X[share][part])

        in_threads(fill, len(X), least=5000)
        return log_odds

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior mean of each class's probability, with shape (n, 2)."""
        return special.expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> np.ndarray:
        """The more probable class."""
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def predict_proba_interval(self, X: Any, prob: float = 0.95) -> np.ndarray:
        """The equal-tailed interval for the probability of the second class, with shape (n, 2)."""
        X = self._checked(X)
        ends = self.posterior_.predict(X, prob, scale="link")[["mean_lower", "mean_upper"]].to_numpy()
        with np.errstate(over="ignore"):
            return LINKS[self._link].mean(ends)
