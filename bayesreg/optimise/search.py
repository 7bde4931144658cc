"""The global search for a curve's least squares: scatter guesses, polish the best, and recombine those."""

import numpy as np

from bayesreg.optimise.batch import Points, Separable, descend_together, with_best_linear
from bayesreg.optimise.scatter import Scatter

POLISHED = 64
# A search sees no more rows than this, or than twenty for each parameter.
_SAMPLE_ROWS = 500
_MOST_SCATTERED = 2048
_MOST_KEPT = 24
_MOST_ROUNDS = 30
# Two curves are the same if the squares of their gaps add up to less than this many mean squared residuals.
_SAME_CURVE = 0.01


def sample_of_rows(y: np.ndarray, n_parameters: int) -> np.ndarray | slice:
    """Rows at random, and those with the most extreme y, in case a narrow peak has only a few."""
    size = max(_SAMPLE_ROWS, 20 * n_parameters)
    if len(y) <= 1.5 * size:
        return slice(None)
    extreme = np.argpartition(-np.abs(y - np.median(y)), size // 25)[: size // 25]
    return np.union1d(np.random.default_rng(0).choice(len(y), size, replace=False), extreme)


def distinct(problem: Separable, points: Points, most: int = _MOST_KEPT) -> Points:
    """From the best, one point for each curve."""
    points, kept = points.ranked(), list[int]()
    residuals = problem.residuals(points.values)
    for at, own in enumerate(residuals):
        near = _SAME_CURVE * points.costs[at] / problem.size + 1e6 * problem.rounding
        if len(kept) < most and (np.sum((residuals[kept] - own) ** 2, axis=1) > near).all():
            kept.append(at)
    return points.take(kept)


def _polished(problem: Separable, scatter: Scatter, guesses: np.ndarray, count: int) -> Points:
    """Half of those polished are the best guesses. The rest are fair ones, which may lie in other basins."""
    # Where hardly any guess is slow enough, the user's bounds ask for a quick wave.
    is_aliased = scatter.is_aliased(guesses)
    heeds_aliases = is_aliased.mean() < 0.95
    scored = with_best_linear(problem, guesses[~(is_aliased & heeds_aliases)]).ranked()
    ranks = np.geomspace(count // 2, max(len(scored.costs) // 2, count), count // 2).astype(int)
    chosen = np.union1d(np.arange(count // 2), ranks)
    rough = descend_together(problem, scored.values[chosen[chosen < len(scored.costs)]], 6, 1e-2)
    found = descend_together(problem, distinct(problem, rough, count // 3).values, 25, 1e-3)
    return found.take(~(scatter.is_aliased(found.values) & heeds_aliases))


def _recombined(problem: Separable, scatter: Scatter, best: Points, n: int, rng: np.random.Generator) -> np.ndarray:
    """Copies of the best points, in which a few parameters, or those of one level, are new or are another's."""
    parents, others = (best.values[(min(len(best.costs), 8) * rng.random(n) ** power).astype(int)] for power in (3, 1))
    nonlinear, levels = problem.nonlinear, np.array([str(own.level) for own in scatter.layout.members])
    first, is_changed = rng.choice(nonlinear, n), rng.random(parents.shape) < 1 / len(nonlinear)
    is_changed[np.arange(n), first] = True
    is_changed |= (levels[first, None] == levels) & (rng.random((n, 1)) < 0.25)
    is_changed[:, problem.linear] = True
    return np.where(is_changed, scatter.draws(n, rng), np.where(rng.random(parents.shape) < 0.15, others, parents))


def search(problem: Separable, scatter: Scatter, starts: np.ndarray, count: int = POLISHED, seed: int = 0) -> Points:
    """The distinct minima, roughly, from the best. `starts` are polished too, and so are `count` guesses a round."""
    rng, n_nonlinear = np.random.default_rng(seed), len(problem.nonlinear)
    n_families = len(set(scatter.families[problem.nonlinear]))
    size = max(min(256 << n_families, _MOST_SCATTERED), 4 * count) if n_nonlinear else 1
    found = descend_together(problem, starts, 30, 1e-3)
    found = distinct(problem, found.joined(_polished(problem, scatter, scatter.draws(size, rng), count)))
    # Two parameters are covered well by the first guesses. More need more rounds that find nothing better.
    patience = failures = min(n_nonlinear - 2, 4)
    for _ in range(_MOST_ROUNDS if patience > 0 and len(found.costs) else 0):
        lowest, guesses = found.costs[0], _recombined(problem, scatter, found, size // 4, rng)
        found = distinct(problem, found.joined(_polished(problem, scatter, guesses, count // 2)))
        failures = patience if found.costs[0] < lowest * (1 - 0.05 / problem.size) else failures - 1
        if not failures:
            break
    return found
