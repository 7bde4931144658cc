import io

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.decomposition import PCA
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayesreg as br
from bayesreg.sklearn import BayesianClassifier, BayesianRegressor


@parametrize_with_checks([BayesianRegressor()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_it_is_ridge_given_the_scales(frame):
    X = frame[["x", "z"]]
    ours, peer = BayesianRegressor(br.Normal(0, 0.5), 2.0).fit(X, frame.y), Ridge(16).fit(X, frame.y)
    assert_allclose([ours.intercept_, *ours.coef_], [peer.intercept_, *peer.coef_])
    assert list(ours.posterior_.coef.index) == ["Intercept", "x", "z"]
    pieces = BayesianRegressor(br.Normal(0, 0.5), 2.0).partial_fit(X[:1], frame.y[:1]).partial_fit(X[1:], frame.y[1:])
    assert_allclose(pieces.predict(X, return_std=True), ours.predict(X, return_std=True))


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_units_and_offsets_change_nothing(frame, factor):
    X = frame[["x", "z", "t"]].to_numpy()
    other = X * [1e3, 1, 1e-3] + 7
    moved = BayesianRegressor(standardize=True).fit(other, (frame.y + 1000) * factor)
    assert_allclose(
        moved.predict_interval(other) / factor - 1000,
        BayesianRegressor(standardize=True).fit(X, frame.y).predict_interval(X),
        atol=1e-6,
    )


def test_five_rows_are_enough_to_be_honest(rng):
    ours, theirs = [], []
    for _ in range(800):
        X = rng.normal(size=(10, 1))
        y = 1 + 2 * X[:, 0] + rng.normal(size=10)
        lower, upper = BayesianRegressor().fit(X[:5], y[:5]).predict_interval(X[5:]).T
        mean, sd = BayesianRidge().fit(X[:5], y[:5]).predict(X[5:], return_std=True)
        ours.append((lower < y[5:]) & (y[5:] < upper))
        theirs.append(abs(y[5:] - mean) < 1.96 * sd)
    assert 0.93 <= np.mean(ours) < 0.97 and np.mean(theirs) < 0.85


def test_pipelines_searches_and_joblib(frame):
    X, y = frame[["x"]], frame.x**3 + frame.z / 10
    search = GridSearchCV(
        make_pipeline(PolynomialFeatures(), BayesianRegressor()),
        {"polynomialfeatures__degree": [1, 3]},
        n_jobs=2,
    ).fit(X, y)
    assert search.best_params_ == {"polynomialfeatures__degree": 3}
    stream = io.BytesIO()
    joblib.dump(search.best_estimator_, stream)
    stream.seek(0)
    assert_allclose(joblib.load(stream).predict(X, return_std=True), search.best_estimator_.predict(X, return_std=True))


def held_out_r2(X, y, *steps):
    return cross_val_score(make_pipeline(*steps), X, y, cv=5).mean()


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_after_pca_it_keeps_up_with_bayesian_ridge(degree):
    X, y = load_diabetes(return_X_y=True)
    steps = StandardScaler(), PolynomialFeatures(degree), PCA()
    assert held_out_r2(X, y, *steps, BayesianRegressor()) > held_out_r2(X, y, *steps, BayesianRidge()) - 0.02


def test_on_columns_in_unlike_units_it_leads(rng):
    X = rng.normal(size=(80, 20))
    y = X @ rng.normal(size=20) + 2 * rng.normal(size=80)
    X *= np.logspace(-3, 3, 20)
    assert BayesianRegressor().fit(X, y).standardized_
    assert held_out_r2(X, y, BayesianRegressor()) > held_out_r2(X, y, BayesianRidge()) + 0.1
    pieces = BayesianRegressor().partial_fit(X[:6], y[:6]).partial_fit(X[6:], y[6:])
    assert pieces.standardized_ and not BayesianRegressor(standardize=False).fit(X, y).standardized_


@parametrize_with_checks([BayesianClassifier()])
def test_scikit_learns_own_checks_of_the_classifier(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("link", "inverse"), [("logit", special.expit), ("probit", special.ndtr)])
def test_probabilities_are_averaged_over_the_posterior(link, inverse):
    x, y = np.array([-2, -1.5, -1, -0.5, 0, 0.5, 1, 2]), np.array(["no", "no", "no", "yes", "no", "yes", "yes", "yes"])
    fitted = BayesianClassifier(link, br.Normal(0, 3), fit_intercept=False).fit(x[:, None], y)
    slopes, new = np.linspace(-15, 20, 20_001), np.array([[-3.0], [0.3], [1.0]])
    weights = inverse(np.outer(slopes, np.where(y == "yes", x, -x))).prod(axis=1) * np.exp(-(slopes**2) / 18)
    weights /= weights.sum()
    expected = inverse(new * slopes) @ weights
    assert_allclose(fitted.coef_, [[slopes @ weights]], atol=0.03)
    assert_allclose(fitted.predict_proba(new), np.column_stack([1 - expected, expected]), atol=0.005)
    ends = np.interp([0.1, 0.9], np.cumsum(weights), slopes)
    assert_allclose(fitted.predict_proba_interval(new, 0.8), np.sort(inverse(new * ends)), atol=0.01)
    assert list(fitted.predict(new)) == ["no", "yes", "yes"] and "is 'yes', and not 'no'" in str(fitted.posterior_)


def test_log_odds_stay_finite_and_ordered_far_from_the_data(rng):
    X = rng.normal(size=(400, 1))
    fitted = BayesianClassifier().fit(X, rng.random(400) < special.expit(2 * X[:, 0]))
    log_odds = fitted.decision_function(np.linspace(-600, 600, 301)[:, None])
    assert np.isfinite(log_odds).all() and (np.diff(log_odds) > 0).all() and log_odds[-1] > 100


def test_the_classifier_samples_where_there_is_no_direct_route(frame, monkeypatch):
    X, y = frame[["x", "z"]], frame.y > 1
    direct = BayesianClassifier().fit(X, y)

    def refuse(*_):
        raise br.ConvergenceError("No direct route is sound.")

    monkeypatch.setattr(br, "fit", refuse)
    sampled = BayesianClassifier().fit(X, y)
    assert sampled.posterior_.method == "nuts" and list(sampled.posterior_.coef.index) == ["Intercept", "x", "z"]
    assert_allclose(sampled.predict_proba(X), direct.predict_proba(X), atol=0.015)


def test_breast_cancer_needs_no_scaling_or_tuning():
    X, y = load_breast_cancer(return_X_y=True)
    X = X[:, 20:]  # All thirty columns take several seconds a fold.
    peer = make_pipeline(StandardScaler(), LogisticRegression())
    ours, theirs = (cross_val_score(own, X, y, cv=3, scoring="neg_log_loss") for own in (BayesianClassifier(), peer))
    assert ours.mean() > theirs.mean() - 0.02
