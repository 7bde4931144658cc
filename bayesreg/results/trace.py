"""The record of a descent."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(repr=False, eq=False)
class Trace:
    """Where a descent went.

    Attributes
    ----------
    path : ndarray
        The start, and the point after each kept step.
    reason : str
        "converged", or on a `ConvergenceError` "diverged", "out of steps" or "stalled".
    function : callable
        The loss.
    names : list of str, optional
        The parameters, for a model's descent.
    """

    path: np.ndarray
    reason: str
    function: Callable[[Any], float]
    names: list[str] | None = None
    known_losses: dict[int, float] = field(default_factory=dict)

    @property
    def x(self) -> Any:
        """The last point."""
        return self.path[-1]

    @property
    def steps(self) -> int:
        return len(self.path) - 1

    @property
    def converged(self) -> bool:
        return self.reason == "converged"

    @cached_property
    def loss(self) -> np.ndarray:
        """The loss along `path`. SGD's is computed when first asked for, so that a step costs a batch."""
        known = self.known_losses
        with np.errstate(all="ignore"):
            return np.array([known[at] if at in known else np.sum(self.function(x)) for at, x in enumerate(self.path)])

    def __repr__(self) -> str:
        return f"Trace: {self.reason} after {self.steps:,} steps, at {np.array2string(np.asarray(self.x), precision=6)}"
