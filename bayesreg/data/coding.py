"""How categories become columns, and which level each term drops to keep the design of full rank."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.data.columns import level_key
from bayesreg.errors import InputError
from bayesreg.model.factors import CONTRASTS, Factor

# A product of factors by label, each with whether it drops a level.
type Piece = dict[str, bool]
# A factor's values in some rows: numbers, a category's codes, or several columns of numbers.
type Evaluated = np.ndarray | dict[Any, np.ndarray]


class Coding(NamedTuple):
    """Column suffixes, and each level's row of codes. No matrix means indicators of the last levels."""

    suffixes: list[str]
    matrix: np.ndarray | None = None

    def columns(self, codes: np.ndarray, n_levels: int) -> list[np.ndarray]:
        if self.matrix is None:
            return [codes == level for level in range(n_levels - len(self.suffixes), n_levels)]
        return list(self.matrix.T[:, codes])


class Product(NamedTuple):
    """A run of a design's columns: its term, and the coded factors that multiply to make it."""

    term: str
    parts: list[tuple[Factor, Coding]]

    @property
    def width(self) -> int:
        return math.prod(len(code.suffixes) for _, code in self.parts)


def column_names(products: Iterable[Product]) -> tuple[str, ...]:
    names = tuple(
        ":".join(reversed(combination))
        for _, parts in products
        for combination in itertools.product(*([f.label + s for s in c.suffixes] for f, c in parts[::-1]))
    )
    if len(set(names)) < len(names):
        repeated = pd.Index(names)
        raise InputError(f"Two columns of the design are named {repeated[repeated.duplicated()][0]!r}.")
    return names


def fill_columns(
    matrix: np.ndarray, products: Iterable[Product], evaluated: Mapping[str, Evaluated], levels: Mapping[str, list[Any]]
) -> None:
    """Write the products into the matrix. `evaluated` and the categories' `levels` go by the factors' labels."""
    slots = iter(matrix.T)
    for _, parts in products:
        blocks = []
        for factor, code in parts[::-1]:
            values = evaluated[factor.label]
            if isinstance(values, dict):
                blocks.append(list(values.values())[-len(code.suffixes) :])
            elif factor.label in levels:
                blocks.append(code.columns(values, len(levels[factor.label])))
            else:
                blocks.append([values])
        for combination in itertools.product(*blocks):
            slot = next(slots)
            slot[:] = combination[-1]
            for values in combination[-2::-1]:
                slot *= values


def coding(levels: Sequence[Any], contrasts: Any, reduced: bool) -> Coding:
    """The coding of a factor, under formulaic's contrasts and with its names."""
    if contrasts is None or (reduced and len(levels) == 1):
        return Coding([f"[T.{level}]" for level in levels[1:]] if reduced else [f"[{level}]" for level in levels])
    from formulaic.transforms import TRANSFORMS

    if not isinstance(contrasts, tuple) or contrasts[0] not in CONTRASTS:
        raise ValueError(f"its contrasts must be one of {', '.join(CONTRASTS)}")
    kind, args, keywords = contrasts
    make = getattr(TRANSFORMS["contr"], kind[6:]) if kind.startswith("contr.") else TRANSFORMS[kind]
    same = {level_key(level): level for level in levels}
    scheme = make(*(same.get(level_key(arg), arg) for arg in args), **keywords)
    template = scheme.get_factor_format(levels, reduced_rank=reduced)
    names = scheme.get_coding_column_names(levels, reduced_rank=reduced)
    matrix = np.asarray(scheme.get_coding_matrix(levels, reduced_rank=reduced), dtype=float)
    return Coding([template.format(name="", field=name) for name in names], matrix)


def _absorb(pieces: list[Piece], piece: Piece) -> list[Piece]:
    """Add a piece, joining a and a:g(reduced) into a:g(full) wherever that is possible."""
    for other in pieces:
        extra = piece.items() - other.items()
        if len(piece) == len(other) + 1 and len(extra) == 1 and (factor := extra.pop())[1]:
            return _joined([*(kept for kept in pieces if kept is not other), piece | {factor[0]: False}])
    return [*pieces, piece]


def _joined(pieces: Iterable[Piece]) -> list[Piece]:
    result: list[Piece] = []
    for piece in sorted(pieces, key=len):
        result = _absorb(result, piece)
    return result


def full_rank_pieces(terms: Iterable[Sequence[str]], spanning: set[str], intercept: bool) -> list[list[Piece]]:
    """For each term, the products that add what earlier terms do not span: patsy's rule, as in formulaic.

    The factors in `spanning` have columns that sum to one.
    """
    spanned: set[frozenset[str]] = {frozenset()} if intercept else set()
    result = []
    for term in terms:
        choices = [(label, None) if label in spanning else (label,) for label in term]
        subsets = [[label for label in choice if label] for choice in itertools.product(*choices)]
        fresh = [subset for subset in subsets if frozenset(subset) not in spanned]
        spanned.update(map(frozenset, fresh))
        result.append(_joined({label: label in spanning for label in subset} for subset in fresh))
    return result
