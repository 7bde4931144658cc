"""The normal posteriors of the coefficients and effects at each of some points of θ."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from bayesreg.data.rows import Rows
from bayesreg.direct.solvers.form import Loads, Query
from bayesreg.direct.solvers.solver import Solved, Solver, distinct
from bayesreg.direct.terms import groups, noise
from bayesreg.direct.theta import Theta, Values
from bayesreg.model.noise import RHO
from bayesreg.results.route import blocks

_CACHED_CELLS = 30_000_000


@dataclass(frozen=True)
class _Batch:
    """Some factorisations, and the `points` that use them, in order of `which` one each uses.

    `means` and `variances` are those of each point's independent coordinates, the latter over σ².
    """

    solved: Solved
    points: np.ndarray
    which: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @cached_property
    def _slots(self) -> tuple[np.ndarray, int]:
        counts = np.bincount(self.which)
        return np.arange(len(self.which)) - (np.cumsum(counts) - counts)[self.which], int(counts.max())

    def times(self, vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
        """Each point's vector times its factorisation's matrix, as one product for each factorisation."""
        (slots, depth), count = self._slots, len(matrices)
        if count * depth == len(vectors):
            return (vectors.reshape(count, depth, vectors.shape[1]) @ matrices).reshape(len(vectors), matrices.shape[2])
        padded = np.zeros((count, depth, vectors.shape[1]))
        padded[self.which, slots] = vectors
        return (padded @ matrices)[self.which, slots]

    def w(self, coordinates: np.ndarray) -> np.ndarray:
        return self.times(coordinates, self.solved.factors.axes.mT)

    @property
    def eliminations(self) -> np.ndarray:
        """Which of the eliminations of the effects each point uses."""
        return np.arange(len(self.solved.eliminated.log_det))[self.solved.effects_at][self.which]

    def effects(self, w: np.ndarray, noise: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The effects given w, for the `noise` of all the points."""
        eliminated, found = self.solved.eliminated, {name: own[self.points] for name, own in noise.items()}
        which = self.eliminations
        for part in blocks(len(w), sum(own[0].size * own.shape[1] for own in noise.values()), 1 << 20):
            drawn = eliminated.draw(which[part], _signed(w[part]), {name: own[part] for name, own in found.items()})
            for name, own in drawn.items():
                found[name][part] = own
        return found


def _signed(w: np.ndarray) -> np.ndarray:
    return np.column_stack([-w, np.ones(len(w))])


