"""A model laid out over the columns of one fit: the description that both sides read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from bayesreg.errors import InputError, brief, listing, suggestion
from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.model.linear import Linear
from bayesreg.model.nonlinear import Nonlinear, right_side
from bayesreg.model.priors import Flat, HalfFlat, HalfStudentT, Normal, Prior, Scale, ScalePrior

MAX_SCALES = 3


def coefficient_label(column: str, group: str | None = None) -> str:
    """A coefficient's name, in backticks if a parameter has the plain one."""
    taken = column in ("Intercept", "sigma", "coef_sd") or column.startswith("coef_sd[")
    if group is not None:
        taken = taken or column == f"{group}_sd"
    return f"`{column}`" if taken else column


def coef_sd_name(key: object, n_unknown: int) -> str:
    """The name of the unknown sd of the prior under this key, given how many priors have one."""
    if n_unknown == 1:
        return "coef_sd"
    return f"coef_sd[{', '.join(key) if isinstance(key, tuple) else key}]"


def group_sd_name(group: str) -> str:
    return "`coef`_sd" if group == "coef" else f"{group}_sd"


def plain_spelling(label: str) -> str:
    """A term's or a column's name, without the differences of spacing and quoting that a user may type."""
    return label.replace(" ", "").replace("`", "").replace('"', "'")


class NormalBlock(NamedTuple):
    """Coefficients with one normal prior, whose sd is multiplied by `scale`, and by σ if `relative`.

    `cov` is None where they are independent.
    """

    columns: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    cov: np.ndarray | None
    relative: bool
    scale: str | None


@dataclass(frozen=True)
class Resolved:
    """The parameters of a fit. `scales` always holds σ, which is 1 under `noise_sd`."""

    names: tuple[str, ...]
    scales: dict[str, Any]

    @cached_property
    def unknown_scales(self) -> dict[str, ScalePrior]:
        return {name: scale for name, scale in self.scales.items() if isinstance(scale, ScalePrior)}

    @cached_property
    def reported_scales(self) -> list[str]:
        return [name for name, scale in self.scales.items() if not isinstance(scale, float)]

    @property
    def effect_names(self) -> list[str]:
        return []

    @cached_property
    def parameter_names(self) -> list[str]:
        """The rows of a summary, and the columns of draws."""
        return [*self.names, *self.effect_names, *self.reported_scales]

    @property
    def improper_priors(self) -> list[str]:
        """What stands in the way of a log evidence: all that is improper but a flat intercept and 1/σ."""
        return [
            f"{prior!r} on {name}"
            for name, prior in self.unknown_scales.items()
            if not prior.proper and (name != "sigma" or isinstance(prior, HalfFlat))
        ]

    def likelihood_only(self) -> Self:
        """The same model with every prior flat, within any bounds, so that its mode is the MLE."""
        raise NotImplementedError

    def _likelihood_scales(self) -> dict[str, Scale]:
        sigma = self.scales["sigma"]
        return {"sigma": sigma if isinstance(sigma, float) else HalfFlat()}


@dataclass(frozen=True)
class ResolvedLinear(Resolved):
    """A linear model's priors by column. The intercept, if any, is column 0."""

    intercept: bool
    blocks: tuple[NormalBlock, ...]
    group: str | None = None
    group_scale: str | None = None
    levels: Sequence[Any] = ()

    @cached_property
    def has_flat_level(self) -> bool:
        """Whether adding a constant to y only moves a flat intercept, or the fixed effects."""
        return self.fixed_effects or (self.intercept and 0 in self.flat_columns[:1])

    @cached_property
    def fixed_effects(self) -> bool:
        return self.group is not None and self.group_scale is None

    @property
    def effect_names(self) -> list[str]:
        names = [f"{self.group}[{level}]" for level in self.levels]
        taken = set(self.names)
        return [f"(1|{name})" if name in taken else name for name in names]

    @cached_property
    def flat_columns(self) -> np.ndarray:
        is_flat = np.ones(len(self.names), bool)
        for block in self.blocks:
            is_flat[block.columns] = False
        return is_flat.nonzero()[0]

    def conditioned(self, values: dict[str, float]) -> Self:
        """The same model with some scales given as numbers."""
        return replace(self, scales=self.scales | values)

    def likelihood_only(self) -> Self:
        absorbed = self.intercept and self.group is not None
        return replace(
            self,
            names=self.names[absorbed:],
            scales=self._likelihood_scales(),
            intercept=self.intercept and not absorbed,
            blocks=(),
            group_scale=None,
        )

    @property
    def improper_priors(self) -> list[str]:
        flat = [self.names[column] for column in self.flat_columns if column or not self.intercept]
        found = [f"Flat() on {listing(flat)}"] if flat else []
        found += [f"Flat() on the effects of {self.group!r}"] if self.fixed_effects else []
        return found + super().improper_priors


