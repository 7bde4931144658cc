"""Finds the scales at which to whiten a linear model, and gives the result to sample or to optimise."""

import numpy as np

from bayesreg.model.layout import LinearLayout
from bayesreg.model.priors import ScalePrior
from bayesreg.results.route import Mode
from bayesreg.twin.compiled import Gradient
from bayesreg.twin.compression import Compressed
from bayesreg.twin.target import Target, climb, maximise
from bayesreg.twin.whitened import Whitened


def _first_guess(model: LinearLayout, compressed: Compressed) -> np.ndarray:
    """Scales of the right order, from the spread of the data."""
    root, n = compressed.scatter_root, compressed.n
    spread = np.sqrt(((root**2).sum(axis=0) + compressed.group_weights @ compressed.group_means**2) / n)
    spread[spread == 0] = 1
    has_residual = n > len(spread) + len(compressed.group_weights) and root[-1, -1]
    sigma = abs(root[-1, -1]) / np.sqrt(n) if has_residual else spread[-1] / 2
    mean_weight = np.sqrt(compressed.group_weights.sum() / n)
    guesses: dict[str | None, float] = {"sigma": sigma}
    guesses |= {grouping.design.sd_names[0]: spread[-1] / mean_weight / 2 for grouping in model.pooled}
    for block in model.blocks:
        size = np.linalg.norm(np.concatenate([[mean_weight] * model.intercept, spread[:-1]])[block.columns])
        guesses.setdefault(block.scale, spread[-1] / size / (sigma if block.relative else 1))
    return np.array([guesses[name] if isinstance(s, ScalePrior) else s for name, s in model.scales.items()])


def _at_centre(density: Gradient, size: int) -> Gradient:
    """The density of the scales alone, with z at zero."""

    def of_scales(logs: np.ndarray) -> tuple[float, np.ndarray]:
        logp, gradient = density(np.concatenate([np.zeros(size), logs]))
        return logp, gradient[size:]

    return of_scales


def linear_target(model: LinearLayout, compressed: Compressed, for_sampling: bool) -> Target:
    """The posterior to sample; or, with no Jacobians, the density whose peak is the MAP."""
    scales = _first_guess(model, compressed)
    unknown = np.array([isinstance(scale, ScalePrior) for scale in model.scales.values()])
    size, logs, units = model.theta_start, np.log(scales[unknown]), np.eye(unknown.sum())
    for _ in range(8):
        whitened = Whitened(model, compressed, scales)
        if not unknown.any():
            break
        density = _at_centre(whitened.compiled(for_sampling).bind(whitened.inputs, logs, np.eye(len(logs))), size)
        moved = climb(density, np.zeros(len(logs)), gtol=1e-3)
        bends = [
            density(moved - 1e-3 * unit)[1] @ unit - density(moved + 1e-3 * unit)[1] @ unit
            for unit in np.eye(len(logs))
        ]
        logs, units = logs + moved, np.diag(np.maximum(np.nan_to_num(bends) / 2e-3, 1) ** -0.5)
        scales = whitened.all_scales(logs)
        if np.abs(moved).max() < 0.2:
            break
    return Target(
        whitened.compiled(for_sampling).bind(whitened.inputs, logs, units),
        size + len(logs),
        lambda t: whitened.parameters(t[:, :size], logs + t[:, size:] @ units),
        whitened.log_constant + np.log(units.diagonal()).sum(),
        is_simple=not whitened.stretches,
        plain=lambda: whitened.compiled(for_sampling=False).bind(whitened.inputs, logs, units),
    )


def linear_mode(model: LinearLayout, compressed: Compressed) -> Mode:
    values = maximise(linear_target(model, compressed, for_sampling=False))
    lead, size = int(model.intercept), len(model.names)
    signed = np.append(-values[lead:size], 1)
    gaps = compressed.group_means @ signed + (compressed.centre @ signed - values[:lead].sum())
    gaps -= values[size : model.theta_start] if model.groupings else 0
    rss = np.sum((compressed.scatter_root @ signed) ** 2) + compressed.group_weights @ gaps**2
    return Mode(model, values, float(rss))
