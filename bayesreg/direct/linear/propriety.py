"""Whether a posterior is proper, and which moments it has, from ranks and the priors' tails.

Far out along a ray in the logs of the scales, the log posterior falls or rises at a constant slope, which
depends only on the ranks of the column sets whose priors are widening fastest.
"""

import itertools
import math
import re
from functools import cached_property

import numpy as np

from bayesreg.direct.densities import tail_slope
from bayesreg.direct.linear.form import Form
from bayesreg.direct.linear.kernels import cholesky
from bayesreg.errors import InputError, listing
from bayesreg.model.priors import describe

GROUPS = -1
_EPS = np.finfo(float).eps
_SIGMA_CURE = "Give sigma as a number, or a prior such as InvGammaVariance(2, 1)"


def _rank_above_one(matrix: np.ndarray) -> int:
    """How many singular values pass 1. Cholesky can prove that all of them do, far sooner than an SVD."""
    if min(matrix.shape) > 50:
        gram = matrix.T @ matrix if len(matrix) > matrix.shape[1] else matrix @ matrix.T
        if cholesky(gram - (1 + 1e-10 * gram.trace()) * np.eye(len(gram))) is not None:
            return len(gram)
    return int((np.linalg.svd(matrix, compute_uv=False) > 1).sum()) if matrix.size else 0


class Spans:
    """Numerical ranks of the flat columns together with some blocks, by position, or the GROUPS."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.known: dict[tuple[frozenset[int], bool], int] = {}

    @cached_property
    def is_generic(self) -> bool:
        """Whether the summary has already shown [1 X y] to be of full rank."""
        summary = self.form.summary
        return (
            summary.from_cross_products
            and (summary.factor.diagonal() > 1e-13 * abs(summary.shift) * summary.totals[0] ** 0.5).all()
        )

    @cached_property
    def rounding(self) -> np.ndarray:
        """The length of the error that rounding may have left in each column of the form."""
        form = self.form
        shifted, raw = form.summary.norms()
        data = _EPS * (4 * raw + (16 + form.summary.n**0.5 / 4) * shifted)
        columns = np.concatenate([[4 * _EPS * form.summary.totals.sum() ** 0.5] * form.lead, data[:-1]])
        parts = [columns[form.flat]]
        for block in form.blocks:
            white = (
                block.whitened(np.eye(len(block.columns)) * columns[block.columns])
                if block.root.ndim == 2
                else columns[block.columns][None] * block.root
            )
            squares = (white**2).sum(axis=0)
            parts.append(np.sqrt(squares if block.basis is None else squares @ block.basis**2))
        return np.maximum(np.concatenate([*parts, [data[-1] + abs(form.slopes) @ data[:-1]]]), 1e-300)

    def columns(self, sets: frozenset[int]) -> list[int]:
        spans = [self.form.blocks[at].span for at in sorted(sets - {GROUPS})]
        return [*range(len(self.form.flat)), *(i for span in spans for i in range(span.start, span.stop))]

    def _absorbs_groups(self, sets: frozenset[int]) -> bool:
        return GROUPS in sets or self.form.model.fixed_effects

    def scaled(self, sets: frozenset[int], with_response: bool = False) -> np.ndarray:
        """The columns in units of their rounding, so that a singular value below 1 is noise."""
        form, chosen = self.form, self.columns(sets) + [-1] * with_response
        rows = form.within[:, chosen]
        if not self._absorbs_groups(sets):
            rows = np.concatenate([np.sqrt(form.summary.totals)[:, None] * form.between[:, chosen], rows])
        return rows / self.rounding[chosen]

    def rank(self, sets: frozenset[int] = frozenset(), with_response: bool = False) -> int:
        key = (sets, with_response)
        if key not in self.known:
            if self.is_generic and GROUPS not in sets:
                rank = len(self.columns(sets)) + with_response
            else:
                matrix = self.scaled(sets, with_response)
                rank = _rank_above_one(matrix)
            self.known[key] = min(self.form.summary.n, rank + self._absorbs_groups(sets) * len(self.form.between))
        return self.known[key]

    def holds_response(self, sets: frozenset[int]) -> bool:
        rank = self.rank(sets)
        return rank == self.form.summary.n or rank == self.rank(sets, with_response=True)


def _first_cure(aliased: list[str]) -> str:
    """A spline's columns cannot be removed one by one, and those of a full basis add up to a constant."""
    for name in aliased:
        if re.search(r"\bc[rsc]\(", name) and "constraints" not in name:
            return 'That spline holds a constant, so add constraints="center" to its arguments'
        if "include_intercept=True" in name:
            return "That spline holds a constant, so take include_intercept=True out of it"
    return "Remove one"