@dataclass(frozen=True)
class ResolvedCurve(Resolved):
    """A non-linear model's expression over its `parameters` and the columns `inputs`."""

    tree: Node
    parameters: tuple[str, ...]
    inputs: tuple[str, ...]
    priors: tuple[Prior, ...]
    start: tuple[float | None, ...]
    bounds: tuple[tuple[float, float], ...]

    @cached_property
    def linear_parameters(self) -> list[int]:
        """The positions of some unbounded parameters in which, taken together, the curve is linear."""
        chosen: dict[str, int] = {}
        for at, (name, bounds) in enumerate(zip(self.parameters, self.bounds)):
            if bounds == (-math.inf, math.inf) and expression.degree(self.tree, {*chosen, name}) <= 1:
                chosen[name] = at
        return list(chosen.values())

    def likelihood_only(self) -> Self:
        return replace(self, scales=self._likelihood_scales(), priors=(Flat(),) * len(self.names))

    @property
    def improper_priors(self) -> list[str]:
        found = [f"{prior!r} on {name!r}" for name, prior in zip(self.names, self.priors) if not prior.proper]
        return found + super().improper_priors


def _block(prior: Normal, columns: np.ndarray, names: Sequence[str], scale: str | None) -> NormalBlock:
    size = len(columns)
    for part in ("mu", "sd", "cov", "unit"):
        value = getattr(prior, part)
        if isinstance(value, tuple) and len(value) != size:
            raise InputError(
                f"A Normal's {part} has length {len(value)}, but it covers {size} coefficient(s): "
                f"{listing(names[column] for column in columns)}. The intercept has a prior of its own."
            )
    cov = np.array(prior.cov) if prior.cov else None
    sd = np.full(size, (prior.unit or 1.0) if scale else prior.sd) if cov is None else np.sqrt(cov.diagonal())
    return NormalBlock(columns, np.full(size, prior.mu), sd, cov, prior.relative, scale)


def _columns_by_key(keys: Any, columns: Sequence[str], terms: Sequence[str]) -> list[int]:
    found: list[int] = []
    for key in keys if isinstance(keys, tuple) else (keys,):
        wanted = plain_spelling(str(key))
        matches = [i for i, pair in enumerate(zip(columns, terms)) if key in pair]
        matches = matches or [i for i, pair in enumerate(zip(columns, terms)) if wanted in map(plain_spelling, pair)]
        if not matches:
            hint = "Give its prior as intercept=…" if key == "Intercept" else suggestion(key, [*terms, *columns])
            raise InputError(f"coef has a prior for {key!r}, which is not one of its terms or columns. {hint}")
        found += matches
    return found


def _require_labels_in_order(model: Linear, resolved: ResolvedLinear) -> None:
    """A prior made from another fit's `coef` and `cov` names its coefficients, and must not be laid out of step."""
    priors = [model.intercept, *(model.coef.values() if isinstance(model.coef, dict) else [model.coef])]
    for prior, block in zip((prior for prior in priors if isinstance(prior, Normal)), resolved.blocks):
        for part, labels in prior.labels.items():
            covered = [resolved.names[column] for column in block.columns]
            if labels != covered and set(labels) & set(covered):
                raise InputError(
                    f"A Normal's {part} is labelled {listing(labels)}, but it covers {listing(covered)}, in that "
                    f"order. Reorder it, or name its own order: coef={{{brief(tuple(labels))}: Normal(…)}}."
                )


