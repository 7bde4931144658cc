"""Values of θ, as the solvers take them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

# One number, or one for each of many points, in arrays that broadcast together.
type Values = float | np.ndarray


@dataclass(frozen=True)
class Theta:
    """θ at one point or at many.

    `log_sds` holds the log of each scale, as its prior sees it. `log_ratios` holds the log of the sd that each sets,
    in units of σ. Both are kept because points that share a ratio share a factorisation, and rounding would hide that.
    `correlation_roots` holds Cholesky factors, on the last two axes, under the name of each matrix's first pair.
    `noise_shape` holds the slopes of log σ, and rho.
    """

    log_sds: Mapping[str, Values]
    log_ratios: Mapping[str, Values]
    correlation_roots: Mapping[str, np.ndarray]
    noise_shape: Mapping[str, Values]

    @property
    def log_sigma(self) -> Values:
        return self.log_sds["sigma"]

    def take(self, points: np.ndarray | slice) -> "Theta":
        """Some of a list of points."""

        def chosen(values: Mapping[str, Values]) -> dict[str, Values]:
            return {
                name: own[points] if isinstance(own, np.ndarray) and own.ndim else own for name, own in values.items()
            }

        roots = {name: root[points] if root.ndim > 2 else root for name, root in self.correlation_roots.items()}
        return Theta(chosen(self.log_sds), chosen(self.log_ratios), roots, chosen(self.noise_shape))
