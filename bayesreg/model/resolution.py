"""Lays a user's model over the columns and levels of one data set."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple, Protocol

import numpy as np

from bayesreg.errors import InputError, brief, listing, require_among, suggestion
from bayesreg.model import expression
from bayesreg.model.families import FAMILIES
from bayesreg.model.formula import level_factor, right_side
from bayesreg.model.functions import BY_LEVEL
from bayesreg.model.groups import INTERCEPT, GroupDesign, Level, per_level_text, require_within_limit
from bayesreg.model.layout import (
    CurveLayout,
    CurveParameter,
    Grouping,
    LinearLayout,
    NoiseFormula,
    NormalBlock,
    ScaledPrior,
    Serial,
)
from bayesreg.model.linear import Linear
from bayesreg.model.noise import (
    CV,
    DEFAULT_CV,
    FLOOR_LOG_SD,
    FLOOR_SHARE,
    LOG_SIGMA,
    NOISE_CHANGE_SD,
    RHO,
    NoiseModel,
    slope_name,
)
from bayesreg.model.nonlinear import Nonlinear, require_few_parameters
from bayesreg.model.priors import Correlation, Flat, HalfStudentT, LogNormal, Normal, Prior, Scale, Uniform
from bayesreg.model.smooths import WIGGLINESS, SmoothDesign
from bayesreg.names import plain_spelling

type Key = str | tuple[str, ...]


class ColumnUnits(NamedTuple):
    """The mean and the sd of each column of a grouping factor. A column that is constant has its size as its sd."""

    means: np.ndarray
    sds: np.ndarray


class NoiseUnits(NamedTuple):
    """The mean, the sd and the range of each column of a formula for σ."""

    means: np.ndarray
    sds: np.ndarray
    ranges: np.ndarray


class TimeUnits(NamedTuple):
    """The median gap within series, and whether every gap is a whole number of those."""

    step: float
    is_regular: bool


class Units(NamedTuple):
    """What the default priors take from the data. `columns` goes by grouping factor.

    `response_size` is the geometric mean of |y| where that is not zero. `weak_priors` are those chosen for a curve.
    In a family with no σ, `scaled_prior` is the default prior of every coefficient.
    """

    response_sd: float = math.nan
    columns: Mapping[str, ColumnUnits] = {}
    noise: NoiseUnits | None = None
    time: TimeUnits | None = None
    response_size: float = math.nan
    weak_priors: Mapping[str, Prior] = {}
    scaled_prior: ScaledPrior | None = None


class Design(Protocol):
    """The names of a design's `columns`, each of which comes from the matching entry of `terms`.

    The curved parts of the `smooths` come last. `straight_columns` are the positions of their straight parts.
    """

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def terms(self) -> tuple[str, ...]: ...

    @property
    def groups(self) -> tuple[GroupDesign, ...]: ...

    @property
    def smooths(self) -> tuple[SmoothDesign, ...]: ...

    @property
    def straight_columns(self) -> tuple[int, ...]: ...

    @property
    def noise_columns(self) -> tuple[str, ...]: ...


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
    others: Flat | Normal | None,
    columns: tuple[str, ...],
    terms: tuple[str, ...],
    theta_names: frozenset[str],
    straight: tuple[int, ...],
) -> LinearLayout:
    """The plain coefficients alone. Its scales are the unknown sds of their priors."""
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
    is_left[list(straight)] = False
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


def _scaled_by_y(setting: Callable[[Scale], Scale], factor: float, units: Units, cure: str) -> Scale:
    """The `setting` of an sd whose default is HalfStudentT(3, factor × the sd of y)."""
    varies = units.response_sd > 0
    default = HalfStudentT(3, factor * (units.response_sd if varies else 1))
    if (found := setting(default)) is default and not varies:
        raise InputError(f"The default {cure} scales with the sd of y, and y does not vary. Give {cure}.")
    return found


def _group_sds(model: Linear, design: GroupDesign, units: Units) -> dict[str, Scale]:
    return {
        name: _scaled_by_y(partial(model.group_sd_setting, name), 1 / column_sd, units, "group_sd")
        for name, column_sd in zip(design.sd_names, units.columns[design.name].sds)
    }


def _with_smooths(plain: LinearLayout, model: Linear, design: Design, units: Units) -> LinearLayout:
    first, scales, blocks = int(plain.intercept), dict(plain.scales), list(plain.blocks)
    for smooth in design.smooths:
        name, columns = smooth.sd_name, first + np.arange(smooth.span.start, smooth.span.stop)
        setting = partial(model.sd_setting, name)
        scales[name] = _scaled_by_y(setting, WIGGLINESS / smooth.unit, units, f"prior for {name}")
        blocks.append(NormalBlock(columns, np.zeros(smooth.size), np.ones(smooth.size), None, False, name))
    curved = design.columns[len(plain.names) - first :]
    basis_names = frozenset([*curved, *(plain.names[first + at] for at in design.straight_columns)])
    return replace(plain, names=plain.names + curved, scales=scales, blocks=tuple(blocks), basis_names=basis_names)


def _noise_formula(model: NoiseModel, columns: Sequence[str], units: NoiseUnits) -> NoiseFormula:
    slopes = {
        name: model.noise_slope_setting(name, Normal(0, NOISE_CHANGE_SD / spread))
        for name, spread in zip(map(slope_name, columns), units.ranges)
    }
    return NoiseFormula(slopes, units.means if model.centres_noise else np.zeros(len(columns)), units.means, units.sds)


def _serial(model: NoiseModel, units: TimeUnits) -> Serial:
    rho, least = model.rho_setting, -1.0 if units.is_regular else 0.0
    bounds = rho.support if isinstance(rho, Uniform) else (least, 1.0)
    if (rho if isinstance(rho, float) else bounds[0]) < least:
        raise InputError(
            f"rho cannot be negative, since some gaps are not a whole number of steps of {units.step:g}. Keep its "
            "setting at 0 or above, or number the times 1, 2, 3, …"
        )
    return Serial(rho, bounds, units.step)


def _noise_scales(model: NoiseModel, units: Units) -> dict[str, Scale]:
    own = {model.likelihood.parameter: model.family_setting} if model.likelihood.parameter else {}
    if not model.is_proportional:
        return {"sigma": model.sigma_setting, **own}
    floor = LogNormal(math.log(FLOOR_SHARE * units.response_size), FLOOR_LOG_SD)
    return {"sigma": model.scale_setting("sigma", floor), CV: model.scale_setting(CV, DEFAULT_CV), **own}


def _noise_names(model: NoiseModel, noise_columns: Sequence[str]) -> list[str]:
    """Those that a column or a curve's parameter might have too."""
    names = [LOG_SIGMA, *map(slope_name, noise_columns)] if model.sigma_formula else []
    names += [CV] if model.is_proportional else []
    names += [model.likelihood.parameter] if model.likelihood.parameter else []
    return [*names, RHO] if model.correlation else names


