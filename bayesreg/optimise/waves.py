"""The periodic parts of a curve: the frequencies that its data suggest, and those that they cannot resolve."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bayesreg.model import expression
from bayesreg.model.expression import Node

PERIODIC = ("sin", "cos", "tan", "sinc")
_MOST_BINS = 1 << 20
_PEAKS = 12


class Wave(NamedTuple):
    """The `angle` inside a periodic function, and the input along which it runs."""

    angle: Node
    along: str


def waves_in(tree: Node, inputs: Mapping[str, np.ndarray]) -> Iterator[Wave]:
    for angle in dict.fromkeys(node.args[0] for node in expression.walk(tree) if node.op in PERIODIC):
        if along := [name for name in expression.names_in(angle) if name in inputs]:
            yield Wave(angle, along[0])


def nyquist(x: np.ndarray) -> float:
    """In radians for each unit of x."""
    gaps = np.diff(np.unique(x))
    return float(np.pi / np.median(gaps)) if len(gaps) else np.inf


class Spectrum:
    """The periodogram of y along x, with both put in bins so that uneven rows cost no more than even ones."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.lowest, self.highest = 1 / np.ptp(x), nyquist(x)
        width = max(np.pi / self.highest / 4, np.ptp(x) / _MOST_BINS)
        share = (x - x.min()) / np.ptp(x)
        binned = np.bincount(np.rint((x - x.min()) / width).astype(int), y - np.polyval(np.polyfit(share, y, 1), share))
        size = 1 << (4 * len(binned)).bit_length()
        frequencies = 2 * np.pi * np.fft.rfftfreq(size, width)
        power = np.abs(np.fft.rfft(binned, size)) * (frequencies <= self.highest)
        peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
        self.peaks = np.append(frequencies[peaks[np.argsort(-power[peaks])[:_PEAKS]]], self.lowest)

    def draws(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Half are at the peaks, and the rest anywhere up to Nyquist's frequency."""
        at_peaks = self.peaks[(len(self.peaks) * rng.random(n) ** 2).astype(int)]
        even, by_ratio = rng.uniform(0, self.highest, n), self.lowest * (self.highest / self.lowest) ** rng.random(n)
        return np.choose(rng.integers(4, size=n), [at_peaks, at_peaks, even, by_ratio])
