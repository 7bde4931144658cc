"""The weighted closed form: the normal posterior of w and u, where each row's log likelihood is taken as a parabola.

    precision = [columns, Z]·W·[columns, Z]ᵀ + Λ(θ)

The largest factor is eliminated level by level. Its effects are measured as the standard normals v of their prior, so
that an sd near zero loses nothing.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesreg.direct.generalised.design import Design, Prior
from bayesreg.direct.solvers.kernels import inverse_triangle, root_of_identity_plus, solve_lower, solve_transposed
from bayesreg.results.route import blocks


class Parabolas(NamedTuple):
    """Each row's log likelihood has these `slopes` where its predictor is at its anchor, and bends by its weight."""

    anchors: np.ndarray
    slopes: np.ndarray
    weights: np.ndarray

    def slopes_at(self, predictor: np.ndarray | float) -> np.ndarray:
        return self.slopes - self.weights * (predictor - self.anchors)


class Pair(NamedTuple):
    """Values for w, with the shape (point, member), and for the largest factor, with (column, point, level)."""

    w: np.ndarray
    v: np.ndarray


def summed(design: Design, slopes: np.ndarray) -> Pair:
    """From rows of slopes in the predictors, the gradients in w and in u."""
    levels = design.levels
    of_effects = levels.sums(levels.Z[:, None] * slopes) if levels else np.empty((0, len(slopes), 0))
    return Pair(slopes @ design.columns.T, of_effects)


class Information(NamedTuple):
    """The weighted cross-products at some points.

    Those within w have the shape (point, member, member), those within each level (column, column, point, level), and
    those between the two (column, point, level, member).
    """

    within_w: np.ndarray
    within_levels: np.ndarray
    between: np.ndarray

    @classmethod
    def of(cls, design: Design, weights: np.ndarray) -> "Information":
        columns, levels, gram = design.columns, design.levels, np.zeros((design.size, design.size))
        for part in blocks(len(weights), 1, max(4096, design.size)):
            gram += (columns[:, part] * weights[part]) @ columns[:, part].T
        if not levels:
            return cls(gram[None], np.empty((0, 0, 1, 0)), np.empty((0, 1, 0, design.size)))
        weighted = levels.Z * weights
        between = np.array([levels.sums(columns * own).T for own in weighted])
        return cls(gram[None], levels.sums(weighted[:, None] * levels.Z)[:, :, None], between[:, None])

    @classmethod
    def joined(cls, parts: Sequence["Information"]) -> "Information":
        return cls(*(np.concatenate(own, axis) for own, axis in zip(zip(*parts), (0, 2, 1))))

    def blended(self, shares: np.ndarray) -> "Information":
        """With a point for each row of `shares` of these points."""
        size, n_levels, n_members = len(self.between), *self.between.shape[2:]
        between = shares @ self.between.reshape(size, shares.shape[1], n_levels * n_members)
        return Information(
            np.tensordot(shares, self.within_w, 1),
            shares @ self.within_levels,
            between.reshape(size, len(shares), n_levels, n_members),
        )


def _cholesky(matrices: np.ndarray) -> np.ndarray:
    """With NaN for any that is not positive definite."""
    with contextlib.suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(matrices)
    factors = [lapack.dpotrf(own, lower=True) for own in matrices]
    return np.array([np.full(lower.shape, np.nan) if failed else lower for lower, failed in factors])


def _substituted(lower: np.ndarray, right: np.ndarray, transposed: bool) -> np.ndarray:
    """L⁻¹b or L⁻ᵀb for each row b, with one L for all the rows or one for each."""
    if not right.size:
        return right
    if len(lower) == 1:
        return lapack.dtrtrs(lower[0], right.T, lower=True, trans=transposed)[0].T
    solved, size = np.zeros(right.shape), right.shape[1]
    for at in reversed(range(size)) if transposed else range(size):
        known = slice(at + 1, size) if transposed else slice(at)
        entries = lower[:, known, at] if transposed else lower[:, at, known]
        solved[:, at] = (right[:, at] - np.vecdot(entries, solved[:, known])) / lower[:, at, at]
    return solved


class ClosedForm:
    """At each point of a `prior`, and of the information.

    `lower` is the Cholesky factor of w's precision, and `level_lower` is that of each level's v given w.
    """

    def __init__(self, information: Information, prior: Prior) -> None:
        self.prior, root, precision = prior, prior.root, information.within_w.copy()
        self.level_lower = root_of_identity_plus(np.einsum("aip,abpj,bkp->ikpj", root, information.within_levels, root))
        # L⁻¹·rootᵀ for each level, which is small, is applied to the long rows of `between` in one step.
        maps = solve_lower(self.level_lower[:, :, None], root.swapaxes(0, 1)[..., None])
        self.links = np.zeros(information.between.shape)
        for links, loads in zip(self.links, maps):
            for load, between in zip(loads, information.between):
                links += load[..., None] * between
            precision -= links.mT @ links
        if len(self.links):
            # What the levels leave of a column may be all rounding.
            precision += 1e-13 * information.within_w * np.eye(precision.shape[1])
        prior.add_precision(precision)
        self.lower = _cholesky(precision)

    @property
    def is_proper(self) -> bool:
        return bool(np.isfinite(self.lower).all())

    @property
    def log_det(self) -> np.ndarray:
        """Of `lower`."""
        return np.log(self.lower.diagonal(axis1=1, axis2=2)).sum(axis=1)

    def coloured(self, white: np.ndarray) -> np.ndarray:
        """Rows of standard normals, as offsets of w from its mean."""
        return _substituted(self.lower, white, transposed=True)

    def solve(self, gradient: Pair, white: np.ndarray | float = 0.0) -> Pair:
        """precision⁻¹·gradient. `white` moves w by so many of its sds, and v follows as its mean given w."""
        half, rest = solve_lower(self.level_lower, gradient.v), gradient.w
        for links, own in zip(self.links, half):
            rest = rest - (own[:, None] @ links)[:, 0]
        w = self.coloured(_substituted(self.lower, rest, transposed=False) + white)
        return Pair(w, solve_transposed(self.level_lower, half - (self.links @ w[:, :, None])[..., 0]))

    def peak(self, pulls: Pair, white: np.ndarray | float = 0.0) -> Pair:
        """The mean, where `pulls` is the parabolas' gradient in w and u at zero."""
        of_prior = self.prior.log_density(np.zeros(pulls.w.shape))[1]
        return self.solve(Pair(pulls.w + of_prior, self.prior.on_white(pulls.v)), white)

    def predictor_variances(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each row at the one point, in two parts: that due to w, and what the largest factor adds given w."""
        design = self.prior.design
        columns, variances = design.columns, np.zeros(len(design.rows))
        if levels := design.levels:
            loads = solve_lower(levels.by_row(self.level_lower[:, :, 0]), self.prior.root[:, :, 0].T @ levels.Z)
            for links, own in zip(self.links[:, 0], loads):
                columns = columns - levels.by_row(links.T) * own
            variances = np.square(loads).sum(axis=0)
        white = inverse_triangle(self.lower[0].T).T @ columns
        return np.einsum("ij,ij->j", white, white), variances
