"""Iterative refinement of least squares, for designs whose conditioning costs digits.

The correction solves RᵀRδ = Xᵀr. Both r and Xᵀr need more than double precision, which they get by cutting
the factors into slices of 20 bits: BLAS then multiplies and sums those without any rounding.
"""

from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.solvers.form import Form, Refined
from bayesreg.direct.solvers.solver import Solver
from bayesreg.results.route import blocks

type Pair = tuple[np.ndarray, np.ndarray]

_EPS = np.finfo(float).eps
_TOLERATED_ERROR = 2e-13
_FEW_CELLS = 50_000
_EXACT_TERMS = 4096


def _add(total: Pair, term: np.ndarray) -> Pair:
    """Knuth's two-sum: the second part collects what the first rounds away."""
    high = total[0] + term
    virtual = high - total[0]
    return high, total[1] + ((total[0] - (high - virtual)) + (term - virtual))


def _sum(terms: Iterable[np.ndarray], total: Pair) -> Pair:
    for term in terms:
        total = _add(total, term)
    return total


def _slices(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Three arrays that sum to the values. Down each column, the first two are on a grid of 20 bits."""
    rounder = np.ldexp(1.5, np.frexp(np.maximum(values.max(axis=0), -values.min(axis=0)))[1] + 32)
    first = values + rounder
    first -= rounder
    rest = values - first
    second = rest + rounder / 2**20
    second -= rounder / 2**20
    rest -= second
    return first, second, rest


def _product_terms(matrix: tuple[np.ndarray, ...], vector: np.ndarray, low: Any = 0.0) -> list[np.ndarray]:
    """Terms that sum to matrix·(vector + low), each exact or too small to matter."""
    cut = np.array(_slices(vector))
    cut[2] += low
    return [*(cut @ matrix[0].T), *(cut @ matrix[1].T), matrix[2] @ vector]


def _gradient(coef: np.ndarray, rows: Rows) -> Pair:
    """[1 X]ᵀWr and then rᵀWr, each as a sum of two doubles."""
    width = rows.X.shape[1] + 1
    total: Pair = (np.zeros(width + 1), np.zeros(width + 1))
    for part in blocks(len(rows), 1, min(_EXACT_TERMS, max(64, 50_000 // width))):
        design = np.ones((part.stop - part.start, width), order="F")
        design[:, 1:] = rows.X[part]
        units = np.ldexp(1.0, np.frexp(np.abs(design).max(axis=0))[1])
        design /= units
        pieces = _slices(design)
        target = _add((rows.y[part], np.zeros(1)), np.zeros(1) if rows.offset is None else -rows.offset[part])
        high, low = _sum(_product_terms(pieces, -coef * units), target)
        high, low = _add((high, np.zeros(1)), low)
        weights = 1.0 if rows.weights is None else rows.weights[part]
        terms = np.zeros((7, width + 1))
        terms[:, :-1] = _product_terms(tuple(piece.T for piece in pieces), weights * high, weights * low) * units
        terms[0, -1] = (weights * high) @ high
        total = _sum(terms, total)
    return total


def _merge(first: Pair, second: Pair) -> Pair:
    return _sum(second, first)


def _needs_refining(form: Form, coef: np.ndarray, unit_sd: np.ndarray, residual: float) -> bool:
    """Whether a first-order bound on some coefficient's rounding error is above the tolerance."""
    summary, slopes = form.summary, coef[form.first_slope :]
    norms = summary.norms()[0 if form.model.has_flat_level else 1]
    condition = max(1.0, (unit_sd[form.first_slope :] * norms[:-1]).max(initial=0))
    size = np.hypot(np.linalg.norm(slopes * norms[:-1]), norms[-1])
    error = _EPS * unit_sd * (size * (condition if summary.from_cross_products else 1) + condition * residual)
    error[: form.first_slope] += _EPS * (abs(form.baseline.level) + np.abs(slopes * form.baseline.centre).sum())
    # In long data some coefficient is always near zero by chance. Its digits count from one row's noise.
    floor = unit_sd * residual * (summary.n * len(coef) > _FEW_CELLS and condition < 100)
    return bool((error > _TOLERATED_ERROR * np.maximum(np.abs(coef), floor)).any())


def refine(solver: Solver, fold: Callable[..., Pair]) -> Refined | None:
    """The refined solution of a full-rank model with flat priors, or None if it is accurate as it is."""
    form, factors = solver.form, solver.solve(np.empty((1, 0))).factors
    axes, lead = factors.axes[0], form.first_slope
    coef = form.baseline.coef + form.displacement(axes @ factors.head[0, :, -1])
    unit_sd = np.linalg.norm(form.displacement(axes.T), axis=0)
    if not _needs_refining(form, coef, unit_sd, float(factors.residual[0]) ** 0.5):
        return None
    centre = list(map(Fraction, form.baseline.centre))
    for _ in range(4):
        full = np.concatenate([[0.0] * (1 - lead), coef])
        sums = [Fraction(high) + Fraction(low) for high, low in zip(*fold(partial(_gradient, full), _merge))]
        gradient = [*sums[:lead], *(total - c * sums[0] for total, c in zip(sums[1:-1], centre))]
        along = np.array(gradient, dtype=float) @ axes
        w = axes @ along
        level = Fraction(full[0]) + sum(c * Fraction(slope) for c, slope in zip(centre, full[1:]))
        step = form.displacement(w)
        coef = coef + step
        # The next correction is about the square of this one, in relative terms.
        if (np.abs(step) <= 1e-9 * np.abs(coef)).all():
            break
    rss = max(float(sums[-1]) - along @ along, 0.0)
    return Refined(coef, float(level + Fraction(w[0])) if lead else 0.0, rss)
