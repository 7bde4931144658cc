"""The named parameters of one fit, with their priors: the description that both sides read.

They come in one order everywhere: the coefficients, then the effects of each grouping factor, then θ. θ is all that is
unknown besides: σ, the other sds, the correlations, and then the shape of the noise.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayesreg.errors import InputError, listing
from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.model.families import FAMILIES, IDENTITY, NORMAL, Family
from bayesreg.model.groups import GroupDesign, Level
from bayesreg.model.linear import Linear
from bayesreg.model.noise import CV, LOG_SIGMA, RHO, NoiseModel, NoiseSlope, Rho, scale_line
from bayesreg.model.priors import (
    EVIDENCE,
    LKJ,
    Correlation,
    Flat,
    HalfFlat,
    Jeffreys,
    Normal,
    Prior,
    Scale,
    ScalePrior,
    Uniform,
)
from bayesreg.model.smooths import SmoothDesign

_MOST_LINES = 12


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


class ScaledPrior(NamedTuple):
    """The default prior of some `columns` of coefficients φ: each of `loads` @ φ is Normal(mean, sd²), on its own.

    A row of `loads` gives the coefficient that its column would have if the predictors were centred. Under their own
    columns the loads are a triangle with ones on its diagonal, so the density needs no Jacobian.
    """

    columns: np.ndarray
    loads: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    def among(self, columns: Sequence[int]) -> "ScaledPrior | None":
        """From that of every column."""
        chosen = np.array(columns, int)
        return ScaledPrior(*(own[chosen] for own in self)) if len(chosen) else None


@dataclass(frozen=True)
class Grouping:
    """A grouping factor with its levels. Its effects are flat if it `is_fixed`, and otherwise normal.

    The layout's sds and correlations are those of the effects of the columns less their `centres`. Where a centre is
    not zero, they differ from the printed ones, which are for the columns as they are.
    """

    design: GroupDesign
    levels: Sequence[Level]
    centres: np.ndarray
    is_fixed: bool = False

    @property
    def name(self) -> str:
        return self.design.name

    @property
    def n_columns(self) -> int:
        return len(self.design.columns)

    @property
    def n_effects(self) -> int:
        return len(self.levels) * self.n_columns


class NoiseFormula(NamedTuple):
    """A row's log sd is log σ + Σ slope·(column − centre). `means` and `sds` are those of the fitted columns.

    Where a centre is not zero, log σ differs from the printed intercept, which is for the columns as they are.
    """

    slopes: dict[str, NoiseSlope]
    centres: np.ndarray
    means: np.ndarray
    sds: np.ndarray


class Serial(NamedTuple):
    """AR(1) errors. rho lies between the `bounds`, and is the correlation across one `step` of time."""

    rho: Rho
    bounds: tuple[float, float]
    step: float


@dataclass(frozen=True)
class Layout:
    """The parameters of a fit. `names` are the coefficients'.

    `scales` always holds σ, which is 1 under `noise_sd` or in a family that has none, and any parameter of the family.
    """

    names: tuple[str, ...]
    scales: dict[str, Scale]
    correlations: dict[str, Correlation] = field(default_factory=dict, kw_only=True)
    groupings: tuple[Grouping, ...] = field(default=(), kw_only=True)
    smooths: tuple[SmoothDesign, ...] = field(default=(), kw_only=True)
    # The coefficients of the smooths' bases, straight parts included, which a printout leaves out.
    basis_names: frozenset[str] = field(default=frozenset(), kw_only=True)
    noise_formula: NoiseFormula | None = field(default=None, kw_only=True)
    serial: Serial | None = field(default=None, kw_only=True)
    family: Family = field(default=NORMAL, kw_only=True)
    link: str = field(default=IDENTITY, kw_only=True)
    is_censored: bool = field(default=False, kw_only=True)

    @property
    def is_gaussian(self) -> bool:
        return self.family == NORMAL and not self.is_censored

    @cached_property
    def noise_shape(self) -> dict[str, NoiseSlope | Rho]:
        """The members of θ that make some rows noisier than others, or tie their errors together."""
        slopes = self.noise_formula.slopes if self.noise_formula else {}
        return {**slopes, **({RHO: self.serial.rho} if self.serial else {})}

    @property
    def has_noise_shape(self) -> bool:
        return bool(self.noise_formula or self.serial or self.is_proportional or not self.is_gaussian)

    @property
    def is_proportional(self) -> bool:
        return CV in self.scales

    @property
    def is_reweighted(self) -> bool:
        """Whether the rows' weights depend on the mean, so that no parameter has a normal posterior given the rest."""
        return self.is_proportional or not self.is_gaussian

    @property
    def noise_scales(self) -> dict[str, Scale]:
        return {name: scale for name, scale in self.scales.items() if name in ("sigma", CV, self.family.parameter)}

    @cached_property
    def theta(self) -> dict[str, Scale | Correlation | NoiseSlope | Rho]:
        """The setting of every member of θ, those that are given as numbers included."""
        return {**self.scales, **self.correlations, **self.noise_shape}

    @cached_property
    def theta_names(self) -> list[str]:
        """The members of θ that are parameters: all but those given as numbers."""
        return [name for name, setting in self.theta.items() if not isinstance(setting, float)]

    @cached_property
    def evidence_names(self) -> list[str]:
        return [name for name, setting in self.theta.items() if isinstance(setting, str)]

    def printed_name(self, name: str) -> str:
        """Of a member of θ. Under a formula for the noise, its intercept is printed in place of σ."""
        return LOG_SIGMA if name == "sigma" and self.noise_formula else name

    @cached_property
    def printed_theta_names(self) -> list[str]:
        """In the order of the parameters, where the intercept of log σ comes just before its slopes."""
        if not self.noise_formula or "sigma" not in self.theta_names:
            return self.theta_names
        others = [name for name in self.theta_names[1:] if name not in self.noise_shape]
        return [*others, LOG_SIGMA, *(name for name in self.theta_names if name in self.noise_shape)]

    @cached_property
    def printed_evidence_names(self) -> list[str]:
        return list(map(self.printed_name, self.evidence_names))

    @cached_property
    def given_theta(self) -> dict[str, float]:
        """The members that are given as numbers, with log σ's intercept in place of σ under a formula."""
        given = {name: setting for name, setting in self.theta.items() if isinstance(setting, float)}
        if self.noise_formula and "sigma" in given:
            centres = zip(self.noise_formula.slopes, self.noise_formula.centres.tolist())
            given[LOG_SIGMA] = math.log(given.pop("sigma")) - sum(given[name] * own for name, own in centres if own)
        return given

    def printed_theta(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        """Every member of θ by its printed name, in each row of parameters, whether it is one of them or a number."""
        given = {name: np.full(len(draws), value) for name, value in self.given_theta.items()}
        return given | dict(zip(self.printed_theta_names[::-1], draws.T[::-1]))

    @cached_property
    def unknown_scales(self) -> dict[str, ScalePrior]:
        return {name: scale for name, scale in self.scales.items() if isinstance(scale, ScalePrior)}

    @cached_property
    def effect_names(self) -> list[str]:
        names = [name for grouping in self.groupings for name in grouping.design.effect_names(grouping.levels)]
        if (taken := set(self.names)).isdisjoint(names):
            return names
        return [f"(1|{name})" if name in taken else name for name in names]

    @cached_property
    def effect_spans(self) -> dict[str, slice]:
        """Where each factor's effects lie among the parameters. They reshape to (column, level)."""
        spans, start = {}, len(self.names)
        for grouping in self.groupings:
            spans[grouping.name] = slice(start, start + grouping.n_effects)
            start += grouping.n_effects
        return spans

    @property
    def n_effects(self) -> int:
        return sum(grouping.n_effects for grouping in self.groupings)

    @property
    def theta_start(self) -> int:
        """The position of θ among the parameters."""
        return len(self.names) + self.n_effects

    @cached_property
    def parameter_names(self) -> list[str]:
        """The rows of a summary, and the columns of draws."""
        return [*self.names, *self.effect_names, *self.printed_theta_names]

    @cached_property
    def levels(self) -> dict[str, Sequence[Level]]:
        return {grouping.name: grouping.levels for grouping in self.groupings}

    @cached_property
    def fixed_effects(self) -> bool:
        return any(grouping.is_fixed for grouping in self.groupings)

    @cached_property
    def absorbing(self) -> str | None:
        """Among fixed effects, the factor that takes the place of the intercept: the one with the most levels."""
        return max(self.levels, key=lambda name: len(self.levels[name])) if self.fixed_effects else None

    @cached_property
    def held_at_zero(self) -> list[int]:
        """The positions of the first effect of each other fixed factor, from which the rest of it is measured."""
        return [span.start for name, span in self.effect_spans.items() if self.absorbing not in (None, name)]

    @property
    def pooled(self) -> tuple[Grouping, ...]:
        """The grouping factors whose effects have a normal prior."""
        return () if self.fixed_effects else self.groupings

    @property
    def weak_priors(self) -> dict[str, Prior]:
        """Those of a curve that were chosen from the data, by printed name."""
        return {}

    @property
    def has_evidence(self) -> bool:
        return not self.improper_priors and not self.weak_priors

    @property
    def improper_priors(self) -> list[str]:
        """What stands in the way of a log evidence: all that is improper but a flat intercept and 1/σ."""
        scales = [
            f"{prior!r} on {name}"
            for name, prior in self.unknown_scales.items()
            if not prior.proper and (name != "sigma" or isinstance(prior, HalfFlat))
        ]
        return scales + [f"Flat() on {name}" for name, prior in self.noise_shape.items() if isinstance(prior, Flat)]

    def likelihood_only(self) -> Self:
        """The same model with every prior flat, within any bounds, so that its mode is the MLE."""
        raise NotImplementedError

    def at_its_limit(self) -> Self:
        """With the family's own parameter infinite, for when that is its best value."""
        own, limit = self.family.parameter, self.family.limit
        if limit is None:
            raise InputError(
                f"The model fits these rows perfectly, so the MLE of {own} is infinite. Use br.fit, or give "
                f"priors={{{own!r}: a number}}."
            )
        scales = {name: scale for name, scale in self.scales.items() if name != own}
        return replace(self, family=FAMILIES[limit], scales=scales)

    def as_normal(self) -> Self:
        """The same terms, with uncensored normal noise."""
        scales = {name: scale for name, scale in self.scales.items() if name != self.family.parameter}
        return replace(self, family=NORMAL, link=IDENTITY, is_censored=False, scales=scales)

    def _with_noise_shape(self, settings: Mapping[str, Any]) -> Self:
        formula, serial = self.noise_formula, self.serial
        if formula:
            formula = formula._replace(slopes={name: settings.get(name, own) for name, own in formula.slopes.items()})
        if serial:
            serial = serial._replace(rho=settings.get(RHO, serial.rho))
        return replace(self, noise_formula=formula, serial=serial)

    def _with_flat_noise(self) -> Self:
        """With no scales but those of the noise, and a flat prior on all that is unknown of it."""
        # Under a formula the parameter is log σ, and 1/σ is flat in that.
        flat = {"sigma": Jeffreys()} if self.noise_formula else {}
        scales: dict[str, Scale] = {
            name: own if isinstance(own, float) else flat.get(name, HalfFlat())
            for name, own in self.noise_scales.items()
        }
        unknown = [name for name, own in self.noise_shape.items() if not isinstance(own, float | Uniform)]
        settings = {name: LKJ(1) if name == RHO else Flat() for name in unknown}
        return replace(self._with_noise_shape(settings), scales=scales)

    def noise_lines(self, model: NoiseModel) -> list[str]:
        """For a printout: the settings of a noise that has a shape."""
        lines = [scale_line(*item) for item in self.noise_scales.items() if self.is_proportional or item[0] != "sigma"]
        if self.noise_formula:
            lines.append(scale_line(LOG_SIGMA, model.noise_slope_setting(LOG_SIGMA, Flat())))
            lines += [scale_line(name, setting) for name, setting in self.noise_formula.slopes.items()]
        if self.serial:
            rho, (lower, _), step = self.serial
            meaning = ", which is ∝ 1 − rho²" if rho == LKJ(2) else ""
            limit = (
                ", above 0 since the times are uneven" if lower == 0 and not isinstance(rho, float | Uniform) else ""
            )
            lines.append(f"{scale_line(RHO, rho)}{meaning}{limit}, for a gap of {step:.6g}")
        return lines


@dataclass(frozen=True)
class LinearLayout(Layout):
    """A linear model's priors by column. The intercept, if any, is column 0."""

    intercept: bool
    blocks: tuple[NormalBlock, ...]
    scaled_prior: ScaledPrior | None = field(default=None, kw_only=True)

    @cached_property
    def has_flat_level(self) -> bool:
        """Whether adding a constant to y only moves a flat intercept, or the fixed effects."""
        return self.fixed_effects or (self.intercept and 0 in self.flat_columns[:1])

    @cached_property
    def flat_columns(self) -> np.ndarray:
        is_flat = np.ones(len(self.names), bool)
        for block in filter(None, [*self.blocks, self.scaled_prior]):
            is_flat[block.columns] = False
        return is_flat.nonzero()[0]

    def conditioned(self, values: Mapping[str, float]) -> Self:
        """The same model with some members of θ given as numbers."""
        return replace(
            self._with_noise_shape(values),
            scales={name: values.get(name, scale) for name, scale in self.scales.items()},
            correlations={name: values.get(name, setting) for name, setting in self.correlations.items()},
        )

    def likelihood_only(self) -> Self:
        if not self.is_gaussian and (self.smooths or self.groupings):
            raise InputError(
                "In this family there is no MLE of groups or smooths, which need their priors. Use br.fit. For terms "
                "with no prior, write C(g) or bs(x, df=5)."
            )
        if self.smooths:
            raise InputError(
                "An MLE has no prior to keep a smooth from following the noise. For mgcv's estimates, use br.fit with "
                'priors="evidence". For a spline with no prior, write bs(x, df=5).'
            )
        if not all(grouping.design.is_intercept_only for grouping in self.groupings):
            raise InputError(
                "An MLE takes groups as fixed effects, which suits only intercepts. For lme4's estimates of varying "
                'slopes, use br.fit with priors="evidence". For a fixed slope in each group, write x:C(g).'
            )
        absorbed = self.intercept and bool(self.groupings)
        return replace(
            self._with_flat_noise(),
            names=self.names[absorbed:],
            intercept=self.intercept and not absorbed,
            blocks=(),
            scaled_prior=None,
            groupings=tuple(replace(grouping, is_fixed=True) for grouping in self.groupings),
        )

    @property
    def improper_priors(self) -> list[str]:
        flat = [self.names[column] for column in self.flat_columns if column or not self.intercept]
        found = [f"Flat() on {listing(flat)}"] if flat else []
        found += [f"Flat() on the effects of {grouping.name!r}" for grouping in self.groupings if grouping.is_fixed]
        return found + super().improper_priors

    def scaled_lines(self) -> list[str]:
        """For a printout: the default priors that are scaled to the columns."""
        if not self.scaled_prior:
            return []
        lines = []
        for column, loads, mean, sd in zip(*self.scaled_prior):
            where = ", with the predictors centred" if np.count_nonzero(loads) > 1 else ""
            lines.append(scale_line(self.names[column], Normal(mean, sd)) + where)
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES - 1 :] = [
                f"{len(lines) - _MOST_LINES + 1:,} more coefficients, each scaled to its column"
            ]
        return lines

    def theta_lines(self, model: Linear) -> list[str]:
        """For a printout: the settings of smooths, groups and the noise's shape, and any in the model's `priors`."""
        of_smooths = [smooth.sd_name for smooth in self.smooths]
        learned = [own.scale for own in self.blocks if own.scale and (model.named_theta or own.scale in of_smooths)]
        lines = [scale_line(name, self.scales[name]) for name in learned]
        lines += [f"{own.name} effects ~ Flat(), absorbing the intercept" for own in self.groupings if own.is_fixed]
        for grouping in self.pooled:
            design = grouping.design
            centres = [f"{name} = {centre:.6g}" for name, centre in zip(design.columns, grouping.centres) if centre]
            for covariance in design.covariances:
                settings = {name: self.scales[name] for name in covariance.sds}
                if covariance.pairs:
                    settings[design.correlation_name] = self.correlations[covariance.pairs[0]]  # type: ignore[assignment]
                for name, setting in settings.items():
                    is_moved = covariance.span.start == 0 and name not in covariance.sds[1:] and setting != EVIDENCE
                    where = f", for the effects at {', '.join(centres)}" if centres and is_moved else ""
                    lines.append(scale_line(name, setting) + where)
        return lines + self.noise_lines(model)


