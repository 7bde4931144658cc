"""Coefficients that share a normal prior, in coordinates where that prior is isotropic."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesreg.direct.theta import Theta, Values
from bayesreg.model.layout import NormalBlock


@dataclass(frozen=True)
class Block:
    """Coefficients whose prior is `root`·(isotropic normal); a vector `root` stands for a diagonal.

    The normal's sd is the member of θ named `scale`, or else 1, and is multiplied by σ if `relative`. The block's
    coordinates lie at `span` in the solver's vector w. One with more columns than the data has rows keeps there only
    its part along the orthonormal `basis`, since no row has a bearing on the rest.
    """

    relative: bool
    scale: str | None
    columns: np.ndarray
    root: np.ndarray
    basis: np.ndarray | None = None
    span: slice = slice(0, 0)

    @classmethod
    def joining(cls, parts: Sequence[NormalBlock]) -> "Block":
        """One block for priors that have the same `relative` and `scale`."""
        if all(part.cov is None for part in parts):
            root = np.concatenate([part.sd for part in parts])
        else:
            root = linalg.block_diag(*(np.diag(p.sd) if p.cov is None else np.linalg.cholesky(p.cov) for p in parts))
        return cls(parts[0].relative, parts[0].scale, np.concatenate([part.columns for part in parts]), root)

    def penalty(self, theta: Theta) -> Values:
        """λ: the noise variance over this block's prior variance."""
        if self.scale:
            return np.exp(-2 * theta.log_ratios[self.scale])
        return 1.0 if self.relative else np.exp(2 * theta.log_sigma)

    def whitened(self, matrix: np.ndarray) -> np.ndarray:
        return matrix * self.root if self.root.ndim == 1 else matrix @ self.root

    def coloured(self, white: np.ndarray) -> np.ndarray:
        return white * self.root if self.root.ndim == 1 else white @ self.root.T

    def seen(self, white: np.ndarray) -> np.ndarray:
        """The coordinates along `basis`."""
        return white if self.basis is None else white @ self.basis

    def unseen(self, white: np.ndarray) -> np.ndarray:
        """The part outside `basis`."""
        return np.zeros(white.shape) if self.basis is None else white - (white @ self.basis) @ self.basis.T
