"""How categories become columns, and which level each term drops to keep the design of full rank."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesreg.data.columns import level_key
from bayesreg.model.factors import CONTRASTS

# A product of factors by label, each with whether it drops a level.
type Piece = dict[str, bool]


class Coding(NamedTuple):
    """Column suffixes, and each level's row of codes. No matrix means indicators of the last levels."""

    suffixes: list[str]
    matrix: np.ndarray | None = None

    def columns(self, codes: np.ndarray, n_levels: int) -> list[np.ndarray]:
        if self.matrix is None:
            return [codes == level for level in range(n_levels - len(self.suffixes), n_levels)]
        return list(self.matrix.T[:, codes])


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
