"""Lays a user's model over the columns and levels of one data set."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayesreg.errors import InputError, brief, listing, suggestion
from bayesreg.model import expression
from bayesreg.model.groups import INTERCEPT, GroupDesign, Level, require_within_limit
from bayesreg.model.layout import CurveLayout, Grouping, LinearLayout, NormalBlock
from bayesreg.model.linear import Linear
from bayesreg.model.nonlinear import Nonlinear, right_side
from bayesreg.model.priors import Correlation, Flat, HalfStudentT, Normal, Scale
from bayesreg.names import plain_spelling

type Key = str | tuple[str, ...]


class ColumnUnits(NamedTuple):
    """The mean and the sd of each column of a grouping factor. A column that is constant has its size as its sd."""

    means: np.ndarray
    sds: np.ndarray


class Units(NamedTuple):
    """What the default priors of grouped terms take from the data: the sd of y, and the columns' units by factor."""

    response_sd: float = math.nan
    columns: Mapping[str, ColumnUnits] = {}


def coef_sd_name(key: Key, n_unknown: int) -> str:
    """The name of the unknown sd of the prior under this key, given how many priors have one."""
    if n_unknown == 1:
        return "coef_sd"
    return f"coef_sd[{', '.join(key) if isinstance(key, tuple) else key}]"


def _coefficient_label(column: str, theta_names: frozenset[str]) -> str:
    """A coefficient's name, in backticks if a parameter has the plain one."""
    taken = column in (INTERCEPT, "sigma", "coef_sd") or column.startswith("coef_sd[") or column in theta_names
    return f"`{column}`" if taken else column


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


def _columns_by_key(keys: Key, columns: Sequence[str], terms: Sequence[str]) -> list[int]:
    found: list[int] = []
    for key in keys if isinstance(keys, tuple) else (keys,):
        wanted = plain_spelling(str(key))
        matches = [i for i, pair in enumerate(zip(columns, terms)) if key in pair]
        matches = matches or [i for i, pair in enumerate(zip(columns, terms)) if wanted in map(plain_spelling, pair)]
        if not matches:
            hint = "Give its prior as intercept=…" if key == INTERCEPT else suggestion(key, [*terms, *columns])
            raise InputError(f"There is a prior for {key!r}, which is not one of the terms or columns. {hint}")
        found += matches
    return found


def _require_labels_in_order(model: Linear, layout: LinearLayout) -> None:
    """A prior made from another fit's `coef` and `cov` names its coefficients, and must not be laid out of step."""
    priors = [model.intercept, *(prior for _, prior in model.named_coefficients), model.other_coefficients]
    for prior, block in zip((prior for prior in priors if isinstance(prior, Normal)), layout.blocks):
        for part, labels in prior.labels.items():
            covered = [layout.names[column] for column in block.columns]
            if labels != covered and set(labels) & set(covered):
                raise InputError(
                    f"A Normal's {part} is labelled {listing(labels)}, but it covers {listing(covered)}, in that "
                    f"order. Reorder it, or name its own order: coef={{{brief(tuple(labels))}: Normal(…)}}."
                )


@lru_cache(maxsize=8)
def _lay_out(
    intercept: Flat | Normal | bool,
    named: tuple[tuple[Key, Flat | Normal], ...],
    others: Flat | Normal,
    columns: tuple[str, ...],
    terms: tuple[str, ...],
    theta_names: frozenset[str],
) -> LinearLayout:
    """The coefficients alone. Its scales are the unknown sds of their priors."""
    first = 0 if intercept is False else 1
    names = (INTERCEPT,) * first + tuple(_coefficient_label(column, theta_names) for column in columns)
    covered: list[tuple[Key, object, np.ndarray]] = [(INTERCEPT, intercept, np.zeros(1, int))]
    is_left = np.ones(len(columns), bool)
    for key, prior in named:
        found = _columns_by_key(key, columns, terms)
        if twice := [columns[i] for i in found if not is_left[i] or found.count(i) > 1]:
            raise InputError(f"The model gives more than one prior to {listing(twice)}.")
        is_left[found] = False
        covered.append((key, prior, np.array(found) + first))
    if is_left.any():
        covered.append(("coef", others, np.flatnonzero(is_left) + first))
    normals = [(key, prior, indices) for key, prior, indices in covered if isinstance(prior, Normal)]
    n_unknown = sum(prior.has_unknown_sd for _, prior, _ in normals)
    scales: dict[str, Scale] = {}
    blocks = []
    for key, prior, indices in normals:
        scale = None
        if prior.has_unknown_sd:
            scale = coef_sd_name(key, n_unknown)
            scales[scale] = prior.sd
        blocks.append(_block(prior, indices, names, scale))
    return LinearLayout(names, scales, bool(first), tuple(blocks))


