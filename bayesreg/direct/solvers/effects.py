"""Integrates the effects of no grouping factor, or of one, out of the rows.

One factor's levels are independent given the coefficients, so the work is linear in their number. Level j has the q
rows [Rⱼ Tⱼ] of its summary, where Rⱼ is for its effects and Tⱼ for w and y. With Σ = σ²ΛΛᵀ and A = RⱼΛ,

    Tⱼ·(−w, 1) ~ Normal(0, σ²(I + AAᵀ))                    once the effects are integrated out, and
    uⱼ | w ~ Normal(ΛP⁻¹AᵀTⱼ·(−w, 1), σ²ΛP⁻¹Λᵀ)           where P = I + AᵀA.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bayesreg.direct.solvers.form import Form, Loads
from bayesreg.direct.solvers.kernels import root_of_identity_plus_gram, solve_lower, solve_transposed, triangles


class EffectMoments(NamedTuple):
    """Functions of the effects, given w: the mean is (−w, 1)·pull, and the variance is σ²·variance.

    The first axis is for the values of Λ, and the last for the functions.
    """

    pull: np.ndarray
    variance: np.ndarray


class Eliminated(Protocol):
    """The effects integrated out, at several values of Λ.

    For each there are `rows` in w, with the response last, and `log_det` is log det(I + ΛᵀZᵀWZΛ), plus
    that of the noise's shape.
    """

    @property
    def rows(self) -> np.ndarray: ...

    @property
    def log_det(self) -> np.ndarray: ...

    def draw(self, which: np.ndarray, signed: np.ndarray, noise: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The effects at each Λ in `which` and each row (−w, 1) of `signed`, made from `noise` whose sd is σ.

        Like the noise, they go by factor and have the shape (draw, column, level).
        """

    def squares(self, which: np.ndarray, signed: np.ndarray, effects: Mapping[str, np.ndarray]) -> np.ndarray:
        """The weighted RSS at each row of `signed`, with its effects."""


class Effects[E: Eliminated](Protocol):
    """The grouped part of a form. An elimination at one Λ keeps `cells` numbers, and takes about `cost` operations."""

    @property
    def cells(self) -> int: ...

    @property
    def cost(self) -> float: ...

    def eliminate(self, roots: Mapping[str, np.ndarray], shapes: np.ndarray) -> E:
        """`roots` has, for each pooled factor, Λ with the shape (value, q, q). The noise's `shapes` are rows."""

    def moments(self, loads: Mapping[str, Loads]) -> Callable[[E], EffectMoments]:
        """For functions of the fitted levels' effects. The work that does not depend on Λ is done once, here."""