def _grouping(model: Linear, design: GroupDesign, levels: Sequence[Level], units: Units) -> Grouping:
    centres, first = np.zeros(len(design.columns)), design.covariances[0]
    if model.is_centred(design, first):
        centres[1 : first.span.stop] = units.columns[design.name].means[1 : first.span.stop]
    return Grouping(design, levels, centres, isinstance(model.group_sd, Flat))


def _require_known_names(model: Linear, layout: LinearLayout, terms: Sequence[str]) -> None:
    """Every name in `priors` must be that of a parameter, and have a setting of that parameter's kind."""
    designs = [grouping.design for grouping in layout.pooled]
    keys = [key for own in designs for part in own.covariances if part.pairs for key in own.correlation_keys(part)]
    theta, coefficients = (
        [*map(layout.printed_name, layout.scales), *keys, *layout.noise_shape],
        [*layout.names, *terms],
    )
    for name in model.named_theta:
        spelling = plain_spelling(name)
        if spelling in map(plain_spelling, theta):
            continue
        if spelling in map(plain_spelling, coefficients):
            raise InputError(f"{name!r} is a coefficient, so its prior must be Flat() or Normal(mu, sd).")
        if spelling in map(plain_spelling, layout.correlations):
            raise InputError(f"Correlations share one setting, so name their matrix, {name.split('[')[0]!r}.")
        if having := [own.name for own in FAMILIES.values() if own.parameter == name]:
            raise InputError(f"priors names {name!r}, which needs the family {listing(having)}.")
        if name == RHO:
            raise InputError('priors names "rho", which needs serial errors, such as correlation=br.AR1("time").')
        raise InputError(f"priors names {name!r}, which is not a parameter. {suggestion(name, theta + coefficients)}")


def _require_no_normal_on_theta(model: Linear, design: Design, theta_names: frozenset[str]) -> None:
    theta = theta_names | {"coef_sd", *(own.correlation_name for own in design.groups)}
    for key, prior in model.named_coefficients:
        if key in theta and key not in design.columns:
            raise InputError(
                f"{key!r} cannot have the prior {prior!r}, which is for coefficients. An sd takes one such as "
                "HalfNormal(1), and correlations take LKJ(eta). For fixed effects, give group_sd=Flat()."
            )
        for own in design.smooths:
            if plain_spelling(str(key)) in map(plain_spelling, (own.smooth.name, own.smooth.label)):
                raise InputError(f"A smooth's coefficients have a prior already. Give one to its sd, {own.sd_name!r}.")


def _theta_names(model: Linear, design: Design) -> frozenset[str]:
    """Those that depend on the formula, and that a column might have too."""
    names = [name for own in design.groups for name in own.theta_names] + [own.sd_name for own in design.smooths]
    return frozenset([*names, *_noise_names(model, design.noise_columns)])


