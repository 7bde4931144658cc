"""A linear model for NUTS: the compressed likelihood, in coordinates that are near standard normal.

Each coordinate z is moved and stretched by its approximate mean and sd given the scales, which takes the
funnel out of a learned sd. That is only a change of variables, so an error in it costs speed and not truth.
"""

from enum import Enum
from functools import lru_cache
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from bayesreg.model.layout import LinearLayout
from bayesreg.model.priors import ScalePrior
from bayesreg.twin.compiled import Compiled
from bayesreg.twin.compression import Compressed
from bayesreg.twin.priors import random_variable


class Effects(Enum):
    NONE, POOLED, FIXED = range(3)


class Sets(NamedTuple):
    """The data, and then each normal prior, as a set of `rows` in w with `targets`.

    The sd of a set is the product of the scales raised to its `powers`, which `row_powers` repeats for each row. The
    density has each scale raised to minus its entry in `counts`. For the stretch, `precisions` is the diagonal of
    each set's rowsᵀ·rows, and `pulls` is its rowsᵀ·targets.
    """

    rows: np.ndarray
    targets: np.ndarray
    row_powers: np.ndarray
    powers: np.ndarray
    counts: np.ndarray
    precisions: np.ndarray
    pulls: np.ndarray


class GroupMeans(NamedTuple):
    """Each group's mean as a row in w with a target, and its total weight. The rest is as for `Sets`."""

    rows: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    precisions: np.ndarray
    pulls: np.ndarray


def prior_rows(model: LinearLayout) -> list[np.ndarray]:
    """Each normal prior as rows of the coefficients, with the target last."""
    sets = []
    for block in model.blocks:
        inverse = np.diag(1 / block.sd) if block.cov is None else linalg.inv(linalg.cholesky(block.cov, lower=True))
        rows = np.zeros((len(inverse), len(model.names) + 1))
        rows[:, block.columns], rows[:, -1] = inverse, inverse @ block.mean
        sets.append(rows)
    return sets


def scale_powers(model: LinearLayout) -> np.ndarray:
    """For the data and then each normal prior, the power of each scale in its sd."""
    factors: list[set[str | None]] = [
        {"sigma"},
        *({block.scale, "sigma" if block.relative else None} for block in model.blocks),
    ]
    return np.array([[name in own for name in model.scales] for own in factors], dtype=float)


