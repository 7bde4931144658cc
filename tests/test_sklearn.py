import io

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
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
    moved = BayesianRegressor().fit(other, (frame.y + 1000) * factor)
    assert_allclose(
        moved.predict_interval(other) / factor - 1000,
        BayesianRegressor().fit(X, frame.y).predict_interval(X),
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
