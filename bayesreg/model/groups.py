"""Grouped terms such as (x|g), and the names of their effects, sds and correlations."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from bayesreg.errors import InputError
from bayesreg.model.factors import Term

MAX_THETA = 50
INTERCEPT = "Intercept"

# A value of one column, or for a factor such as a:b a value of each.
type Level = bool | int | float | str | tuple[Level, ...]


def per_level_text(level: "Level") -> str:
    """For a curve's parameter. A workbook's 1.0 is a CSV file's 1."""
    return level_text(int(level) if isinstance(level, float) and level.is_integer() else level)


def level_text(level: Level) -> str:
    """The labels of a combination are joined by colons, so one that has a colon of its own goes in backticks."""
    if not isinstance(level, tuple):
        return str(level)
    return ":".join(f"`{part}`" if ":" in str(part) else str(part) for part in level)


@dataclass(frozen=True)
class GroupTerm:
    """One bracket of a formula: `terms`, and perhaps an intercept, that vary between the levels of the columns `by`."""

    by: tuple[str, ...]
    terms: tuple[Term, ...]
    intercept: bool
    is_correlated: bool


class Covariance(NamedTuple):
    """Some consecutive columns of a grouping factor whose effects are jointly normal.

    `sds` names the sd of each column. `pairs` names the correlations, in the order (0, 1), (0, 2), …, (1, 2), …
    """

    span: slice
    sds: tuple[str, ...]
    pairs: tuple[str, ...]


@dataclass(frozen=True)
class GroupDesign:
    """All that varies between the levels of one grouping factor.

    `columns` names the effects of a level, with any intercept first. They fall into runs of the lengths `runs`, and
    only the effects within a run are correlated.
    """

    by: tuple[str, ...]
    columns: tuple[str, ...]
    runs: tuple[int, ...]

    @property
    def name(self) -> str:
        return ":".join(self.by)

    @property
    def has_intercept(self) -> bool:
        return self.columns[0] == INTERCEPT

    @property
    def is_intercept_only(self) -> bool:
        return self.columns == (INTERCEPT,)

    @property
    def correlation_name(self) -> str:
        return f"{self.name}_cor"

    def correlation_keys(self, covariance: Covariance) -> tuple[str, ...]:
        """The names under which `priors` can set a matrix. With one pair, that pair's name is the matrix's too."""
        return (self.correlation_name, *covariance.pairs) if len(covariance.pairs) == 1 else (self.correlation_name,)

    def _sd_name(self, column: str) -> str:
        stem = "`coef`_sd" if self.name == "coef" else f"{self.name}_sd"
        return stem if column == INTERCEPT else f"{stem}[{column}]"

    @cached_property
    def covariances(self) -> tuple[Covariance, ...]:
        found = []
        for start, stop in itertools.pairwise([0, *itertools.accumulate(self.runs)]):
            columns = self.columns[start:stop]
            pairs = [f"{self.correlation_name}[{one}, {other}]" for one, other in itertools.combinations(columns, 2)]
            found.append(Covariance(slice(start, stop), tuple(map(self._sd_name, columns)), tuple(pairs)))
        return tuple(found)

    @cached_property
    def sd_names(self) -> list[str]:
        """One for each column."""
        return [name for covariance in self.covariances for name in covariance.sds]

    @property
    def theta_names(self) -> list[str]:
        return [name for covariance in self.covariances for name in (*covariance.sds, *covariance.pairs)]

    def effect_names(self, levels: Sequence[Level]) -> list[str]:
        """Every level's first effect, then every level's second, and so on."""
        texts, name = list(map(level_text if len(self.by) > 1 else str, levels)), self.name
        endings = ["]" if column == INTERCEPT else f", {column}]" for column in self.columns]
        return [f"{name}[{text}{ending}" for ending in endings for text in texts]


def require_within_limit(n_members: int) -> None:
    if n_members > MAX_THETA:
        raise InputError(
            f"The model has {n_members:,} sds and correlations, and the limit is {MAX_THETA}. Let fewer slopes vary, "
            "write (x||g) to leave out their correlations, or write (1|g:c) in place of (c|g) for a category c. Each "
            "level of a smooth's `by`, and each column of a formula for sigma, counts as one."
        )


def by_factor(terms: Iterable[GroupTerm]) -> list[list[GroupTerm]]:
    """The terms of each grouping factor, with the one that has the intercept first. a:b and b:a are one factor."""
    found: dict[frozenset[str], list[GroupTerm]] = {}
    for term in terms:
        found.setdefault(frozenset(term.by), []).append(term)
    return [sorted(own, key=lambda term: not term.intercept) for own in found.values()]


def group_designs(
    terms: Iterable[GroupTerm], slopes_of: Callable[[GroupTerm], Sequence[str]]
) -> tuple[GroupDesign, ...]:
    """One design for each grouping factor. `slopes_of` names the columns that a term's predictors make."""
    designs = []
    for own in by_factor(terms):
        columns: list[str] = []
        runs: list[int] = []
        for term in own:
            names = [f"`{name}`" if name == INTERCEPT else name for name in slopes_of(term)]
            if term.intercept:
                names.insert(0, INTERCEPT)
            if not names:
                raise InputError(f"Nothing varies by {':'.join(term.by)!r}: its term has no intercept and no column.")
            if repeated := [name for name in names if name in columns]:
                raise InputError(
                    f"{repeated[0]!r} varies by {':'.join(term.by)!r} in two terms. A term has an intercept unless "
                    "it starts with 0 +, so write (x|g), or (1|g) + (0 + x|g)."
                )
            columns += names
            runs += [len(names)] if term.is_correlated else [1] * len(names)
        designs.append(GroupDesign(own[0].by, tuple(columns), tuple(runs)))
    require_within_limit(sum(size * (size + 1) // 2 for design in designs for size in design.runs))
    if len({design.name for design in designs}) < len(designs):
        raise InputError("Two grouping factors have the same name, since a column's name has a colon. Rename it.")
    return tuple(designs)