def _group_sds(model: Linear, design: GroupDesign, units: Units) -> dict[str, Scale]:
    varies = units.response_sd > 0
    sds = {}
    for name, column_sd in zip(design.sd_names, units.columns[design.name].sds):
        default = HalfStudentT(3, (units.response_sd if varies else 1) / column_sd)
        sds[name] = model.group_sd_setting(name, default)
        if sds[name] is default and not varies:
            raise InputError("The default group_sd scales with the sd of y, and y does not vary. Give group_sd.")
    return sds


def _grouping(model: Linear, design: GroupDesign, levels: Sequence[Level], units: Units) -> Grouping:
    centres, first = np.zeros(len(design.columns)), design.covariances[0]
    if model.is_centred(design, first):
        centres[1 : first.span.stop] = units.columns[design.name].means[1 : first.span.stop]
    return Grouping(design, levels, centres, isinstance(model.group_sd, Flat))


def _require_known_names(model: Linear, layout: LinearLayout, terms: Sequence[str]) -> None:
    """Every name in `priors` must be that of a parameter, and have a setting of that parameter's kind."""
    designs = [grouping.design for grouping in layout.pooled]
    keys = [key for own in designs for part in own.covariances if part.pairs for key in own.correlation_keys(part)]
    theta, coefficients = [*layout.scales, *keys], [*layout.names, *terms]
    for name in model.named_theta:
        spelling = plain_spelling(name)
        if spelling in map(plain_spelling, theta):
            continue
        if spelling in map(plain_spelling, coefficients):
            raise InputError(f"{name!r} is a coefficient, so its prior must be Flat() or Normal(mu, sd).")
        if spelling in map(plain_spelling, layout.correlations):
            raise InputError(f"Correlations share one setting, so name their matrix, {name.split('[')[0]!r}.")
        raise InputError(f"priors names {name!r}, which is not a parameter. {suggestion(name, theta + coefficients)}")


def _require_no_normal_on_theta(model: Linear, designs: Sequence[GroupDesign], columns: Sequence[str]) -> None:
    theta = {name for design in designs for name in (*design.theta_names, design.correlation_name)} | {"coef_sd"}
    for key, prior in model.named_coefficients:
        if key in theta and key not in columns:
            raise InputError(
                f"{key!r} cannot have the prior {prior!r}, which is for coefficients. An sd takes one such as "
                "HalfNormal(1), and correlations take LKJ(eta). For fixed effects, give group_sd=Flat()."
            )


def resolve_linear(
    model: Linear,
    columns: tuple[str, ...],
    terms: tuple[str, ...],
    designs: Sequence[GroupDesign],
    levels: Mapping[str, Sequence[Level]],
    units: Units,
) -> LinearLayout:
    """Lay the priors over the design's columns, each of which comes from the matching entry of `terms`."""
    _require_no_normal_on_theta(model, designs, columns)
    taken = frozenset(name for design in designs for name in design.theta_names)
    plain = _lay_out(model.intercept, model.named_coefficients, model.other_coefficients, columns, terms, taken)
    if not plain.names and not designs:
        raise InputError("The model has no coefficient: it needs an intercept or a term.")
    _require_labels_in_order(model, plain)
    scales: dict[str, Scale] = {"sigma": model.sigma or 1.0}
    scales |= {name: model.scale_setting(name, scale) for name, scale in plain.scales.items()}
    correlations: dict[str, Correlation] = {}
    for design in () if isinstance(model.group_sd, Flat) else designs:
        scales |= _group_sds(model, design, units)
        for covariance in design.covariances:
            correlations |= {name: model.correlation_setting(design, covariance) for name in covariance.pairs}
    groupings = tuple(_grouping(model, design, levels[design.name], units) for design in designs)
    layout = replace(plain, scales=scales, correlations=correlations, groupings=groupings)
    _require_known_names(model, layout, terms)
    require_within_limit(len(layout.theta_names))
    return layout


def resolve_curve(model: Nonlinear, formula: str, inputs: tuple[str, ...]) -> CurveLayout:
    """Put the constants into the expression, and the parameters in order."""
    tree = right_side(formula)
    if model.fixed:
        constants = {expression.name(name): expression.literal(value) for name, value in model.fixed.items()}
        tree = expression.substitute(tree, constants)
    parameters = tuple(model.parameters)
    priors = tuple(model.prior(name) for name in parameters)
    return CurveLayout(
        tuple("`sigma`" if name == "sigma" else name for name in parameters),
        {"sigma": model.sigma or 1.0},
        tree,
        parameters,
        inputs,
        priors,
        tuple(model.start.get(name) for name in parameters),
        tuple(prior.support for prior in priors),
    )