def _scaled_prior(model: Linear, design: Design, units: Units) -> ScaledPrior | None:
    """For the intercept and the plain columns that were given no prior, and for the straight parts of smooths."""
    if units.scaled_prior is None:
        return None
    plain = slice(design.smooths[0].span.start if design.smooths else None)
    columns, terms, first = design.columns[plain], design.terms[plain], int(model.intercept is not False)
    default = set(range(len(columns)) if model.other_coefficients is None else design.straight_columns)
    for key, _ in model.named_coefficients:
        default -= set(_columns_by_key(key, columns, terms))
    return units.scaled_prior.among([0] * (model.intercept is True) + [first + at for at in sorted(default)])


def resolve_linear(model: Linear, design: Design, levels: Mapping[str, Sequence[Level]], units: Units) -> LinearLayout:
    """Lay the priors over the design's columns."""
    taken, plain = _theta_names(model, design), slice(design.smooths[0].span.start if design.smooths else None)
    _require_no_normal_on_theta(model, design, taken)
    priors = (model.intercept, model.named_coefficients, model.other_coefficients)
    layout = _lay_out(*priors, design.columns[plain], design.terms[plain], taken, design.straight_columns)
    _require_labels_in_order(model, layout)
    scales = _noise_scales(model, units)
    scales |= {name: model.scale_setting(name, scale) for name, scale in layout.scales.items()}
    if design.smooths:
        layout = _with_smooths(layout, model, design, units)
        scales |= {smooth.sd_name: layout.scales[smooth.sd_name] for smooth in design.smooths}
    if not layout.names and not design.groups:
        raise InputError("The model has no coefficient: it needs an intercept or a term.")
    correlations: dict[str, Correlation] = {}
    for own in () if isinstance(model.group_sd, Flat) else design.groups:
        scales |= _group_sds(model, own, units)
        for covariance in own.covariances:
            correlations |= {name: model.correlation_setting(own, covariance) for name in covariance.pairs}
    layout = replace(
        layout,
        scales=scales,
        correlations=correlations,
        smooths=design.smooths,
        scaled_prior=_scaled_prior(model, design, units),
        groupings=tuple(_grouping(model, own, levels[own.name], units) for own in design.groups),
        noise_formula=units.noise and _noise_formula(model, design.noise_columns, units.noise),
        serial=units.time and _serial(model, units.time),
        family=model.likelihood,
        link=model.link,
        is_censored=model.censored is not None,
    )
    _require_known_names(model, layout, design.terms)
    require_within_limit(len(layout.theta_names))
    return layout


def _curve_members(model: Nonlinear, name: str, levels: Sequence[Level | None]) -> Iterator[CurveParameter]:
    for level in (None if own is None else per_level_text(own) for own in levels):
        own_name = name if level is None else f"{name}[{level}]"
        prior, start = model.given_prior(name, level), model.given_start(name, level)
        lower, upper = bounds = (prior or Flat()).support
        if start is not None and not lower <= start <= upper:
            raise InputError(f"The start of {own_name!r} is {start:g}, outside {prior!r}.")
        yield CurveParameter(own_name, name, level, prior or Flat(), bounds, start, prior is None)


def resolve_curve(
    model: Nonlinear, formula: str, design: Design, levels: Mapping[str, Sequence[Level]], units: Units
) -> CurveLayout:
    """Put the constants into the expression, and each parameter that has a value `per` level. `levels` go by factor."""
    replacements = {expression.name(name): expression.literal(value) for name, value in model.fixed.items()}
    members: list[CurveParameter] = []
    for name in model.parameters:
        codes = level_factor(model.per[name]).label if name in model.per else None
        own = list(_curve_members(model, name, levels[codes] if codes else [None]))
        if codes:
            names = [codes, *(member.name for member in own)]
            replacements[expression.name(name)] = expression.Node(BY_LEVEL, tuple(map(expression.name, names)))
        members += own
    require_few_parameters(len(members))
    taken = ["sigma", *_noise_names(model, design.noise_columns)]
    known = [*model.parameters, *(own.name for own in members)]
    require_among([name for name in (*model.start, *model.priors) if name not in model.named_theta], known, "parameter")
    require_among(map(plain_spelling, model.named_theta), list(map(plain_spelling, taken)), "parameter")
    tree = right_side(formula)
    layout = CurveLayout(
        tuple(f"`{own.name}`" if own.name in taken else own.name for own in members),
        _noise_scales(model, units),
        expression.substitute(tree, replacements) if replacements else tree,
        tuple(members),
        design.columns,
        noise_formula=units.noise and _noise_formula(model, design.noise_columns, units.noise),
        serial=units.time and _serial(model, units.time),
        family=model.likelihood,
        link=model.link,
        is_censored=model.censored is not None,
    )
    return layout.with_weak_priors(units.weak_priors) if units.weak_priors else layout
