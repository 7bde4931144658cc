"""Numerical ranks of the flat columns together with some of the columns that have normal priors."""

import re
from functools import cached_property

import numpy as np

from bayesreg.direct.solvers.kernels import cholesky
from bayesreg.direct.solvers.solver import Solver
from bayesreg.errors import InputError, listing

# A block of coefficients, by its position in the form; or one column of a grouping factor's effects.
type Source = int | tuple[str, int]

_EPS = np.finfo(float).eps
# Between several factors, cross-products resolve no smaller share of a squared length than this.
_LEAST_SHARE = 1e-12


def _rank_above_one(matrix: np.ndarray) -> int:
    """How many singular values pass 1. Cholesky can prove that all of them do, far sooner than an SVD."""
    if min(matrix.shape) > 50:
        gram = matrix.T @ matrix if len(matrix) > matrix.shape[1] else matrix @ matrix.T
        if cholesky(gram - (1 + 1e-10 * gram.trace()) * np.eye(len(gram))) is not None:
            return len(gram)
    return int((np.linalg.svd(matrix, compute_uv=False) > 1).sum()) if matrix.size else 0


class Ranks:
    def __init__(self, solver: Solver) -> None:
        self.solver, self.form = solver, solver.form
        self.known: dict[tuple[frozenset[Source], bool], int] = {}

    @cached_property
    def is_generic(self) -> bool:
        """Whether the summary has already shown [1 X y] to be of full rank."""
        summary = self.form.summary
        if not summary.from_cross_products:
            return False
        return bool((summary.factor.diagonal() > 1e-13 * abs(summary.shift) * summary.total**0.5).all())

    @cached_property
    def rounding(self) -> np.ndarray:
        """The length of the error that rounding may have left in each column of the form."""
        form = self.form
        shifted, raw = form.summary.norms()
        data = _EPS * (4 * raw + (16 + form.summary.n**0.5 / 4) * shifted)
        columns = np.concatenate([[4 * _EPS * form.summary.total**0.5] * form.first_slope, data[:-1]])
        parts = [columns[form.flat]]
        for block in form.blocks:
            own = columns[block.columns]
            squares = (own * block.root) ** 2 if block.root.ndim == 1 else own**2 @ block.root**2
            parts.append(np.sqrt(squares if block.basis is None else squares @ block.basis**2))
        return np.maximum(np.concatenate([*parts, [data[-1] + abs(form.baseline.slopes) @ data[:-1]]]), 1e-300)

    def _effect_columns(self, sources: frozenset[Source]) -> dict[str, tuple[int, ...]]:
        if self.form.model.fixed_effects:
            return self.solver.every_column
        found = {
            name: tuple(at for at in own if (name, at) in sources) for name, own in self.solver.every_column.items()
        }
        return {name: own for name, own in found.items() if own}

    def _rank(self, sources: frozenset[Source], with_response: bool) -> int:
        spans = [block.span for at, block in enumerate(self.form.blocks) if at in sources]
        chosen = [*range(len(self.form.flat)), *(i for span in spans for i in range(span.start, span.stop))]
        chosen += [-1] if with_response else []
        columns = self._effect_columns(sources)
        if not columns and self.is_generic:
            return len(chosen)
        left = self.solver.left_by(columns)
        if left.share is None:
            return left.rank + _rank_above_one(left.rows[:, chosen] / self.rounding[chosen])
        basis, singular, _ = np.linalg.svd(left.rows[:, chosen] / self.rounding[chosen], full_matrices=False)
        basis = basis[:, singular > 1]
        return left.rank + int((np.linalg.eigvalsh(basis.T @ left.share @ basis) > _LEAST_SHARE).sum())

    def rank(self, sources: frozenset[Source] = frozenset(), with_response: bool = False) -> int:
        if (sources, with_response) not in self.known:
            self.known[sources, with_response] = min(self.form.summary.n, self._rank(sources, with_response))
        return self.known[sources, with_response]

    def holds_response(self, sources: frozenset[Source]) -> bool:
        rank = self.rank(sources)
        return rank == self.form.summary.n or rank == self.rank(sources, with_response=True)

    def aliased(self, missing: int) -> list[str]:
        """The flat coefficients that are involved in so many missing directions."""
        form, n_flat = self.form, len(self.form.flat)
        rows = (self.solver.rows_left if form.model.fixed_effects else form.pooled)[:, :n_flat] / self.rounding[:n_flat]
        null = np.linalg.svd(np.vstack([rows, np.zeros((missing, n_flat))]), full_matrices=False)[2][-missing:]
        involved = np.abs(null).max(axis=0) > 1e-6
        if form.model.intercept and form.model.has_flat_level:
            weights = null / self.rounding[:n_flat]
            share = np.abs(weights[:, 0] - weights[:, 1:] @ form.baseline.centre[form.flat[1:] - 1]) * self.rounding[0]
            involved[0] = share.max() > 1e-6
        return [form.model.names[column] for column in form.flat[involved]]


def _first_cure(aliased: list[str]) -> str:
    """A spline's columns cannot be removed one by one, and those of a full basis add up to a constant."""
    for name in aliased:
        if re.search(r"\bc[rsc]\(", name) and "constraints" not in name:
            return 'That spline holds a constant, so add constraints="center" to its arguments'
        if "include_intercept=True" in name:
            return "That spline holds a constant, so take include_intercept=True out of it"
    return "Remove one"


def identified_ranks(solver: Solver) -> Ranks:
    """Refuse flat coefficients that the data cannot tell apart."""
    form, ranks = solver.form, Ranks(solver)
    taken = form.summary.n - form.free_rows
    cure = "or give the coefficients a proper prior, such as coef=Normal(0, 1), and use fit or find_map"
    factors = listing(form.model.levels)
    if form.model.held_at_zero and solver.rank_of_effects < taken - len(form.flat):
        raise InputError(
            f"As fixed effects, those of {factors} cannot be told apart, since some are nested in others. Keep only "
            'the finest, or for lme4\'s estimates use br.fit with priors="evidence".'
        )
    if form.free_rows < 0:
        raise InputError(
            f"Too few rows: {form.summary.n} cannot determine {taken} flat coefficients. Add rows, {cure}."
        )
    if len(form.flat) == form.first_slope and not form.model.fixed_effects:
        return ranks
    if (missing := taken - ranks.rank()) > 0:
        names = ranks.aliased(missing)
        cause = "are aliased: one is a combination of the others" if len(names) > 1 else "is zero in every row"
        if form.model.fixed_effects:
            cause = f"cannot be told apart from each other or from the effects of {factors}"
        subject = "columns" if len(names) > 1 else "column"
        raise InputError(f"The {subject} {listing(names)} {cause}. {_first_cure(names)}, {cure}.")
    return ranks
