import io

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.decomposition import PCA
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayesreg as br
from bayesreg.sklearn import BayesianRegressor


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