@dataclass(frozen=True)
class NoEffects:
    """A model without groups. It is its own elimination."""

    rows: np.ndarray
    log_det = np.zeros(1)
    cells = 0
    cost = 0.0

    def eliminate(self, roots: Mapping[str, np.ndarray], shapes: np.ndarray) -> "NoEffects":
        return self

    def moments(self, loads: Mapping[str, Loads]) -> Callable[["NoEffects"], EffectMoments]:
        raise LookupError("A model without groups has no effects.")

    def draw(self, which: np.ndarray, signed: np.ndarray, noise: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {}

    def squares(self, which: np.ndarray, signed: np.ndarray, effects: Mapping[str, np.ndarray]) -> np.ndarray:
        return ((signed @ self.rows[0].T) ** 2).sum(axis=1)


@dataclass(frozen=True)
class OneFactor:
    """`R` and `T` have the levels on their last axis. `within` holds the rows that the effects leave."""

    name: str
    R: np.ndarray
    T: np.ndarray
    within: np.ndarray

    @classmethod
    def of(cls, form: Form, name: str) -> "OneFactor":
        group = form.summary.groups[name]
        T = np.array([form.in_form(rows[group.size :].T).T for rows in group.rows], order="C")
        return cls(name, group.rows[:, : group.size], T, form.in_form(group.within))

    @property
    def cells(self) -> int:
        return self.T.size + self.within.size + 2 * self.R.size

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.R.diagonal()))

    @property
    def cost(self) -> float:
        return self.cells * (len(self.R) + min(self.T.shape[1], 8 + self.T.shape[1] / 10))

    def orthonormal_basis(self, span: slice) -> np.ndarray:
        """The upper triangular map that makes these columns orthonormal over all the rows, each to those before it.

        A column that only repeats the earlier ones is left as it is.
        """
        upper = np.linalg.qr(self.R[:, span].mT.reshape(-1, span.stop - span.start), mode="r")
        lengths = np.linalg.norm(upper, axis=0)
        for at in np.flatnonzero(np.abs(upper.diagonal()) <= 1e-9 * lengths):
            upper[:, at] = np.eye(len(upper))[at] * (lengths[at] or 1)
        return np.linalg.inv(upper)

    def loaded(self, root: np.ndarray, levels: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A = RΛ, with the shape (q, q, value, level)."""
        return root.transpose(2, 0, 1) @ self.R[:, None, :, levels]

    def eliminate(self, roots: Mapping[str, np.ndarray], shapes: np.ndarray) -> "OneFactorGiven":
        root, (size, width, n_levels) = roots[self.name], self.T.shape
        lower = root_of_identity_plus_gram(self.loaded(root))
        columns = np.empty((len(root), width, size * n_levels + len(self.within)))
        columns[:, :, size * n_levels :] = self.within.T
        whitened = columns[:, :, : size * n_levels].reshape(len(root), width, size, n_levels, copy=False)
        solve_lower(lower[:, :, :, None], self.T[:, None], out=whitened.transpose(2, 0, 1, 3))
        return OneFactorGiven(self, root, triangles(columns.mT), log_determinant(lower))

    def gains(self, root: np.ndarray, loads: Loads) -> tuple[np.ndarray, np.ndarray]:
        """Each load's weight on the rows of its level, of shape (q, value, function, k); and the variance."""
        A = self.loaded(root, loads.codes.ravel())
        lower = root_of_identity_plus_gram(A.swapaxes(0, 1))
        half = solve_lower(lower, root.transpose(2, 0, 1) @ loads.values.reshape(-1, len(A)).T)
        gains = np.einsum("ab...,b...->a...", A, solve_transposed(lower, half))
        shape = (len(A), len(root), *loads.codes.shape)
        return gains.reshape(shape), (half * half).reshape(shape).sum(axis=(0, 3))

    def pull(self, gains: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return np.einsum("avik,acik->vci", gains, self.T[:, :, codes])

    def moments(self, loads: Mapping[str, Loads]) -> Callable[["OneFactorGiven"], EffectMoments]:
        def at(given: OneFactorGiven) -> EffectMoments:
            gains, variance = self.gains(given.root, loads[self.name])
            return EffectMoments(self.pull(gains, loads[self.name].codes), variance)

        return at

    def targets(self, signed: np.ndarray) -> np.ndarray:
        """Tⱼ·(−w, 1), with the shape (q, draw, level)."""
        return signed @ self.T

    def effects_given(self, root: np.ndarray, targets: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """With a Λ for each draw."""
        A = self.loaded(root)
        lower = root_of_identity_plus_gram(A.swapaxes(0, 1))
        half = solve_lower(lower, np.einsum("ab...,a...->b...", A, targets)) + noise.swapaxes(0, 1)
        return root @ solve_transposed(lower, half).swapaxes(0, 1)

    def level_squares(self, targets: np.ndarray, effects: np.ndarray) -> np.ndarray:
        return ((targets - np.einsum("abj,dbj->adj", self.R, effects)) ** 2).sum(axis=(0, 2))

    def squares(self, signed: np.ndarray, effects: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.level_squares(self.targets(signed), effects[self.name]) + ((signed @ self.within.T) ** 2).sum(
            axis=1
        )


def log_determinant(lower: np.ndarray) -> np.ndarray:
    """Summed over the levels, from their Cholesky factors."""
    product = lower[0, 0]
    for at in range(1, len(lower)):
        product = product * lower[at, at]
    return 2 * np.log(product).sum(axis=-1)


@dataclass(frozen=True)
class OneFactorGiven:
    factor: OneFactor
    root: np.ndarray
    rows: np.ndarray
    log_det: np.ndarray

    def draw(self, which: np.ndarray, signed: np.ndarray, noise: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        factor = self.factor
        return {factor.name: factor.effects_given(self.root[which], factor.targets(signed), noise[factor.name])}

    def squares(self, which: np.ndarray, signed: np.ndarray, effects: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.factor.squares(signed, effects)


@dataclass(frozen=True)
class FixedEffects:
    """Intercepts with flat priors: each takes its level's mean residual. It is its own elimination."""

    factor: OneFactor
    cells = 0
    cost = 0.0

    @property
    def root_weights(self) -> np.ndarray:
        return self.factor.R[0, 0]

    @property
    def rows(self) -> np.ndarray:
        return self.factor.within[None]

    @property
    def log_det(self) -> np.ndarray:
        return 2 * np.log(self.root_weights).sum(keepdims=True)

    def eliminate(self, roots: Mapping[str, np.ndarray], shapes: np.ndarray) -> "FixedEffects":
        return self

    def moments(self, loads: Mapping[str, Loads]) -> Callable[["FixedEffects"], EffectMoments]:
        codes, values = loads[self.factor.name]
        gains = values[None, :, :, 0] / self.root_weights[codes]
        return lambda _: EffectMoments(self.factor.pull(gains[None], codes), (gains**2).sum(axis=2))

    def draw(self, which: np.ndarray, signed: np.ndarray, noise: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        name = self.factor.name
        return {name: (self.factor.targets(signed).swapaxes(0, 1) + noise[name]) / self.root_weights}

    def squares(self, which: np.ndarray, signed: np.ndarray, effects: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.factor.squares(signed, effects)