class CurveParameter(NamedTuple):
    """`name` is such as ec50[A], where `shared_name` is ec50 and `level` is A. `is_default` means that it was given no
    prior."""

    name: str
    shared_name: str
    level: str | None
    prior: Prior
    bounds: tuple[float, float]
    start: float | None
    is_default: bool


@dataclass(frozen=True)
class CurveLayout(Layout):
    """A non-linear model's expression over the names of its `members` and the columns `inputs`."""

    tree: Node
    members: tuple[CurveParameter, ...]
    inputs: tuple[str, ...]

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return tuple(own.name for own in self.members)

    @cached_property
    def priors(self) -> tuple[Prior, ...]:
        return tuple(own.prior for own in self.members)

    @cached_property
    def bounds(self) -> tuple[tuple[float, float], ...]:
        return tuple(own.bounds for own in self.members)

    @property
    def weak_priors(self) -> dict[str, Prior]:
        return {name: own.prior for name, own in zip(self.names, self.members) if own.is_default and own.prior.proper}

    def linear_among(self, candidates: Iterable[int]) -> list[int]:
        """The positions of some parameters in which, taken together, the curve is linear."""
        chosen: dict[str, int] = {}
        for at in candidates:
            if expression.degree(self.tree, {*chosen, self.parameters[at]}) <= 1:
                chosen[self.parameters[at]] = at
        return list(chosen.values())

    @cached_property
    def linear_parameters(self) -> list[int]:
        """Those that are unbounded, so that their posterior given the rest is normal."""
        if self.is_reweighted:
            return []
        return self.linear_among(at for at, bounds in enumerate(self.bounds) if bounds == (-math.inf, math.inf))

    def likelihood_only(self) -> Self:
        return replace(self._with_flat_noise(), members=tuple(own._replace(prior=Flat()) for own in self.members))

    def with_weak_priors(self, priors: Mapping[str, Prior]) -> Self:
        """`priors` goes by printed name."""
        members = (
            own._replace(prior=priors[name], bounds=priors[name].support) if name in priors else own
            for name, own in zip(self.names, self.members)
        )
        return replace(self, members=tuple(members))

    @property
    def improper_priors(self) -> list[str]:
        found = [f"{prior!r} on {name!r}" for name, prior in zip(self.names, self.priors) if not prior.proper]
        return found + super().improper_priors

    def prior_lines(self, model: NoiseModel) -> list[str]:
        """For a printout. The levels of a parameter share a line if they share a prior."""
        lines = []
        for name, own in zip(self.names, self.members):
            alike = {other.prior for other in self.members if other.shared_name == own.shared_name}
            label = own.shared_name if own.level is not None and len(alike) == 1 else name
            lines.append(scale_line(label, own.prior) + (", by default" if name in self.weak_priors else ""))
        return [*dict.fromkeys(lines), *self.noise_lines(model)]
