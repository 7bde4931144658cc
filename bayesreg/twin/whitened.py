"""A linear model for NUTS: the compressed likelihood, in coordinates that are near standard normal.

Each coordinate z is moved and stretched by its approximate mean and sd given the scales, which takes the
funnel out of a learned sd. That is only a change of variables, so an error in it costs speed and not truth.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from bayesreg.model.priors import ScalePrior
from bayesreg.model.resolved import ResolvedLinear
from bayesreg.twin.compiled import Compiled
from bayesreg.twin.compression import Compressed
from bayesreg.twin.distributions import random_variable


class Whitened:
    """The model's `data` for PyMC, with coefficients origin + axes·w, whitened at the `reference` scales.

    Data and priors are both rows with a target. A row's sd is a product of the scales, given by `powers`.
    """

    def __init__(self, model: ResolvedLinear, compressed: Compressed, reference: np.ndarray) -> None:
        self.model, self.size, lead = model, len(model.names), int(model.intercept)
        self.grouping = "none" if model.group is None else "pooled" if model.group_scale else "fixed"
        # With σ alone unknown and well determined, there is no funnel, and the plainer graph is quicker.
        self.stretches = bool(
            model.unknown_scales.keys() - {"sigma"} or model.group or compressed.n < 4 * self.size + 30
        )
        self.centre = compressed.centre * model.has_flat_level
        totals = compressed.group_weights
        means = np.pad(compressed.centre - self.centre + compressed.group_means, ((0, 0), (lead, 0)), constant_values=1)
        scatter = np.pad(compressed.scatter_root, ((0, 0), (lead, 0)))
        sets = [
            scatter if model.group else np.vstack([np.sqrt(totals) * means, scatter]),
            *self._prior_rows(),
        ]
        powers = np.array(
            [[name == "sigma" for name in model.scales]]
            + [
                [name == block.scale or (name == "sigma" and block.relative) for name in model.scales]
                for block in model.blocks
            ],
            dtype=float,
        )
        weighted = [rows / sd for rows, sd in zip(sets, np.exp(powers @ np.log(reference)))]
        if self.grouping == "pooled":
            weighted.append(means / np.sqrt(reference[-1] ** 2 + reference[0] ** 2 / totals)[:, None])
        self._whiten(weighted)
        # What the density leaves out: the normals' constants, and the Jacobian of the whitening.
        n_normals = compressed.n + sum(len(block.columns) for block in model.blocks)
        self.log_constant = (compressed.log_weight_sum - n_normals * np.log(2 * np.pi)) / 2
        self.log_constant += np.linalg.slogdet(self.axes)[1]
        for block, prior_rows in zip(model.blocks, sets[1:]):
            self.log_constant += np.log(prior_rows[:, block.columns].diagonal()).sum()
        sets = list(map(self._moved, sets))
        rows, sizes = np.vstack(sets), [len(rows) for rows in sets]
        self.data: dict[str, Any] = {
            "rows": rows[:, :-1],
            "targets": rows[:, -1],
            "row powers": np.repeat(powers, sizes, axis=0),
            "set powers": powers,
            "counts": np.array([compressed.n, *sizes[1:]]) @ powers,
            "set precisions": np.array([(rows[:, :-1] ** 2).sum(axis=0) for rows in sets]),
            "set pulls": np.array([rows[:, -1] @ rows[:, :-1] for rows in sets]),
        }
        if model.group is not None:
            means = self._moved(means)
            self.data |= {"group rows": means[:, :-1], "group targets": means[:, -1], "group weights": totals}
            self.data |= {
                "group precisions": means[:, :-1] ** 2,
                "group pulls": means[:, :-1] * means[:, -1:],
            }
        for at, scale in enumerate(model.scales.values()):
            numbers = scale.arguments if isinstance(scale, ScalePrior) else {"value": scale}
            self.data |= {f"scale{at} {key}": value for key, value in numbers.items()}

    def _prior_rows(self) -> list[np.ndarray]:
        sets = []
        for block in self.model.blocks:
            inverse = np.diag(1 / block.sd) if block.cov is None else linalg.inv(linalg.cholesky(block.cov, lower=True))
            rows = np.zeros((len(inverse), self.size + 1))
            rows[:, block.columns], rows[:, -1] = inverse, inverse @ block.mean
            sets.append(rows)
        return sets

    def _whiten(self, weighted: list[np.ndarray]) -> None:
        """Whiten so that each learned prior is diagonal, with the other coefficients regressed on its own."""
        learned = [
            (at, block.columns)
            for at, block in enumerate(self.model.blocks, 1)
            if block.scale in self.model.unknown_scales
        ]
        rest = np.setdiff1d(np.arange(self.size), [column for _, columns in learned for column in columns])
        order = np.concatenate([rest, *(columns for _, columns in learned)])
        upper = np.linalg.qr(np.vstack(weighted)[:, [*order, -1]], mode="r")[: self.size]
        self.origin, self.axes = np.empty(self.size), np.empty((self.size, self.size))
        self.origin[order] = linalg.solve_triangular(upper[:, :-1], upper[:, -1])
        ends = np.cumsum([len(rest), *(len(columns) for _, columns in learned)])
        spans = [slice(start, end) for start, end in zip([0, *ends], ends)]
        inner = linalg.block_diag(*(np.linalg.qr(upper[len(rest) :, span], mode="r") for span in spans[1:]))
        upper[len(rest) :, len(rest) : -1] = inner if learned else 0
        self.axes[order] = linalg.solve_triangular(upper[:, :-1], np.eye(self.size))
        # The rest are turned to suit the rows whose weight changes against the data's: groups or fixed priors.
        fixed = [
            weighted[at]
            for at, block in enumerate(self.model.blocks, 1)
            if not block.relative and block.scale not in self.model.unknown_scales
        ]
        changing = weighted[-1:] if self.grouping == "pooled" else fixed or weighted[:1]
        for span, rows in zip(spans, [np.vstack(changing), *(weighted[at] for at, _ in learned)]):
            along = rows[:, :-1] @ self.axes[:, span]
            self.axes[:, span] = self.axes[:, span] @ np.linalg.eigh(along.T @ along)[1]

    def _moved(self, rows: np.ndarray) -> np.ndarray:
        return np.column_stack([rows[:, :-1] @ self.axes, rows[:, -1] - rows[:, :-1] @ self.origin])

    def compiled(self, for_sampling: bool) -> Compiled:
        kinds: Any = tuple(type(scale) for scale in self.model.scales.values())
        return _compiled(kinds, self.grouping, self.stretches, for_sampling)

    def all_scales(self, log_unknown: np.ndarray) -> np.ndarray:
        """Every scale, along the last axis, from the logs of the unknown ones."""
        unknown = iter(np.exp(log_unknown).T)
        every = [next(unknown) if isinstance(s, ScalePrior) else s for s in self.model.scales.values()]
        return np.stack([np.broadcast_to(scale, log_unknown.shape[:-1]) for scale in every], axis=-1)

    def parameters(self, z: np.ndarray, log_unknown: np.ndarray) -> np.ndarray:
        """Coefficients, effects and unknown scales, for each row of z."""
        logs = np.log(self.all_scales(log_unknown))
        w, effects, _ = _stretched(np, self.data, self.grouping, z, logs) if self.stretches else (z, None, 0)
        coef = self.origin + w @ self.axes.T
        lift = self.centre[-1] - coef[:, int(self.model.intercept) :] @ self.centre[:-1]
        if self.grouping == "fixed":
            effects = effects + lift[:, None]
        elif self.model.intercept:
            coef[:, 0] += lift
        return np.hstack([coef, *([] if effects is None else [effects]), np.exp(log_unknown)])


def _stretched(xp: Any, data: dict[str, Any], grouping: str, z: Any, logs: Any) -> tuple[Any, Any, Any]:
    """w, the effects, and the log Jacobian. `xp` is PyTensor for the density, and NumPy for the draws."""
    weights = xp.exp(-2 * (data["set powers"] * logs[..., None, :]).sum(axis=-1))
    precision, pull = weights @ data["set precisions"], weights @ data["set pulls"]
    if grouping != "none":
        from_data = data["group weights"] * xp.exp(-2 * logs[..., :1])
        from_prior = xp.exp(-2 * logs[..., -1:]) if grouping == "pooled" else 0.0
    if grouping == "pooled":
        between = 1 / (1 / from_data + 1 / from_prior)
        precision, pull = precision + between @ data["group precisions"], pull + between @ data["group pulls"]
    size = data["rows"].shape[1]
    w = pull / precision + z[..., :size] / xp.sqrt(precision)
    log_jacobian = -xp.log(precision).sum(axis=-1) / 2
    if grouping == "none":
        return w, None, log_jacobian
    total = from_data + from_prior
    effects = from_data / total * (data["group targets"] - w @ data["group rows"].T) + z[..., size:] / xp.sqrt(total)
    return w, effects, log_jacobian - xp.log(total).sum(axis=-1) / 2


@lru_cache(maxsize=64)
def _compiled(kinds: tuple[type, ...], grouping: str, stretches: bool, for_sampling: bool) -> Compiled:
    """Every number is `pm.Data`, so one compilation serves all models of a form, at any size."""

    def number(name: str, value: float = 1.0) -> Any:
        return pm.Data(name, np.float64(value))

    vectors, matrices = (
        ["targets", "counts"],
        ["rows", "row powers", "set powers", "set precisions", "set pulls"],
    )
    if grouping != "none":
        vectors += ["group targets", "group weights"]
        matrices += ["group rows", "group precisions", "group pulls"]
    with pm.Model(model=None, check_bounds=False) as model:
        data = {name: pm.Data(name, np.ones((2, 2) if name in matrices else 2)) for name in vectors + matrices}
        z = pm.Flat("z", shape=data["counts"].shape[0])
        scales = [
            random_variable(f"scale{at}", kind(*[1.0] * len(kind.__match_args__)), number)
            if issubclass(kind, ScalePrior)
            else number(f"scale{at} value")
            for at, kind in enumerate(kinds)
        ]
        logs = pt.stack([pt.log(scale) for scale in scales])
        w, effects, log_jacobian = _stretched(pt, data, grouping, z, logs) if stretches else (z, None, 0)
        errors = (data["targets"] - data["rows"] @ w) * pt.exp(-(data["row powers"] * logs).sum(axis=1))
        pm.Potential("rows and priors", -(errors**2).sum() / 2 - (data["counts"] * logs).sum())
        if grouping != "none":
            gaps = data["group targets"] - data["group rows"] @ w - effects
            pm.Potential("group means", -(data["group weights"] * gaps**2).sum() / scales[0] ** 2 / 2)
        if grouping == "pooled":
            pm.Potential("effects", pm.logp(pm.Normal.dist(0, scales[-1]), effects).sum())
        if for_sampling and stretches:
            pm.Potential("stretch", log_jacobian)
    return Compiled(model, jacobian=for_sampling, many_calls=for_sampling)
