"""A model with its data, and the answer that each side gives to each question about them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.data.basis import FormulaBasis
from bayesreg.data.columns import as_fitted, level_key, require_no_misspelt_group, settled
from bayesreg.data.dataset import Basis, Dataset, Model, open_dataset
from bayesreg.data.learning import NO_ROWS
from bayesreg.direct.curve import modes as curve_modes
from bayesreg.direct.curve.density import CurveFit
from bayesreg.direct.curve.posterior import corrected, plain_laplace, require_no_plateau
from bayesreg.direct.linear.components import Components
from bayesreg.direct.linear.form import Form
from bayesreg.direct.linear.modes import find_mode
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.direct.linear.propriety import heavy_rays, require_identified, require_mode
from bayesreg.direct.linear.refine import refine
from bayesreg.direct.linear.summary import Summary, merge, reduce_rows
from bayesreg.errors import InputError, brief
from bayesreg.model.linear import Linear
from bayesreg.model.noise import RowValues
from bayesreg.model.nonlinear import Nonlinear
from bayesreg.model.resolved import Resolved, ResolvedCurve, ResolvedLinear, resolve_curve, resolve_linear
from bayesreg.results.route import Mode, Route
from bayesreg.results.variables import variables

if TYPE_CHECKING:
    from bayesreg.twin.compression import Compressed
    from bayesreg.twin.nuts import Run
    from bayesreg.twin.readable import Description
    from bayesreg.twin.target import Target


@dataclass
class Origin:
    """What a fit remembers. `held` refers to its rows, and `response_sd` set the default group prior.

    `set_aside` says which lines of its files were not rows.
    """

    model: Model
    basis: Basis
    summary: Summary
    response_sd: float
    held: Any = None
    set_aside: Sequence[str] = ()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"held": None}  # A pickled fit must not carry the training rows away.

    def resolve(self) -> Any:
        model, basis = self.model, self.basis
        if isinstance(model, Nonlinear):
            assert isinstance(basis, FormulaBasis)
            return resolve_curve(model, basis.text, basis.columns)
        return resolve_linear(
            model, basis.columns, basis.terms, basis.group, self.summary.levels or (), self.response_sd
        )

    def _with_fitted_labels(self, summary: Summary) -> Summary:
        """Other rows' groups, read as the fitted ones were."""
        if summary.levels is None or self.summary.levels is None:
            return summary
        labels, spelling = as_fitted(summary.levels, self.summary.levels), dict[str, Any]()
        for spelt, label in zip(summary.levels, labels):
            if (other := spelling.setdefault(level_key(label), spelt)) != spelt:
                raise InputError(
                    f"{self.basis.group!r} has both {other!r} and {spelt!r}, but the fit read its labels as numbers. "
                    "Spell them alike or, if they differ, fit all the rows together."
                )
        return summary.relabelled(labels)

    def dataset(self, data: Any, purpose: str) -> Dataset:
        """The fit's own rows, as held or as given, once they are seen to be the same."""
        if data is None and self.held is None:
            raise InputError(f"{purpose} needs the rows, which this fit does not hold. Pass them as data=….")
        noise = self.model.row_noise
        if noise and isinstance(noise[1], RowValues) and not len(noise[1].values):
            raise InputError(f"{purpose} needs the array of {noise[0]}, which is not kept. Fit with a column's name.")
        changed = "The rows have changed since the fit" if data is None else "These are not the rows that were fitted"
        try:
            dataset = open_dataset(self.model, self.held if data is None else data, self.basis, in_memory=True)
            found = self._with_fitted_labels(reduce_rows(dataset.rows))
        except InputError as error:
            raise InputError(f"{changed}: {error}") from None
        if not self.summary.matches(found):
            raise InputError(
                f"{changed} ({self.summary.n:,} then, {found.n:,} now). {purpose} needs the same rows, as data=…."
            )
        return dataset

    def extended(self, more: Any, row_noise: Any) -> "Origin":
        model = self.model
        if model.row_noise and isinstance(model.row_noise[1], RowValues):
            if row_noise is None:
                raise InputError(
                    f"The model's {model.row_noise[0]} were an array, so update needs {model.row_noise[0]}=…."
                )
            model = model.without_row_values()
        dataset = open_dataset(self.model, more, self.basis, row_noise)
        extra = self._with_fitted_labels(dataset.fold(reduce_rows, merge))
        require_no_misspelt_group(str(self.basis.group), extra.levels or (), self.summary.levels or ())
        set_aside = list(dict.fromkeys([*self.set_aside, *dataset.notes]))
        return replace(self, model=model, summary=merge(self.summary, extra), held=None, set_aside=set_aside)


class Problem:
    """A model and its opened data. The twin is imported only by the methods that need it."""

    resolved: Resolved

    def __init__(self, model: Any, dataset: Dataset) -> None:
        self.model, self.dataset = model, dataset

    @cached_property
    def origin(self) -> Origin:
        summary = self.dataset.fold(reduce_rows, merge)
        if not summary.n:
            raise InputError(NO_ROWS)
        dataset = self.dataset
        if summary.levels and dataset.spells_labels:
            summary = summary.relabelled(settled(summary.levels))
        return Origin(self.model, dataset.basis, summary, summary.response_sd, dataset.held, dataset.notes)

    def posterior(self) -> Route:
        raise NotImplementedError

    def chosen_scales(self) -> dict[str, float]:
        return {}

    def for_twin(self, priors: bool = True) -> Any:
        """The model that PyMC is given: conditioned on any "evidence" values, or with no priors."""
        return self.resolved if priors else self.resolved.likelihood_only()

    def description(self) -> "Description":
        """What the readable PyMC model is built from."""
        from bayesreg.twin.readable import Description

        dataset, levels = self.dataset, self.origin.summary.levels or ()
        return Description(
            self.model, dataset.basis, dataset.rows, variables(self.for_twin()), levels, self.chosen_scales()
        )

    def sampling_target(self) -> "Target":
        raise NotImplementedError

    def direct_mode(self, priors: bool) -> Mode:
        raise NotImplementedError

    def require_twin_mode(self, priors: bool) -> None:
        """Refuse an optimum that PyMC's density does not have, such as one at σ = 0."""
        raise NotImplementedError

    def twin_mode(self, priors: bool, near: np.ndarray | None = None) -> Mode:
        raise NotImplementedError

    def sample(self, target: "Target", draws: int, chains: int, seed: int | None, progress: bool | None) -> "Run":
        from bayesreg.twin.nuts import sample_target

        return sample_target(self.resolved, target, self.chosen_scales(), draws, chains, seed, progress)


