"""The descent methods, as frozen values."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from bayesreg.arguments import count, number, positive, seed_or_none
from bayesreg.errors import InputError, brief


@dataclass(frozen=True)
class Method:
    """With a `step`, a method follows its recurrence exactly. Without one, it first scales the problem."""

    step: float | None = None

    def __post_init__(self) -> None:
        if self.step is not None:
            positive(self.step, "step")
        momentum = getattr(self, "momentum", None)
        if momentum is not None and not 0 <= number(momentum, "momentum") <= 1:
            raise InputError(f"momentum must lie between 0 and 1, but got {momentum:g}.")


@dataclass(frozen=True)
class GradientDescent(Method):
    """x ← x − γ∇L, where γ is `step`."""


@dataclass(frozen=True)
class AdaptiveStep(Method):
    """x ← x − γ∇L. If the loss rose, undo that and multiply γ by `shrink`; if it fell, by `grow`."""

    _: KW_ONLY
    grow: float = 1.2
    shrink: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < number(self.shrink, "shrink") < 1 <= number(self.grow, "grow"):
            raise InputError(f"AdaptiveStep needs 0 < shrink < 1 ≤ grow, but got {self.shrink} and {self.grow}.")


@dataclass(frozen=True)
class Momentum(Method):
    """x ← x − γ∇L + αΔx, where Δx is the previous move (the heavy ball).

    α is `momentum`: by default 0.9 with a `step`, and 0.1 on the scaled problem, which has no long valley.
    """

    momentum: float | None = None


@dataclass(frozen=True)
class SGD(Method):
    """x ← x − γₜ·(N/|B|)·Σ_B ∇Lᵢ + αΔx, over batches B that are reshuffled in each pass.

    Parameters
    ----------
    step : float, optional
    batch_size : int, optional
        By default 32, or N/64 if that is larger. Where it does not divide N, batches are evened out.
    seed : int, optional
    momentum : float
    schedule : callable, optional
        γₜ = step·schedule(t), with t counting steps from 0.
    """

    batch_size: int | None = None
    seed: int | None = None
    momentum: float = 0.0
    schedule: Callable[[int], float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        seed_or_none(self.seed)
        if self.batch_size is not None:
            count(self.batch_size, "batch_size")
        if self.schedule is not None and not callable(self.schedule):
            raise InputError(f"schedule must be a function of the step's number, but got {brief(self.schedule)}.")
