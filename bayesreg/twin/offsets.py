"""Normal variables as standard normal offsets from their mean, written out entry by entry."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any


def from_offsets(
    xp: ModuleType, precision: Mapping[tuple[int, int], Any], pulls: Sequence[Any], offsets: Sequence[Any]
) -> tuple[list[Any], Any]:
    """P⁻¹·pulls + L⁻ᵀ·offsets, where P = LLᵀ, and the log of the Jacobian.

    `precision` has the entries (i, j) of P for j ≤ i. Each entry may be an array, for many such problems at once.
    `xp` is PyTensor or NumPy.
    """
    size, lower, solved, values = len(pulls), {}, [], {}  # type: ignore[var-annotated]
    for i in range(size):
        for j in range(i + 1):
            rest = precision[i, j] - sum(lower[i, k] * lower[j, k] for k in range(j))
            lower[i, j] = xp.sqrt(rest) if i == j else rest / lower[j, j]
        solved.append((pulls[i] - sum(lower[i, k] * solved[k] for k in range(i))) / lower[i, i])
    for i in reversed(range(size)):
        values[i] = (solved[i] + offsets[i] - sum(lower[k, i] * values[k] for k in range(i + 1, size))) / lower[i, i]
    return [values[i] for i in range(size)], -sum(xp.log(lower[i, i]) for i in range(size))