class LinearProblem(Problem):
    resolved: ResolvedLinear

    def __init__(self, model: Linear, dataset: Dataset) -> None:
        super().__init__(model, dataset)
        self.resolved = self.origin.resolve()
        self._posterior: LinearPosterior | None = None

    def form(self, model: ResolvedLinear) -> Form:
        form = Form(self.origin.summary, model)
        if not model.blocks and model.group is None and self.dataset.rereadable:
            require_identified(form)
            if refined := refine(form, self.dataset.fold):
                return Form(form.summary, model, refined)
        return form

    def posterior(self) -> LinearPosterior:
        self._posterior = self._posterior or LinearPosterior(self.form(self.resolved))
        return self._posterior

    def chosen_scales(self) -> dict[str, float]:
        return self.posterior().chosen if "evidence" in self.resolved.scales.values() else {}

    def for_twin(self, priors: bool = True) -> ResolvedLinear:
        return self.resolved.conditioned(self.chosen_scales()) if priors else self.resolved.likelihood_only()

    @cached_property
    def compressed(self) -> "Compressed":
        from bayesreg.twin.compression import compress

        return compress(self.resolved, self.dataset.rows)

    def require_proper(self) -> None:
        heavy_rays(Form(self.origin.summary, self.resolved))

    def sampling_target(self) -> "Target":
        from bayesreg.twin.linear import linear_target

        return linear_target(self.for_twin(), self.compressed, for_sampling=True)

    def conditional_mode(self, priors: bool) -> tuple[Mode, Components]:
        return find_mode(self.form(self.for_twin(priors)))

    def direct_mode(self, priors: bool) -> Mode:
        return self.conditional_mode(priors)[0]

    def require_twin_mode(self, priors: bool) -> None:
        require_mode(Form(self.origin.summary, self.for_twin(priors)), noise_may_vanish=False)

    def twin_mode(self, priors: bool, near: np.ndarray | None = None) -> Mode:
        from bayesreg.twin.linear import linear_mode

        return linear_mode(self.for_twin(priors), self.compressed)


class CurveProblem(Problem):
    resolved: ResolvedCurve

    def __init__(self, model: Nonlinear, dataset: Dataset, starts: int = 1) -> None:
        super().__init__(model, dataset)
        assert isinstance(dataset.basis, FormulaBasis)
        self.resolved, self.starts = resolve_curve(model, dataset.basis.text, dataset.basis.columns), starts

    def curve_fit(self, priors: bool) -> CurveFit:
        return CurveFit(self.for_twin(priors), self.dataset.rows)

    @cached_property
    def _approximation(self) -> tuple[Any, ...]:
        """The fit, its mode and Laplace's posterior there, once the posterior is seen to be proper."""
        fit = self.curve_fit(priors=True)
        mode = curve_modes.find_modes(fit, self.starts)[0]
        laplace = plain_laplace(fit, mode)
        require_no_plateau(fit, mode, laplace)
        return fit, mode, laplace

    def require_proper(self) -> None:
        self.posterior(correct=False)

    def posterior(self, correct: bool = True) -> Route:
        return corrected(*self._approximation) if correct else self._approximation[2]

    def sampling_target(self) -> "Target":
        _, mode, laplace = self._approximation
        from bayesreg.twin.curve import curve_target

        return curve_target(
            self.description(), self.resolved, mode.theta, for_sampling=True, is_bent=not laplace.is_confirmed
        )

    def direct_mode(self, priors: bool) -> Mode:
        fit = self.curve_fit(priors)
        return curve_modes.find_modes(fit, self.starts)[0].as_mode(fit)

    def require_twin_mode(self, priors: bool) -> None:
        curve_modes.require_start(self.curve_fit(priors))

    def twin_mode(self, priors: bool, near: np.ndarray | None = None) -> Mode:
        from bayesreg.twin.curve import curve_mode

        fit, description = self.curve_fit(priors), self.description()
        if not priors:
            description = description._replace(model=self.model.likelihood_only())
        return curve_mode(description, fit.model, fit.start if near is None else near, is_near=near is not None)


def pose(model: Any, data: Any, starts: int = 1, in_memory: bool = False) -> LinearProblem | CurveProblem:
    """Open the data. `in_memory` is for questions that need the rows themselves, and not only their summary."""
    if not isinstance(model, Linear | Nonlinear):
        raise InputError(
            f'The model must be such as br.Linear("y ~ x") or br.Nonlinear(…), but got {brief(model, 60)}.'
        )
    if isinstance(model, Nonlinear):
        return CurveProblem(model, open_dataset(model, data, in_memory=True), starts)
    if starts != 1:
        raise InputError("starts is for non-linear models. A linear model needs no start.")
    return LinearProblem(model, open_dataset(model, data, in_memory=in_memory))
