import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesreg as br

QUARTIC = np.poly1d([1, 7, 5, -17, 3])
CURVATURES = np.array([1.0, 100.0])
FULL_BATCH = [br.GradientDescent(), br.AdaptiveStep(), br.Momentum()]


def valley(method, **options):
    return br.descend(lambda x: CURVATURES @ x**2 / 2, lambda x: CURVATURES * x, [-3, -1], method, **options)


def unfinished(run):
    with pytest.raises(br.ConvergenceError) as raised:
        run()
    assert not raised.value.trace.converged
    return raised.value.trace


@pytest.mark.parametrize(
    "method", [*FULL_BATCH, br.GradientDescent(0.005), br.AdaptiveStep(0.001), br.Momentum(0.002, 0.5)]
)
@pytest.mark.parametrize(("start", "minimum"), [(-6, -4.4803), (2, 0.6624)])
def test_the_quartic_has_two_basins(method, start, minimum):
    trace = br.descend(QUARTIC, QUARTIC.deriv(), start, method)
    assert trace.x == pytest.approx(minimum, abs=5e-5)
    assert trace.path[0] == start
    assert_allclose(trace.loss, QUARTIC(trace.path))


def test_the_edge_of_stability():
    assert_allclose(valley(br.GradientDescent(0.0199)).x, 0, atol=1e-7)
    assert unfinished(lambda: valley(br.GradientDescent(0.0201))).reason == "diverged"
    assert unfinished(lambda: valley(br.GradientDescent(0.001), max_steps=10)).steps == 10


def test_momentum_crosses_a_valley_sooner():
    assert valley(br.Momentum(0.018, 0.75)).steps < valley(br.GradientDescent(0.018)).steps / 4


def test_momentum_follows_its_recurrence():
    path = valley(br.Momentum(0.01, 0.6)).path
    moves = np.diff(path, axis=0, prepend=path[:1])
    assert_allclose(moves[1:], -0.01 * CURVATURES * path[:-1] + 0.6 * moves[:-1], atol=1e-15)


def test_the_adaptive_rule_undoes_shrinks_and_grows():
    trace, x, step = valley(br.AdaptiveStep(0.1)), np.array([-3.0, -1]), 0.1
    for kept in trace.path[1:40]:
        while CURVATURES @ (x - step * CURVATURES * x) ** 2 > CURVATURES @ x**2:
            step /= 2
        x, step = x - step * CURVATURES * x, step * 1.2
        assert_allclose(kept, x)


def test_sgd_is_unbiased_and_a_step_costs_a_batch():
    targets, batches, losses = np.arange(6.0) ** 2, [], []

    def grad(x, rows):
        batches.append(rows)
        return np.sum(x - targets[rows])

    def loss(x):
        losses.append(x)
        return np.sum((x - targets) ** 2) / 2

    moves = {}
    for seed in range(150):
        batches.clear()
        trace = unfinished(lambda seed=seed: br.descend(loss, grad, 0.0, br.SGD(0.01, batch_size=2, seed=seed), 6, 1))
        (batch,) = (rows for rows in batches if len(rows) == 2)
        moves[frozenset(batch)] = trace.x
    assert set(moves) == set(map(frozenset, itertools.combinations(range(6), 2)))
    assert np.mean(list(moves.values())) == pytest.approx(0.01 * targets.sum())
    losses.clear()
    method = br.SGD(1e-5, batch_size=1, seed=0, momentum=0.5, schedule=lambda t: 1 / (1 + t))
    batches.clear()
    path = unfinished(lambda: br.descend(loss, grad, 0.0, method, 6, 12)).path
    assert len(losses) == 3
    gradients = 6 * (path[:-1] - targets[[rows[0] for rows in batches if len(rows) == 1]])
    moves = np.diff(path, prepend=0)
    assert_allclose(moves[1:], -1e-5 / (1 + np.arange(12)) * gradients + 0.5 * moves[:-1])


@pytest.mark.parametrize(
    "method", [*FULL_BATCH, br.SGD(seed=0), br.SGD(batch_size=7, seed=1), br.SGD(seed=2, momentum=0.9)]
)
@pytest.mark.parametrize("n", [30, 1000])
def test_defaults_reach_the_closed_form_on_badly_scaled_columns(rng, method, n):
    x = rng.uniform(0, 1000, n)
    X = np.column_stack([x, x**2, rng.normal(0, 1e-4, n), rng.normal(2000, 3, n)])
    data = (X, 3 + 2 * x + rng.normal(size=n))
    model = br.Linear(coef=br.Normal(0, 2), weights=rng.uniform(0.5, 2, n))
    limit = 0.1 if isinstance(method, br.SGD) else 0.001
    for verb, sd in (
        (br.mle, br.mle(model, data).se),
        (br.find_map, br.fit(model, data).summary()["sd"][:5]),
    ):
        found = verb(model, data, method)
        assert (abs(found.coef - verb(model, data).coef) / sd).max() < limit
        assert_allclose(found.trace.x, found.coef)


def test_a_models_loss_is_half_its_rss_plus_the_penalty(frame):
    model = br.Linear("y ~ x", coef=br.Normal(0, 0.5), sigma=2)
    trace = br.find_map(model, frame, br.GradientDescent(0.01)).trace
    X = np.column_stack([np.ones(60), frame.x])
    errors = trace.path @ X.T - frame.y.to_numpy()
    assert_allclose(trace.loss, ((errors**2).sum(axis=1) + 16 * trace.path[:, 1] ** 2) / 2)
    assert_allclose(np.diff(trace.path, axis=0), -0.01 * (errors @ X + trace.path * [0, 16])[:-1], atol=1e-12)


def test_sgd_never_diverges_in_silence(rng):
    x = rng.uniform(0, 1000, 500)
    data = {"x": x, "y": 3 + 2 * x + rng.normal(size=500)}
    assert_allclose(br.mle(br.Linear("y ~ x"), data, br.SGD(seed=0)).coef, np.polyfit(x, data["y"], 1)[::-1], 0.004)
    assert unfinished(lambda: br.mle(br.Linear("y ~ x"), data, br.SGD(0.01, seed=0))).reason == "diverged"


@pytest.mark.parametrize("method", [*FULL_BATCH, br.SGD(seed=0, batch_size=10)])
@pytest.mark.parametrize("prior", [br.Normal(1, 0.05), br.Uniform(0.6, 2)])
def test_descent_on_a_curve(frame, method, prior):
    model = br.Nonlinear("rise ~ a*(1 - exp(-k*t))", start={"a": 1, "k": 1}, priors={"k": prior})
    for verb in (br.mle, br.find_map):
        gap = (verb(model, frame, method).coef - verb(model, frame).coef) / br.mle(model, frame).se
        assert gap.abs().max() < (0.1 if isinstance(method, br.SGD) else 0.001)


@pytest.mark.parametrize("method", FULL_BATCH)
def test_hard_functions(method):
    from scipy.optimize import rosen, rosen_der

    assert_allclose(br.descend(rosen, rosen_der, [-1.2, 1], method).x, 1, 1e-6)
    assert unfinished(lambda: br.descend(np.cos, lambda x: -np.sin(x), 0.0, method)).reason == "stalled"
    unfinished(lambda: br.descend(lambda x: -(x**2), lambda x: -2 * x, 1.0, method))
