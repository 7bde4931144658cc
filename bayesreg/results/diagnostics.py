"""Whether a set of chains proves anything."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MIN_EFFECTIVE_DRAWS = 400


class Diagnostics(NamedTuple):
    """The worst rank-normalised split R-hat, and the least bulk or tail ESS, with the parameters that have them."""

    r_hat: float
    r_hat_name: str
    ess: float
    ess_name: str
    divergences: int

    @property
    def has_failed(self) -> bool:
        """Whether the chains are wrong, and not merely short."""
        return self.divergences > 0 or not self.r_hat < 1.1

    @property
    def problems(self) -> list[str]:
        found = [f"{self.divergences:,} transitions diverged."] * (self.divergences > 0)
        # With few effective draws, R-hat passes 1.01 by chance alone.
        if not self.r_hat <= 1.01 + 10 / max(self.ess, MIN_EFFECTIVE_DRAWS):
            found.append(f"The chains differ: R-hat is {self.r_hat:.3f} for {self.r_hat_name}.")
        if not self.ess >= MIN_EFFECTIVE_DRAWS:
            found.append(f"{self.ess_name} has {self.ess:,.0f} effective draws, and {MIN_EFFECTIVE_DRAWS} are needed.")
        return found

    def __str__(self) -> str:
        return f"R-hat ≤ {self.r_hat:.3f}, effective draws ≥ {self.ess:,.0f}, {self.divergences} divergences"


def diagnose(values: np.ndarray, names: Sequence[str], divergences: int = 0) -> Diagnostics:
    """Diagnose draws of shape (parameter, chain, draw)."""
    from arviz_stats.base import array_stats

    chains, draws = values.shape[1:]
    if draws < 8:
        return Diagnostics(1.0, names[0], 0.0, names[0], divergences)
    halves = values if chains > 1 else values[:, 0, : draws // 2 * 2].reshape(len(values), 2, -1)
    with np.errstate(all="ignore"):
        r_hat = np.nan_to_num(array_stats.rhat(halves, method="rank"), nan=np.inf, posinf=np.inf)
        bulk, tail = (
            array_stats.ess(values, method="bulk"),
            array_stats.ess(values, method="tail", prob=(0.05, 0.95)),
        )
    ess = np.nan_to_num(np.minimum(bulk, tail))
    return Diagnostics(float(r_hat.max()), names[r_hat.argmax()], float(ess.min()), names[ess.argmin()], divergences)


def effective_draws(series: np.ndarray) -> np.ndarray:
    """For the mean of each of several series of shape (chain, draw). None counts for more than independent draws."""
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"):
        return np.clip(np.nan_to_num(array_stats.ess(series, method="mean"), nan=np.inf), 1, series[0].size)
