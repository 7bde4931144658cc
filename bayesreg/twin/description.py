"""What the readable model is built from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesreg.data.dataset import Basis, Model
from bayesreg.data.rows import Rows
from bayesreg.model.groups import Covariance, GroupDesign, Level
from bayesreg.model.linear import Linear
from bayesreg.model.noise import LOG_SIGMA, slope_name
from bayesreg.model.priors import Prior
from bayesreg.results.variables import Variable


def covariance_matrix(covariance: Covariance, values: Mapping[str, float | np.ndarray]) -> np.ndarray:
    """From its sds and correlations by name, on the last two axes."""
    sds = np.stack(np.broadcast_arrays(*(values[name] for name in covariance.sds + covariance.pairs)), axis=-1)
    sds = sds[..., : len(covariance.sds)]
    matrix = sds[..., :, None] * sds[..., None, :]
    for name, i, j in zip(covariance.pairs, *np.triu_indices(len(covariance.sds), 1)):
        matrix[..., i, j] = matrix[..., j, i] = matrix[..., i, j] * values[name]
    return matrix


def intercept_at(centres: np.ndarray) -> np.ndarray:
    """The matrix that turns a line's intercept and slopes into its value at these `centres`, and the same slopes."""
    matrix = np.eye(len(centres))
    matrix[0, 1:] = centres[1:]
    return matrix


class Description(NamedTuple):
    """`variables` and `levels` supply only names, and `chosen` holds the value of each "evidence" member of θ.

    A curve's `weak_priors` go by printed name.
    """

    model: Model
    basis: Basis
    rows: Rows
    variables: list[Variable]
    levels: Mapping[str, Sequence[Level]]
    chosen: Mapping[str, float]
    weak_priors: Mapping[str, Prior] = {}

    def centres(self, design: GroupDesign, covariance: Covariance) -> np.ndarray:
        """Where the columns of a covariance are measured from, for its priors."""
        centres = np.zeros(len(covariance.sds))
        if isinstance(self.model, Linear) and self.model.is_centred(design, covariance):
            centres[1:] = self.rows.groups[design.name].Z[:, covariance.span][:, 1:].mean(axis=0)
        return centres

    def _moved(self, values: Mapping[str, float | np.ndarray], sign: int) -> dict[str, float | np.ndarray]:
        moved = dict(values)
        columns, (old, new) = self.rows.noise_columns, (LOG_SIGMA, "sigma")[::sign]
        if columns is not None and old in values:
            means = zip(self.basis.noise_columns, columns.mean(axis=0)) if self.model.centres_noise else ()
            rise = sum(values[slope_name(label)] * mean for label, mean in means)
            moved[new] = np.exp(moved.pop(old) + rise) if sign > 0 else np.log(moved.pop(old)) - rise
        for design in self.basis.groups:
            covariance = design.covariances[0]
            if (centres := self.centres(design, covariance)).any() and covariance.sds[0] in values:
                change = intercept_at(sign * centres)
                matrix = change @ covariance_matrix(covariance, values) @ change.T
                sds = np.sqrt(matrix.diagonal(axis1=-2, axis2=-1))
                moved |= dict(zip(covariance.sds, np.moveaxis(sds, -1, 0)))
                for name, i, j in zip(covariance.pairs, *np.triu_indices(len(centres), 1)):
                    moved[name] = matrix[..., i, j] / sds[..., i] / sds[..., j]
        return moved

    def at_centres(self, printed: Mapping[str, float | np.ndarray]) -> dict[str, float | np.ndarray]:
        """Members of θ as their priors see them."""
        return self._moved(printed, 1)

    @property
    def printed_chosen(self) -> dict[str, float]:
        return {name: float(value) for name, value in self._moved(self.chosen, -1).items()}
