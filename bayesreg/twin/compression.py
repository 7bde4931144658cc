"""The twin's own compression of the rows: group means, and a square root of the scatter about them."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from bayesreg.data.rows import Rows
from bayesreg.model.layout import LinearLayout

_PIECE = 4096


class Compressed(NamedTuple):
    """Of [X y] − centre. Without groups, all the rows are one group."""

    n: int
    log_weight_sum: float
    centre: np.ndarray
    scatter_root: np.ndarray
    group_weights: np.ndarray
    group_means: np.ndarray


def suits_compression(model: LinearLayout) -> bool:
    """Group means stand in for the rows where there is at most one factor, with only an intercept, and plain noise."""
    if model.has_noise_shape:
        return False
    return len(model.groupings) < 2 and all(grouping.design.is_intercept_only for grouping in model.groupings)


def _qr_root(pieces: list[np.ndarray]) -> np.ndarray:
    return np.linalg.qr(np.vstack(pieces), mode="r")


def compress(model: LinearLayout, rows: Rows) -> Compressed:
    n, width = len(rows), rows.X.shape[1] + 1
    stride, y = n // _PIECE + 1, rows.y if rows.offset is None else rows.y - rows.offset
    centre = np.append(rows.X[::stride].mean(axis=0), y[::stride].mean())
    weights = np.ones(n) if rows.weights is None else rows.weights
    log_weight_sum = 0.0 if rows.weights is None else float(np.log(rows.weights).sum())
    codes = np.zeros(n, int)
    for grouping in model.groupings:
        codes = rows.groups[grouping.name].labels.codes_among(grouping.levels)
    size = max(_PIECE, 4 * width, model.n_effects)
    parts = [slice(start, start + size) for start in range(0, n, size)]

    def centred(part: slice) -> np.ndarray:
        piece = np.empty((len(y[part]), width), order="F" if rows.X.flags.f_contiguous else "C")
        np.subtract(rows.X[part], centre[:-1], out=piece[:, :-1])
        np.subtract(y[part], centre[-1], out=piece[:, -1])
        return piece

    totals = np.bincount(codes, weights)
    if not rows.groups:
        means = sum(weights[part] @ centred(part) for part in parts)[None] / totals  # type: ignore[index]
    else:
        members = sparse.csc_array((weights, (codes, np.arange(n))))
        means = sum(members[:, part] @ centred(part) for part in parts) / totals[:, None]

    def scatter(part: slice) -> np.ndarray:
        piece = centred(part)
        piece -= means[codes[part]] if rows.groups else means
        return piece if rows.weights is None else piece * np.sqrt(weights[part, None])

    if len(parts) > 4:
        # Columns whitened by a sample of the rows are nearly orthonormal, so their Gram matrix is accurate.
        rough = _qr_root([scatter(slice(0, n, n // size))])
        if np.abs(rough.diagonal()).min() > 0 and np.linalg.cond(rough / np.linalg.norm(rough, axis=0)) < 1e4:
            inverse = linalg.inv(rough)
            gram = sum(white.T @ white for white in (scatter(part) @ inverse for part in parts))
            if np.linalg.cond(gram) < 100:
                return Compressed(n, log_weight_sum, centre, linalg.cholesky(gram) @ rough, totals, means)
    return Compressed(n, log_weight_sum, centre, _qr_root([_qr_root([scatter(part)]) for part in parts]), totals, means)
