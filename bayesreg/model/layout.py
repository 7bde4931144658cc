"""The named parameters of one fit, with their priors: the description that both sides read.

They come in one order everywhere: the coefficients, then the effects of each grouping factor, then θ. θ is all that is
unknown besides: σ, the other sds, and then the correlations.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesreg.errors import InputError, listing
from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.model.groups import GroupDesign, Level
from bayesreg.model.linear import Linear
from bayesreg.model.noise import scale_line
from bayesreg.model.priors import EVIDENCE, Correlation, Flat, HalfFlat, Prior, Scale, ScalePrior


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


@dataclass(frozen=True)
class Layout:
    """The parameters of a fit. `names` are the coefficients'. `scales` always holds σ, which is 1 under `noise_sd`."""

    names: tuple[str, ...]
    scales: dict[str, Scale]
    correlations: dict[str, Correlation] = field(default_factory=dict, kw_only=True)
    groupings: tuple[Grouping, ...] = field(default=(), kw_only=True)

    @cached_property
    def theta(self) -> dict[str, Scale | Correlation]:
        """The setting of every sd and correlation, those that are given as numbers included."""
        return {**self.scales, **self.correlations}

    @cached_property
    def theta_names(self) -> list[str]:
        """The members of θ that are parameters: all but those given as numbers."""
        return [name for name, setting in self.theta.items() if not isinstance(setting, float)]

    @cached_property
    def evidence_names(self) -> list[str]:
        return [name for name, setting in self.theta.items() if isinstance(setting, str)]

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
        return [*self.names, *self.effect_names, *self.theta_names]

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
class LinearLayout(Layout):
    """A linear model's priors by column. The intercept, if any, is column 0."""

    intercept: bool
    blocks: tuple[NormalBlock, ...]

    @cached_property
    def has_flat_level(self) -> bool:
        """Whether adding a constant to y only moves a flat intercept, or the fixed effects."""
        return self.fixed_effects or (self.intercept and 0 in self.flat_columns[:1])

    @cached_property
    def flat_columns(self) -> np.ndarray:
        is_flat = np.ones(len(self.names), bool)
        for block in self.blocks:
            is_flat[block.columns] = False
        return is_flat.nonzero()[0]

    def conditioned(self, values: Mapping[str, float]) -> Self:
        """The same model with some members of θ given as numbers."""
        return replace(
            self,
            scales={name: values.get(name, scale) for name, scale in self.scales.items()},
            correlations={name: values.get(name, setting) for name, setting in self.correlations.items()},
        )

    def likelihood_only(self) -> Self:
        if not all(grouping.design.is_intercept_only for grouping in self.groupings):
            raise InputError(
                "An MLE takes groups as fixed effects, which suits only intercepts. For lme4's estimates of varying "
                'slopes, use br.fit with priors="evidence". For a fixed slope in each group, write x:C(g).'
            )
        absorbed = self.intercept and bool(self.groupings)
        return replace(
            self,
            names=self.names[absorbed:],
            scales=self._likelihood_scales(),
            intercept=self.intercept and not absorbed,
            blocks=(),
            groupings=tuple(replace(grouping, is_fixed=True) for grouping in self.groupings),
        )

    @property
    def improper_priors(self) -> list[str]:
        flat = [self.names[column] for column in self.flat_columns if column or not self.intercept]
        found = [f"Flat() on {listing(flat)}"] if flat else []
        found += [f"Flat() on the effects of {grouping.name!r}" for grouping in self.groupings if grouping.is_fixed]
        return found + super().improper_priors

    def theta_lines(self, model: Linear) -> list[str]:
        """For a printout: the settings of grouped terms, and any that the model's `priors` gives to other sds."""
        learned = [block.scale for block in self.blocks if block.scale and model.named_theta]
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
        return lines


@dataclass(frozen=True)
class CurveLayout(Layout):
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
