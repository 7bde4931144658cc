"""What a family's distribution depends on."""

from typing import Any, NamedTuple


class Given(NamedTuple):
    """Tensors for PyMC, or arrays for SciPy. What a model does not have is None.

    For a binomial, `mean` is the probability. `scale` is σ after any weights, and `parameter` is the family's own.
    `limits` are those of censoring, which only the observed variable takes.
    """

    mean: Any
    scale: Any = None
    parameter: Any = None
    trials: Any = None
    limits: tuple[Any, Any] | None = None