def resolve_linear(
    model: Linear,
    columns: tuple[str, ...],
    terms: tuple[str, ...],
    group: str | None = None,
    levels: Sequence[Any] = (),
    response_sd: float = math.nan,
) -> ResolvedLinear:
    """Lay the priors over the design's columns, each of which comes from the matching entry of `terms`."""
    group_sd = model.group_sd
    if group is not None and group_sd is None:
        if not response_sd > 0:
            raise InputError("The default group_sd scales with the sd of y, and y does not vary. Give group_sd.")
        group_sd = HalfStudentT(3, response_sd)
    resolved = _lay_out(model.coef, model.intercept, model.sigma, group_sd, columns, terms, group)
    _require_labels_in_order(model, resolved)
    return resolved if group is None else replace(resolved, levels=levels)


@lru_cache(maxsize=8)
def _lay_out(
    coef: Any,
    first: Any,
    sigma: Any,
    group_sd: Any,
    columns: tuple[str, ...],
    terms: tuple[str, ...],
    group: str | None,
) -> ResolvedLinear:
    intercept = first is not False
    names = ("Intercept",) * intercept + tuple(coefficient_label(column, group) for column in columns)
    if not names and group is None:
        raise InputError("The model has no coefficient: it needs an intercept or a term.")
    covered: list[tuple[Any, Any, np.ndarray]] = [("Intercept", first, np.zeros(1, int))]
    if isinstance(coef, dict):
        seen: set[int] = set()
        for key, prior in coef.items():
            found = _columns_by_key(key, columns, terms)
            if twice := [columns[i] for i in found if i in seen or found.count(i) > 1]:
                raise InputError(f"coef gives more than one prior to {listing(twice)}.")
            seen.update(found)
            covered.append((key, prior, np.array(found) + intercept))
    elif columns:
        covered.append(("coef", coef, np.arange(intercept, len(names))))
    normals = [entry for entry in covered if isinstance(entry[1], Normal)]
    n_unknown = sum(prior.has_unknown_sd for _, prior, _ in normals)
    scales: dict[str, Scale] = {"sigma": sigma or 1.0}
    blocks = []
    for key, prior, indices in normals:
        scale = None
        if prior.has_unknown_sd:
            scale = coef_sd_name(key, n_unknown)
            scales[scale] = prior.sd
        blocks.append(_block(prior, indices, names, scale))
    group_scale = None
    if group is not None and not isinstance(group_sd, Flat):
        group_scale = group_sd_name(group)
        scales[group_scale] = group_sd
    resolved = ResolvedLinear(names, scales, intercept, tuple(blocks), group, group_scale)
    if len(resolved.reported_scales) > MAX_SCALES:
        raise InputError(
            f"The model has the unknown scales {listing(resolved.reported_scales)}, and the limit is "
            f"{MAX_SCALES}. Give one as a number, or share one: coef={{('x', 'z'): Normal(0, HalfNormal(1))}}."
        )
    return resolved


def resolve_curve(model: Nonlinear, formula: str, inputs: tuple[str, ...]) -> ResolvedCurve:
    """Put the constants into the expression, and the parameters in order."""
    tree = right_side(formula)
    if model.fixed:
        constants = {expression.name(name): expression.literal(value) for name, value in model.fixed.items()}
        tree = expression.substitute(tree, constants)
    parameters = tuple(model.parameters)
    priors = tuple(model.prior(name) for name in parameters)
    return ResolvedCurve(
        tuple("`sigma`" if name == "sigma" else name for name in parameters),
        {"sigma": model.sigma or 1.0},
        tree,
        parameters,
        inputs,
        priors,
        tuple(model.start.get(name) for name in parameters),
        tuple(prior.support for prior in priors),
    )
