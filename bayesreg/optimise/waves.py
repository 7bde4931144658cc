"""The periodic parts of a curve: the frequencies that its data suggest, and those that they cannot resolve."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bayesreg.model import expression
from bayesreg.model.expression import Node

PERIODIC = ("sin", "cos", "tan", "sinc")
_MOST_BINS = 1 << 20
_PEAKS = 12
_ENOUGH_UNEVEN, _PAST_NYQUIST = 30, 6


class Wave(NamedTuple):
    """The `angle` inside a periodic function, and the input along which it runs."""

    angle: Node
    along: str


def waves_in(tree: Node, inputs: Mapping[str, np.ndarray]) -> Iterator[Wave]:
    for angle in dict.fromkeys(node.args[0] for node in expression.walk(tree) if node.op in PERIODIC):
        if along := [name for name in expression.names_in(angle) if name in inputs]:
            yield Wave(angle, along[0])


class Spectrum:
    """The periodogram of y along x, with both put in bins so that uneven rows cost no more than even ones.

    `highest` is the quickest frequency that the rows resolve, in radians for each unit of x. For even rows that is
    Nyquist's. Uneven ones have no aliases, and if there are enough of them it is several times as high.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        distinct, share = np.unique(x), (x - x.min()) / np.ptp(x)
        self.lowest, nyquist = 1 / np.ptp(x), np.pi / float(np.median(np.diff(distinct)))
        gaps = np.diff(distinct) * nyquist / np.pi
        is_uneven = len(distinct) >= _ENOUGH_UNEVEN and abs(np.exp(2j * np.pi * gaps.cumsum()).mean()) < 0.7
        self.highest = nyquist * (_PAST_NYQUIST if is_uneven else 1)
        width = max(np.pi / self.highest / 4, np.ptp(x) / _MOST_BINS)
        bins = np.rint((x - x.min()) / width).astype(int)
        size = 1 << (4 * int(bins.max())).bit_length()
        frequencies = 2 * np.pi * np.fft.rfftfreq(size, width)
        if is_uneven:
            # Rows on some lattice, such as whole days, echo every frequency at that lattice's own.
            window = np.abs(np.fft.rfft(np.bincount(bins), size)) / len(x)
            echoes = frequencies[(window > 0.7) & (frequencies > nyquist)]
            self.highest = min(self.highest, echoes.min(initial=np.inf) / 2)
        binned = np.bincount(bins, y - np.polyval(np.polyfit(share, y, 1), share))
        power = np.abs(np.fft.rfft(binned, size)) * (frequencies <= self.highest)
        peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
        self.peaks = np.append(frequencies[peaks[np.argsort(-power[peaks])[:_PEAKS]]], self.lowest)

    def draws(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Half are at the peaks, and the rest anywhere up to the highest frequency."""
        at_peaks = self.peaks[(len(self.peaks) * rng.random(n) ** 2).astype(int)]
        even, by_ratio = rng.uniform(0, self.highest, n), self.lowest * (self.highest / self.lowest) ** rng.random(n)
        return np.choose(rng.integers(4, size=n), [at_peaks, at_peaks, even, by_ratio])