def require_identified(form: Form) -> Spans:
    """Refuse flat coefficients that the data cannot tell apart."""
    spans = form.cache["spans"] = form.cache.get("spans") or Spans(form)
    taken = form.summary.n - form.free_rows
    cure = "or give the coefficients a proper prior, such as coef=Normal(0, 1), and use fit or find_map"
    if form.free_rows < 0:
        raise InputError(
            f"Too few rows: {form.summary.n} cannot determine {taken} flat coefficients. Add rows, {cure}."
        )
    if len(form.flat) == form.lead and not form.model.fixed_effects:
        return spans
    if (missing := taken - spans.rank()) > 0:
        null = np.linalg.svd(np.vstack([spans.scaled(frozenset()), np.zeros((missing, len(form.flat)))]), False)[2][
            -missing:
        ]
        involved = np.abs(null).max(axis=0) > 1e-6
        if form.lead and form.is_centred:
            weights = null / spans.rounding[: len(form.flat)]
            centre = form.centre[form.flat[1:] - 1]
            share = np.abs(weights[:, 0] - weights[:, 1:] @ centre) * spans.rounding[0]
            involved[0] = share.max() > 1e-6
        names = [form.model.names[column] for column in form.flat[involved]]
        cause = "are aliased: one is a combination of the others" if involved.sum() > 1 else "is zero in every row"
        if form.model.fixed_effects:
            cause = f"cannot be told apart from each other or from the effects of {form.model.group!r}"
        raise InputError(
            f"The column{'s' * int(involved.sum() > 1)} {listing(names)} {cause}. {_first_cure(names)}, {cure}."
        )
    return spans


def _likelihood_slope(spans: Spans, ray: dict[str, int]) -> float:
    form, noise = spans.form, ray.get("sigma", 0)
    growth = {at: ray.get(block.scale or "", 0) + noise * block.relative for at, block in enumerate(form.blocks)}
    if form.model.group_scale:
        growth[GROUPS] = ray.get(form.model.group_scale, 0)
    if noise < 0 and not spans.holds_response(frozenset(at for at, rate in growth.items() if rate >= 0)):
        return -math.inf
    slope, rank = 0.0, form.summary.n - form.free_rows
    for rate in sorted({rate for rate in growth.values() if rate > noise}, reverse=True):
        wider = spans.rank(frozenset(at for at in growth if growth[at] >= rate))
        slope, rank = slope - rate * (wider - rank), wider
    return slope - noise * (form.summary.n - rank)


def _refuse(spans: Spans, ray: dict[str, int]) -> InputError:
    form = spans.form
    name = next(name for name, step in ray.items() if step)
    prior = form.model.scales[name]
    if name != "sigma":
        cause = f"{describe(prior)} puts infinite mass near {'infinity' if ray[name] > 0 else 'zero'}"
        return InputError(
            f"The posterior of {name} is improper: {cause}, where these data cannot rule it out. "
            "Give it a proper prior, such as HalfNormal(1)."
        )
    if ray[name] > 0 or not form.free_rows:
        return InputError(
            f"Too few rows: {form.summary.n}, less the flat coefficients, leave {form.free_rows} to learn sigma "
            f"from, so under {describe(prior)} its posterior is improper. {_SIGMA_CURE}; or add rows."
        )
    return InputError(
        f"The model can make a perfect fit to these {form.summary.n} rows, so sigma collapses to zero, and "
        f"under {describe(prior)} the posterior is improper. {_SIGMA_CURE}."
    )


def heavy_rays(form: Form) -> list[tuple[dict[str, int], float]]:
    """Refuse an improper posterior. Return each ray outwards on which it decays slowly, with that rate."""
    spans = require_identified(form)
    priors = form.model.unknown_scales
    if form.model.scales["sigma"] == "evidence":
        # Where the residuals can vanish with rows to spare, the evidence grows without limit.
        for ray in (
            {"sigma": -1},
            {"sigma": -1} | {b.scale: 1 for b in form.blocks if b.relative and b.scale},
        ):
            if not form.free_rows or (not spans.is_generic and _likelihood_slope(spans, ray) > 0):
                raise _refuse(spans, ray)
    if not priors:
        return []
    found = []
    for steps in sorted(itertools.product((0, 1, -1), repeat=len(priors)), key=np.count_nonzero)[1:]:
        ray = dict(zip(priors, steps))
        slope = sum(tail_slope(priors[name], step) for name, step in ray.items())
        if slope > -math.inf:
            slope += _likelihood_slope(spans, ray)
            if slope >= 0:
                raise _refuse(spans, ray)
            if slope > -5 and max(steps) > 0:
                found.append((ray, -slope))
    return found


def require_mode(form: Form, noise_may_vanish: bool = True) -> None:
    """Refuse a joint density that grows without limit as a scale shrinks, unless σ = 0 is itself the answer."""
    spans = require_identified(form)
    for name, prior in form.model.unknown_scales.items():
        if tail_slope(prior, -1) == -math.inf:
            continue
        if name != "sigma":
            raise InputError(
                f"The joint mode is degenerate: under {describe(prior)} the density grows without limit as {name} and "
                f'the effects that it governs shrink to zero together. Set that sd to "evidence", or use br.fit.'
            )
        sets = {at for at, block in enumerate(form.blocks) if not block.relative}
        sets |= {GROUPS} if form.model.group_scale else set()
        if (sets or not noise_may_vanish or prior.proper) and spans.holds_response(frozenset(sets)):
            raise InputError(
                "The joint mode is degenerate: the model can make a perfect fit, so the density grows without "
                f'limit as sigma shrinks. {_SIGMA_CURE}, or sigma="evidence".'
            )