class Components:
    """Points that have the same key share one factorisation."""

    def __init__(self, solver: Solver, theta: Theta, count: int = 1) -> None:
        self.solver, self.form, self.theta, self.count = solver, solver.form, theta, count
        keys = solver.keys(theta)
        self.keys, self.which = (keys[None], np.zeros(count, int)) if keys.ndim == 1 else distinct(keys)
        self.is_cached = len(self.keys) == 1 or len(self.keys) * solver.cells < _CACHED_CELLS

    def subset(self, chosen: np.ndarray) -> "Components":
        return Components(self.solver, self.theta.take(chosen), len(chosen))

    def row_blocks(self, n: int) -> Iterator[slice]:
        """Blocks that fit the processor's cache, unless each would have to repeat much work on the factorisations."""
        form, parts = self.form, list(self.solver.batches(len(self.keys)))
        per_key = form.size + 2 * sum(grouping.n_columns**2 for grouping in form.model.groupings)
        width = max(len(form.baseline.coef), self.count, parts[0].stop * per_key // 4)
        wanted = max(1 << 18, 256 * width, 100_000 * len(parts))
        return blocks(n, width, min(1 << 22, wanted) if self.is_cached else 1 << 23)

    def _each(self, value: Values) -> np.ndarray:
        return np.full(self.count, value)

    @cached_property
    def noise_variance(self) -> np.ndarray:
        return self._each(np.exp(2 * self.theta.log_sigma))

    @cached_property
    def _roots(self) -> dict[str, np.ndarray]:
        """Each pooled factor's Λ at each point."""
        roots = {grouping.name: groups.relative_root(grouping, self.theta) for grouping in self.form.model.pooled}
        return {name: np.broadcast_to(root, (self.count, *root.shape[-2:])) for name, root in roots.items()}

    def _new_batches(self) -> Iterator[_Batch]:
        order = np.argsort(self.which, kind="stable")
        which, penalty = self.which[order], self._each(self.form.inner.penalty(self.theta) if self.form.inner else 1.0)
        for part in self.solver.batches(len(self.keys)):
            own, solved = slice(*np.searchsorted(which, [part.start, part.stop])), self.solver.solve(self.keys[part])
            positions = which[own] - part.start
            yield _Batch(solved, order[own], positions, *solved.factors.coordinates(positions, penalty[order[own]]))

    @cached_property
    def _stored_batches(self) -> list[_Batch]:
        return list(self._new_batches())

    def _batches(self) -> Iterator[_Batch]:
        return iter(self._stored_batches) if self.is_cached else self._new_batches()

    def moments(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each function under each point."""
        mean, variance = np.empty((2, self.count, len(query.offset)))
        fitted = {
            name: Loads(np.maximum(codes, 0), values * (codes >= 0)[:, :, None])
            for name, (codes, values) in query.effects.items()
            if (codes >= 0).any()
        }
        effect_moments = self.solver.effects.moments(fitted) if fitted else None
        for batch in self._batches():
            loadings, offset, own_variance = query.loadings.T, query.offset, 0.0
            if effect_moments:
                pull, given_w = (part[batch.solved.effects_at] for part in effect_moments(batch.solved.eliminated))
                loadings, offset = loadings - pull[:, :-1], (offset + pull[:, -1])[batch.which]
                own_variance = given_w[batch.which]
            along = batch.solved.factors.axes.mT @ loadings
            mean[batch.points] = batch.times(batch.means, along) + offset
            variance[batch.points] = batch.times(batch.variances, np.square(along, out=along)) + own_variance
        for name, (codes, values) in query.effects.items():
            if len(new := np.flatnonzero(codes[:, 0] < 0)):
                variance[:, new] += ((self._roots[name].mT @ values[new, 0].T) ** 2).sum(axis=1)
        for at, squares in query.unseen.items():
            variance += np.outer(1 / self._each(self.form.blocks[at].penalty(self.theta)), squares)
        variance *= self.noise_variance[:, None]
        return mean.T, variance.T

    @property
    def noise_shapes(self) -> np.ndarray:
        """A row for each point."""
        return np.reshape([self._each(value) for value in self.theta.noise_shape.values()], (-1, self.count)).T

    def relative_sds(self, rows: Rows) -> np.ndarray:
        """Rows by points: each row's noise sd over σ, before any weight."""
        logs = noise.log_relative_sds(self.form.model, self.theta.noise_shape, rows)
        return np.broadcast_to(np.exp(logs), (self.count, len(rows))).T

    def carried(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows by points: the correlation φ across each gap, and 1 − φ²."""
        share, fresh = noise.carried(self._each(self.theta.noise_shape[RHO]), steps)
        return share.T, fresh.T

    @cached_property
    def means(self) -> np.ndarray:
        """The mean of w at each point."""
        w = np.empty((self.count, self.form.size))
        for batch in self._batches():
            w[batch.points] = batch.w(batch.means)
        return w

    def covariance(self, weights: np.ndarray) -> np.ndarray:
        """The covariance of the coefficients under the mixture with these weights."""
        form, scaled = self.form, weights * self.noise_variance
        gaps = self.means - weights @ self.means
        cov = gaps.T @ (gaps * weights[:, None])
        for batch in self._batches():
            axes, variances = batch.solved.factors.axes, np.zeros(batch.solved.factors.axes.shape[:2])
            np.add.at(variances, batch.which, scaled[batch.points, None] * batch.variances)
            cov += ((axes * variances[:, None]) @ axes.mT).sum(axis=0)
        cov = form.displacement(form.displacement(cov).T)
        for at in form.coefficients.unseen:
            size = len(form.blocks[at].columns)
            root = form.displacement(np.zeros((size, form.size)), {at: np.eye(size)})
            cov += root.T @ root * (scaled / form.blocks[at].penalty(self.theta)).sum()
        return (cov + cov.T) / 2

    def _prior_sd(self, at: int) -> np.ndarray:
        return np.sqrt(self.noise_variance / self.form.blocks[at].penalty(self.theta))

    def _effect_shapes(self) -> dict[str, tuple[int, int, int]]:
        return {own.name: (self.count, own.n_columns, len(own.levels)) for own in self.form.model.groupings}

    def _common_level(self, coef: np.ndarray) -> np.ndarray:
        """What every printed effect of the absorbing factor has, over the solver's."""
        return (self.form.baseline.level - coef @ self.form.baseline.centre)[:, None, None]

    def _printed(self, coef: np.ndarray, effects: Mapping[str, np.ndarray]) -> np.ndarray:
        parts = [coef]
        for grouping in self.form.model.groupings:
            own = effects[grouping.name]
            is_absorbing = grouping.name == self.form.model.absorbing
            own = own + self._common_level(coef) if is_absorbing else groups.printed_effects(grouping, own)
            parts.append(own.reshape(self.count, -1))
        return np.hstack(parts)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One draw of the coefficients and effects at each point."""
        form, sigma = self.form, np.sqrt(self.noise_variance)
        w = sigma[:, None] * rng.standard_normal((self.count, form.size))
        effects = {name: sigma[:, None, None] * rng.standard_normal(own) for name, own in self._effect_shapes().items()}
        for batch in self._batches():
            w[batch.points] = batch.w(batch.means + np.sqrt(batch.variances) * w[batch.points])
            for name, own in batch.effects(w[batch.points], effects).items():
                effects[name][batch.points] = own
        unseen = {
            at: self._prior_sd(at)[:, None] * rng.standard_normal((self.count, len(block.columns)))
            for at, block in enumerate(form.blocks)
            if block.basis is not None
        }
        return self._printed(form.baseline.coef + form.displacement(w, unseen), effects)

    def _effect_means(self, w: np.ndarray) -> dict[str, np.ndarray]:
        effects = {name: np.zeros(shape) for name, shape in self._effect_shapes().items()}
        for batch in self._batches():
            for name, own in batch.effects(w[batch.points], effects).items():
                effects[name][batch.points] = own
        return effects

    def _squares(self, signed: np.ndarray, effects: Mapping[str, np.ndarray]) -> np.ndarray:
        """The weighted RSS at each point's row of `signed`, with its effects."""
        squares = np.empty(self.count)
        for batch in self._batches():
            own = {name: values[batch.points] for name, values in effects.items()}
            squares[batch.points] = batch.solved.eliminated.squares(batch.eliminations, signed[batch.points], own)
        return squares

    def modes(self) -> tuple[np.ndarray, np.ndarray]:
        """The means of the coefficients and effects at each point, and the weighted RSS there."""
        w, effects = self.means, self._effect_means(self.means)
        coef = self.form.baseline.coef + self.form.displacement(w)
        return self._printed(coef, effects), self._squares(_signed(w), effects)

    def _effects_log_density(self, values: np.ndarray, w: np.ndarray) -> np.ndarray:
        """Given w, their precision is (ZᵀWZ + (ΛΛᵀ)⁻¹)/σ². This leaves out the powers of 2π."""
        model, means, gaps = self.form.model, self._effect_means(w), {}
        total, squares = -model.n_effects * self._each(self.theta.log_sigma), np.zeros(self.count)
        for grouping in model.groupings:
            name = grouping.name
            printed = values[:, model.effect_spans[name]].reshape(means[name].shape)
            if grouping.is_fixed:
                gaps[name] = printed - self._common_level(values[:, : len(model.names)]) - means[name]
            else:
                gaps[name] = groups.centred_effects(grouping, printed) - means[name]
                squares += (np.linalg.solve(self._roots[name], gaps[name]) ** 2).sum(axis=(1, 2))
                total -= groups.log_det_of_prior(grouping, self.theta)
        squares += self._squares(np.zeros((self.count, self.form.size + 1)), gaps)
        for batch in self._batches():
            total[batch.points] += batch.solved.eliminated.log_det[batch.eliminations] / 2
        return total - self.solver.noise_log_det(self.theta) / 2 - squares / self.noise_variance / 2

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """The log density at each point of its row of coefficients and effects."""
        form, model = self.form, self.form.model
        displacement = values[:, : len(model.names)] - form.baseline.coef
        w, total = np.empty((self.count, form.size)), np.zeros(self.count)
        w[:, : len(form.flat)] = displacement[:, form.flat]
        if model.intercept and model.has_flat_level:
            w[:, 0] += displacement[:, 1:] @ form.baseline.centre
        for at, block in enumerate(form.blocks):
            root, part = block.root, displacement[:, block.columns]
            white = part / root if root.ndim == 1 else linalg.solve_triangular(root, part.T, lower=True).T
            total -= np.log(root if root.ndim == 1 else root.diagonal()).sum()
            if block.basis is not None:
                sd, n_unseen = self._prior_sd(at), len(block.basis) - block.basis.shape[1]
                total -= (block.unseen(white) ** 2).sum(axis=1) / sd**2 / 2 + n_unseen * np.log(sd)
            w[:, block.span] = block.seen(white)
        for batch in self._batches():
            factors, own = batch.solved.factors, w[batch.points]
            head = factors.head
            along = np.hstack(
                [batch.times(own, head[:, :, :-1].mT), batch.times(own[:, head.shape[1] :], factors.rotation)]
            )
            sd = np.sqrt(batch.variances * self.noise_variance[batch.points, None])
            total[batch.points] -= (((along - batch.means) / sd) ** 2 / 2 + np.log(sd)).sum(axis=1)
            total[batch.points] += np.log(np.abs(head.diagonal(axis1=1, axis2=2))).sum(axis=1)[batch.which]
        if model.groupings:
            total += self._effects_log_density(values, w)
        return total - values.shape[1] * math.log(2 * math.pi) / 2
