"""The normal posteriors of the coefficients and effects, given the scales at each of K points."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from bayesreg.direct.linear.factors import Factors, factorise, in_batches, outer_keys, variance_ratio
from bayesreg.direct.linear.form import Form, Point, Query
from bayesreg.results.route import blocks

_CACHED_CELLS = 30_000_000


class Components:
    """Points that differ only in σ or in the inner λ share one factorisation."""

    def __init__(self, form: Form, point: Point, count: int = 1) -> None:
        self.form, self.point = form, point
        self.count = count
        keys = outer_keys(form, point)
        if keys.ndim == 1:
            self.keys, self.which = keys[None], np.zeros(self.count, int)
        else:
            self.keys, self.which = np.unique(keys, axis=0, return_inverse=True)
        self.penalty = self._each(form.inner.penalty(point) if form.inner else 1.0)

    def subset(self, chosen: Any) -> "Components":
        point = {name: value[chosen] if np.ndim(value) else value for name, value in self.point.items()}
        return Components(self.form, point, len(chosen))

    def row_blocks(self, n: int) -> Iterator[slice]:
        """Blocks that fit the cache, unless there are so many factorisations that looping over them costs more."""
        width = max(len(self.form.origin), self.count)
        return blocks(n, width, min(1 << 22, max(1 << 18, 256 * width, 20_000 * len(self.keys))))

    def _each(self, value: Any) -> np.ndarray:
        return np.full(self.count, value)

    @cached_property
    def noise_variance(self) -> np.ndarray:
        return self._each(np.exp(2 * self.point["sigma"]))

    @cached_property
    def _stored(self) -> list[tuple[slice, Factors]]:
        return list(in_batches(self.form, self.keys))

    def _batches(self) -> Iterator[tuple[Factors, np.ndarray, np.ndarray]]:
        """Factorisations, the points that use them, and which one each of those uses."""
        fits = len(self.keys) == 1 or len(self.keys) * self.form.size**2 < _CACHED_CELLS
        for part, factors in self._stored if fits else in_batches(self.form, self.keys):
            members = ((self.which >= part.start) & (self.which < part.stop)).nonzero()[0]
            yield factors, members, self.which[members] - part.start

    def _slices(self) -> Iterator[tuple[Any, np.ndarray, np.ndarray, np.ndarray]]:
        """For each factorisation: its points, its axes, and their coordinates' means and variances."""
        for factors, members, which in self._batches():
            if len(self.keys) == 1:
                yield slice(None), factors.axes[0], *factors.coordinates(0, self.penalty)
                return
            order = np.argsort(which, kind="stable")
            for at, chosen in enumerate(np.split(members[order], np.cumsum(np.bincount(which))[:-1])):
                yield chosen, factors.axes[at], *factors.coordinates(at, self.penalty[chosen])

    def _pooling(self, ratio: Any, totals: np.ndarray) -> np.ndarray:
        """The share of its group's mean residual that an effect takes."""
        return 1 / (1 + 1 / (ratio * totals))

    def moments(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each function under each point."""
        form = self.form
        mean, variance = np.empty((2, self.count, len(query.offset)))
        ratios = self._each(variance_ratio(form, self.point))
        if query.codes is not None and query.loads is not None:
            seen, totals, between = (
                query.codes >= 0,
                form.summary.totals[query.codes],
                form.between[query.codes],
            )
        for members, axes, centre, spread in self._slices():
            loadings, offset, extra = query.loadings, query.offset, 0.0
            if query.codes is not None and query.loads is not None:
                ratio = ratios[members][0]
                share = self._pooling(ratio, totals) * seen
                pull = np.einsum("ig,igj->ij", query.loads * share, between)
                loadings, offset = loadings - pull[:, :-1], offset + pull[:, -1]
                extra = (query.loads**2 * np.where(seen, share / totals, ratio)).sum(axis=1)
            along = axes.T @ loadings.T
            mean[members] = centre @ along + offset
            variance[members] = spread @ np.square(along, out=along) + extra
        for at, squares in query.hidden.items():
            variance += np.outer(1 / self._each(form.blocks[at].penalty(self.point)), squares)
        variance *= self.noise_variance[:, None]
        return mean.T, variance.T

    def _transform(self, noise: np.ndarray | None) -> np.ndarray:
        """w at each point: its mean, plus standard normal `noise` scaled to its posterior."""
        if noise is None and len(self.keys) == 1:
            factors = factorise(self.form, self.keys)
            return factors.coordinates(0, self.penalty)[0] @ factors.axes[0].T
        w = np.empty((self.count, self.form.size))
        for factors, members, which in self._batches():
            centre, spread = factors.coordinates(which, self.penalty[members])
            if noise is not None:
                centre += np.sqrt(spread * self.noise_variance[members, None]) * noise[members]
            if len(factors.head) == 1:
                w[members] = centre @ factors.axes[0].T
            elif len(members) <= 2 * len(factors.head):
                w[members] = np.einsum("kij,kj->ki", factors.axes[which], centre)
            else:
                for at, axes in enumerate(factors.axes):
                    w[members[which == at]] = centre[which == at] @ axes.T
        return w

    @cached_property
    def means(self) -> np.ndarray:
        return self._transform(None)

    def covariance(self, weights: np.ndarray) -> np.ndarray:
        """The covariance of the coefficients under the mixture with these weights."""
        form, scaled = self.form, weights * self.noise_variance
        gaps = self.means - weights @ self.means
        cov = gaps.T @ (gaps * weights[:, None])
        for members, axes, _, spread in self._slices():
            cov += (axes * (scaled[members] @ spread)) @ axes.T
        cov = form.displacement(form.displacement(cov).T)
        for at in form.coefficients.hidden:
            size = len(form.blocks[at].columns)
            root = form.displacement(np.zeros((size, form.size)), {at: np.eye(size)})
            cov += root.T @ root * (scaled / form.blocks[at].penalty(self.point)).sum()
        return (cov + cov.T) / 2

    def _effects_given(self, w: np.ndarray, displacement: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and sds of the group effects, given the coefficients."""
        form, totals = self.form, self.form.summary.totals
        share = self._pooling(self._each(variance_ratio(form, self.point))[:, None], totals)
        mean = share * (form.between[:, -1] - w @ form.between[:, :-1].T)
        if form.model.fixed_effects:
            mean += (form.level - (form.slopes + displacement) @ form.centre)[:, None]
        return mean, np.sqrt(share / totals * self.noise_variance[:, None])

    def _prior_sd(self, at: int) -> np.ndarray:
        return np.sqrt(self.noise_variance / self.form.blocks[at].penalty(self.point))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One draw of the coefficients and effects at each point."""
        form = self.form
        w = self._transform(rng.standard_normal((self.count, form.size)))
        hidden = {
            at: self._prior_sd(at)[:, None] * rng.standard_normal((self.count, len(block.columns)))
            for at, block in enumerate(form.blocks)
            if block.basis is not None
        }
        displacement = form.displacement(w, hidden)
        if form.model.group is None:
            return form.origin + displacement
        return np.hstack([form.origin + displacement, rng.normal(*self._effects_given(w, displacement))])

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """The log density at each point of its row of coefficients and effects."""
        form, size = self.form, len(self.form.origin)
        displacement = values[:, :size] - form.origin
        w, total = np.empty((self.count, form.size)), np.zeros(self.count)
        w[:, : len(form.flat)] = displacement[:, form.flat]
        if form.lead and form.is_centred:
            w[:, 0] += displacement[:, 1:] @ form.centre
        for at, block in enumerate(form.blocks):
            root, part = block.root, displacement[:, block.columns]
            white = part / root if root.ndim == 1 else linalg.solve_triangular(root, part.T, lower=True).T
            total -= np.log(root if root.ndim == 1 else root.diagonal()).sum()
            if block.basis is not None:
                sd, unseen = self._prior_sd(at), len(block.basis) - block.basis.shape[1]
                total -= (block.unseen(white) ** 2).sum(axis=1) / sd**2 / 2 + unseen * np.log(sd)
                white = white @ block.basis
            w[:, block.span] = white
        for factors, members, which in self._batches():
            head, outer = factors.head[which], factors.head.shape[1]
            along = [np.einsum("kij,kj->ki", head[:, :, :-1], w[members])]
            along.append(np.einsum("kij,ki->kj", factors.rotation[which], w[members, outer:]))
            centre, spread = factors.coordinates(which, self.penalty[members])
            total[members] += _normal(np.hstack(along), centre, np.sqrt(spread * self.noise_variance[members, None]))
            total[members] += np.log(np.abs(head.diagonal(axis1=1, axis2=2))).sum(axis=1)
        if form.model.group is not None:
            total += _normal(values[:, size:], *self._effects_given(w, displacement))
        return total - values.shape[1] * math.log(2 * math.pi) / 2


def _normal(x: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return -(((x - mean) / sd) ** 2 / 2 + np.log(sd)).sum(axis=1)
