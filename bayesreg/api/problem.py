"""A model with its data, and the answer that each side gives to each question about them."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.api.origin import Origin
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.columns import settled
from bayesreg.data.dataset import Dataset, open_dataset
from bayesreg.data.learning import NO_ROWS
from bayesreg.data.noise_units import noise_digest, noise_units
from bayesreg.data.series import last_rows, time_units
from bayesreg.direct.curve import modes as curve_modes
from bayesreg.direct.curve.density import CurveFit
from bayesreg.direct.curve.posterior import corrected, plain_laplace, require_no_plateau
from bayesreg.direct.linear.modes import find_mode
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.direct.linear.propriety import require_mode, require_proper
from bayesreg.direct.linear.ranks import identified_ranks
from bayesreg.direct.solvers.components import Components
from bayesreg.direct.solvers.refine import refine
from bayesreg.direct.solvers.solver import Solver
from bayesreg.direct.solvers.summary import merge, reduce_rows
from bayesreg.errors import InputError, brief
from bayesreg.model.layout import CurveLayout, Layout, LinearLayout
from bayesreg.model.linear import Linear
from bayesreg.model.nonlinear import Nonlinear
from bayesreg.model.resolution import resolve_curve
from bayesreg.results.route import Mode, Route
from bayesreg.results.variables import variables
from bayesreg.twin.compression import Compressed, compress, suits_compression
from bayesreg.twin.description import Description

if TYPE_CHECKING:
    from bayesreg.twin.nuts import Run
    from bayesreg.twin.target import Target


def _with_noise_units(origin: Origin, dataset: Dataset) -> Origin:
    """With what the shape of the noise takes from the rows."""
    basis, rows, units, last = dataset.basis, dataset.rows, origin.units, None
    assert isinstance(basis, FormulaBasis)
    if rows.noise_columns is not None:
        units = units._replace(noise=noise_units(rows.noise_columns, basis.noise_columns))
    if basis.series:
        units = units._replace(time=time_units(rows, basis.series[0], has_by=len(basis.series) > 1))
        last = last_rows(rows.coded_by(origin.summary.levels), dataset.spells_labels)
    return replace(origin, units=units, last=last, digest=noise_digest(rows))


class Problem:
    """A model and its opened data. The twin is imported only by the methods that need it."""

    resolved: Layout

    def __init__(self, model: Any, dataset: Dataset) -> None:
        self.model, self.dataset = model, dataset

    @cached_property
    def origin(self) -> Origin:
        summary = self.dataset.fold(reduce_rows, merge)
        if not summary.n:
            raise InputError(NO_ROWS)
        dataset = self.dataset
        if dataset.spells_labels:
            summary = summary.relabelled({name: settled(levels) for name, levels in summary.levels.items()})
        origin = Origin(self.model, dataset.basis, summary, summary.units, dataset.held, dataset.notes)
        return (
            _with_noise_units(origin, dataset)
            if isinstance(self.model, Linear) and self.model.has_noise_shape
            else origin
        )

    def posterior(self) -> Route:
        raise NotImplementedError

    def chosen_scales(self) -> dict[str, float]:
        return {}

    def for_twin(self, priors: bool = True) -> Any:
        """The model that PyMC is given: conditioned on any "evidence" values, or with no priors."""
        return self.resolved if priors else self.resolved.likelihood_only()

    def description(self) -> Description:
        """What the readable PyMC model is built from."""
        dataset, levels = self.dataset, self.origin.summary.levels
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

        return sample_target(self.resolved, target, self.description().printed_chosen, draws, chains, seed, progress)


class LinearProblem(Problem):
    resolved: LinearLayout

    def __init__(self, model: Linear, dataset: Dataset) -> None:
        super().__init__(model, dataset)
        self.resolved = self.origin.resolve()
        self._posterior: LinearPosterior | None = None

    def solver(self, model: LinearLayout) -> Solver:
        """With a least-squares solution refined, where the rows can be read again."""
        if model.has_noise_shape:
            return Solver(self.origin.summary, model, rows=self.dataset.rows)
        solver = Solver(self.origin.summary, model)
        if not model.blocks and not model.groupings and self.dataset.rereadable:
            identified_ranks(solver)
            if refined := refine(solver, self.dataset.fold):
                return Solver(self.origin.summary, model, refined)
        return solver

    def posterior(self) -> LinearPosterior:
        self._posterior = self._posterior or LinearPosterior(self.solver(self.resolved))
        return self._posterior

    def chosen_scales(self) -> dict[str, float]:
        return self.posterior().chosen if self.resolved.evidence_names else {}

    def for_twin(self, priors: bool = True) -> LinearLayout:
        return self.resolved.conditioned(self.chosen_scales()) if priors else self.resolved.likelihood_only()

    @cached_property
    def compressed(self) -> Compressed:
        return compress(self.resolved, self.dataset.rows)

    def require_proper(self) -> None:
        rows = self.dataset.rows if self.resolved.has_noise_shape else None
        require_proper(Solver(self.origin.summary, self.resolved, rows=rows))

    def sampling_target(self) -> "Target":
        from bayesreg.twin.general import General
        from bayesreg.twin.linear import linear_target

        if suits_compression(self.resolved):
            return linear_target(self.for_twin(), self.compressed, for_sampling=True)
        return General(self.description(), self.for_twin()).target(for_sampling=True)

    def conditional_mode(self, priors: bool) -> tuple[Mode, Components]:
        return find_mode(self.solver(self.for_twin(priors)))

    def direct_mode(self, priors: bool) -> Mode:
        return self.conditional_mode(priors)[0]

    def require_twin_mode(self, priors: bool) -> None:
        if not priors and self.resolved.groupings and not suits_compression(self.resolved):
            raise InputError(
                "PyMC finds the MLE of groups only for a single (1|g) term under plain noise. Leave via out, or write "
                "C(g)."
            )
        require_mode(Solver(self.origin.summary, self.for_twin(priors)), noise_may_vanish=False)

    def twin_mode(self, priors: bool, near: np.ndarray | None = None) -> Mode:
        from bayesreg.twin.general import general_mode
        from bayesreg.twin.linear import linear_mode

        if suits_compression(self.resolved):
            return linear_mode(self.for_twin(priors), self.compressed)
        description, layout = self.description(), self.for_twin(priors)
        if not priors:
            model = self.model.likelihood_only(self.dataset.basis.noise_columns)
            description = description._replace(model=model, variables=variables(layout), chosen={})
        return general_mode(description, layout)


class CurveProblem(Problem):
    resolved: CurveLayout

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
