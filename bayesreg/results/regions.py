"""The part of a curve's posterior that belongs to one mode, apart from its mirror images and from other modes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.model.layout import Layout

# A wall is a logistic step, which is this many logits from its middle at the mode.
STEEPNESS = 20.0


class Region(NamedTuple):
    """A mode and its walls. A point's share in the region is 1/(1 + Σ exp(−normal·θ − offset)).

    The shares on the two sides of a wall add up to 1, so no mass is lost or counted twice. A sampler meets no cliff.
    `mode` holds every parameter, with those of the noise.
    """

    mode: np.ndarray
    normals: np.ndarray
    offsets: np.ndarray

    def log_share(self, theta: np.ndarray) -> np.ndarray:
        """At each row of the curve's parameters."""
        if not len(self.offsets):
            return np.zeros(len(theta))
        return special.log_expit(-special.logsumexp(-theta @ self.normals.T - self.offsets, axis=1))


def shares_note(model: Layout, regions: Sequence[Region], shares: np.ndarray) -> list[str]:
    """Where several modes hold real mass: each one's share, with the parameter in which they differ most."""
    order = np.argsort(-shares)[: np.count_nonzero(shares > 1e-3)]
    if len(order) < 2:
        return []
    first, second = (regions[at] for at in order[:2])
    at = int(np.abs(first.normals * (first.mode - second.mode)[: first.normals.shape[1]]).max(axis=0).argmax())
    each = [
        f"{100 * shares[own]:.3g}% for the one at {model.names[at]} = {regions[own].mode[at]:.4g}" for own in order[:5]
    ]
    return [
        f"The posterior has {len(order)} modes that give different curves, and they are mixed by their mass: "
        f"{'; '.join(each)}{'; …' if len(order) > 5 else ''}. A mean or an interval may span the gaps between them."
    ]