class Whitened:
    """A model's numbers for PyMC, with coefficients origin + axes·w, whitened at the `reference` values of its scales.

    Among the scales, σ is the first, and the sd of any pooled effects is the last.
    """

    def __init__(self, model: LinearLayout, compressed: Compressed, reference: np.ndarray) -> None:
        self.model, self.size, lead = model, len(model.names), int(model.intercept)
        self.effects = Effects.POOLED if model.pooled else Effects.FIXED if model.groupings else Effects.NONE
        # With σ alone unknown and well determined, there is no funnel, and the plainer graph is quicker.
        self.stretches = bool(
            model.unknown_scales.keys() - {"sigma"} or model.groupings or compressed.n < 4 * self.size + 30
        )
        self.centre = compressed.centre if model.has_flat_level else np.zeros(len(compressed.centre))
        totals, powers = compressed.group_weights, scale_powers(model)
        means = np.pad(compressed.centre - self.centre + compressed.group_means, ((0, 0), (lead, 0)), constant_values=1)
        scatter = np.pad(compressed.scatter_root, ((0, 0), (lead, 0)))
        sets = [scatter if model.groupings else np.vstack([np.sqrt(totals) * means, scatter]), *prior_rows(model)]
        weighted = [rows / sd for rows, sd in zip(sets, np.exp(powers @ np.log(reference)))]
        if model.pooled:
            noise_sd, group_sd = reference[0], reference[-1]
            weighted.append(means / np.sqrt(group_sd**2 + noise_sd**2 / totals)[:, None])
        self.origin, self.axes = self._whiten(weighted)
        # What the density leaves out: the normals' constants, and the Jacobian of the whitening.
        n_normals = compressed.n + sum(len(block.columns) for block in model.blocks)
        self.log_constant = (compressed.log_weight_sum - n_normals * np.log(2 * np.pi)) / 2
        self.log_constant += np.linalg.slogdet(self.axes)[1]
        for block, rows in zip(model.blocks, sets[1:]):
            self.log_constant += np.log(rows[:, block.columns].diagonal()).sum()
        moved, sizes = list(map(self._moved, sets)), list(map(len, sets))
        self.sets = Sets(
            np.vstack([rows for rows, _ in moved]),
            np.concatenate([targets for _, targets in moved]),
            np.repeat(powers, sizes, axis=0),
            powers,
            np.array([compressed.n, *sizes[1:]]) @ powers,
            np.array([(rows**2).sum(axis=0) for rows, _ in moved]),
            np.array([targets @ rows for rows, targets in moved]),
        )
        rows, targets = self._moved(means)
        self.groups = GroupMeans(rows, targets, totals, rows**2, rows * targets[:, None]) if model.groupings else None

    @property
    def inputs(self) -> dict[str, np.ndarray | float]:
        """The value of each `pm.Data` of the compiled model."""
        inputs = {f"set {name}": value for name, value in self.sets._asdict().items()}
        inputs |= {f"group {name}": value for name, value in self.groups._asdict().items()} if self.groups else {}
        for at, scale in enumerate(self.model.scales.values()):
            numbers = scale.arguments if isinstance(scale, ScalePrior) else {"value": scale}
            inputs |= {f"scale{at} {key}": value for key, value in numbers.items()}
        return inputs

    def _whiten(self, weighted: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Whiten so that each learned prior is diagonal, with the other coefficients regressed on its own."""
        learned = [
            (at, block.columns)
            for at, block in enumerate(self.model.blocks, 1)
            if block.scale in self.model.unknown_scales
        ]
        rest = np.setdiff1d(np.arange(self.size), [column for _, columns in learned for column in columns])
        order = np.concatenate([rest, *(columns for _, columns in learned)])
        upper = np.linalg.qr(np.vstack(weighted)[:, [*order, -1]], mode="r")[: self.size]
        origin, axes = np.empty(self.size), np.empty((self.size, self.size))
        origin[order] = linalg.solve_triangular(upper[:, :-1], upper[:, -1])
        ends = np.cumsum([len(rest), *(len(columns) for _, columns in learned)])
        spans = [slice(start, end) for start, end in zip([0, *ends], ends)]
        inner = linalg.block_diag(*(np.linalg.qr(upper[len(rest) :, span], mode="r") for span in spans[1:]))
        upper[len(rest) :, len(rest) : -1] = inner if learned else 0
        axes[order] = linalg.solve_triangular(upper[:, :-1], np.eye(self.size))
        # The rest are turned to suit the rows whose weight changes against the data's: groups or fixed priors.
        fixed = [
            weighted[at]
            for at, block in enumerate(self.model.blocks, 1)
            if not block.relative and block.scale not in self.model.unknown_scales
        ]
        changing = weighted[-1:] if self.model.pooled else fixed or weighted[:1]
        for span, rows in zip(spans, [np.vstack(changing), *(weighted[at] for at, _ in learned)]):
            along = rows[:, :-1] @ axes[:, span]
            axes[:, span] = axes[:, span] @ np.linalg.eigh(along.T @ along)[1]
        return origin, axes

    def _moved(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rows[:, :-1] @ self.axes, rows[:, -1] - rows[:, :-1] @ self.origin

    def compiled(self, for_sampling: bool) -> Compiled:
        return _compiled(tuple(map(type, self.model.scales.values())), self.effects, self.stretches, for_sampling)

    def all_scales(self, log_unknown: np.ndarray) -> np.ndarray:
        """Every scale, along the last axis, from the logs of the unknown ones."""
        unknown = iter(np.exp(log_unknown).T)
        every = [next(unknown) if isinstance(s, ScalePrior) else s for s in self.model.scales.values()]
        return np.stack([np.broadcast_to(scale, log_unknown.shape[:-1]) for scale in every], axis=-1)

    def parameters(self, z: np.ndarray, log_unknown: np.ndarray) -> np.ndarray:
        """Coefficients, effects and unknown scales, for each row of z."""
        logs = np.log(self.all_scales(log_unknown))
        w, effects = z, np.empty((len(z), 0))
        if self.stretches:
            w, effects, _ = _stretched(np, self.sets, self.groups, self.effects, z, logs)
        coef = self.origin + w @ self.axes.T
        lift = self.centre[-1] - coef[:, int(self.model.intercept) :] @ self.centre[:-1]
        if self.model.fixed_effects:
            effects = effects + lift[:, None]
        elif self.model.intercept:
            coef[:, 0] += lift
        return np.hstack([coef, effects, np.exp(log_unknown)])


def _stretched(
    xp: ModuleType, sets: Sets, groups: GroupMeans | None, kind: Effects, z: np.ndarray, logs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """w, the effects, and the log Jacobian. `xp` is NumPy for the draws; for the density, all here are PyTensor's."""
    weights = xp.exp(-2 * (sets.powers * logs[..., None, :]).sum(axis=-1))
    precision, pull, size = weights @ sets.precisions, weights @ sets.pulls, sets.rows.shape[1]
    if groups:
        from_data = groups.weights * xp.exp(-2 * logs[..., :1])
        from_prior = xp.exp(-2 * logs[..., -1:]) if kind is Effects.POOLED else 0.0
    if groups and kind is Effects.POOLED:
        between = 1 / (1 / from_data + 1 / from_prior)
        precision, pull = precision + between @ groups.precisions, pull + between @ groups.pulls
    w = pull / precision + z[..., :size] / xp.sqrt(precision)
    log_jacobian = -xp.log(precision).sum(axis=-1) / 2
    if not groups:
        return w, z[..., size:], log_jacobian
    total = from_data + from_prior
    effects = from_data / total * (groups.targets - w @ groups.rows.T) + z[..., size:] / xp.sqrt(total)
    return w, effects, log_jacobian - xp.log(total).sum(axis=-1) / 2


@lru_cache(maxsize=64)
def _compiled(kinds: tuple[type, ...], effect_kind: Effects, stretches: bool, for_sampling: bool) -> Compiled:
    """Every number is `pm.Data`, so one compilation serves all models with these kinds of scales, at any size."""

    def number(name: str, value: float = 1.0) -> pt.TensorVariable:
        return pm.Data(name, np.float64(value))

    def arrays(prefix: str, names: tuple[str, ...]) -> list[pt.TensorVariable]:
        vectors = ("targets", "counts", "weights")
        return [pm.Data(f"{prefix} {name}", np.ones(2 if name in vectors else (2, 2))) for name in names]

    with pm.Model(model=None, check_bounds=False) as model:
        sets = Sets(*arrays("set", Sets._fields))
        groups = None if effect_kind is Effects.NONE else GroupMeans(*arrays("group", GroupMeans._fields))
        w = z = pm.Flat("z", shape=sets.counts.shape[0])
        scales = [
            random_variable(f"scale{at}", kind(*[1.0] * len(kind.__match_args__)), number)
            if issubclass(kind, ScalePrior)
            else number(f"scale{at} value")
            for at, kind in enumerate(kinds)
        ]
        logs = pt.stack([pt.log(scale) for scale in scales])
        if stretches:
            w, effects, log_jacobian = _stretched(pt, sets, groups, effect_kind, z, logs)
        errors = (sets.targets - sets.rows @ w) * pt.exp(-(sets.row_powers * logs).sum(axis=1))
        pm.Potential("rows and priors", -(errors**2).sum() / 2 - (sets.counts * logs).sum())
        if groups:
            gaps = groups.targets - groups.rows @ w - effects
            pm.Potential("group means", -(groups.weights * gaps**2).sum() / scales[0] ** 2 / 2)
        if effect_kind is Effects.POOLED:
            pm.Potential("effects", pm.logp(pm.Normal.dist(0, scales[-1]), effects).sum())
        if for_sampling and stretches:
            pm.Potential("stretch", log_jacobian)
    return Compiled(model, jacobian=for_sampling, many_calls=for_sampling)
