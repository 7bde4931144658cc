"""A model that no closed form solves: a curve, or a line whose noise follows its mean."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesreg.api.origin import Origin
from bayesreg.api.problem import Problem, noise_units_of, require_finite
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.dataset import Dataset, Model
from bayesreg.direct.curve.density import CurveFit
from bayesreg.direct.curve.determinacy import exact_optimum, find_modes
from bayesreg.direct.curve.laplace import plain_laplace
from bayesreg.direct.curve.lines import as_curve
from bayesreg.direct.curve.modes import require_enough_rows, require_start
from bayesreg.direct.curve.posterior import by_weights
from bayesreg.direct.curve.survey import Survey
from bayesreg.direct.linear.propriety import require_proper
from bayesreg.direct.solvers.solver import Solver
from bayesreg.model.layout import CurveLayout, LinearLayout
from bayesreg.model.linear import Linear
from bayesreg.model.nonlinear import Nonlinear
from bayesreg.model.resolution import Units, resolve_curve
from bayesreg.optimise.search import POLISHED
from bayesreg.results.route import Mode, Route
from bayesreg.twin.description import Description

if TYPE_CHECKING:
    from bayesreg.twin.nuts import Run
    from bayesreg.twin.target import Target


class SearchedProblem(Problem):
    """The direct side's answers. `starts` is as the user gave it."""

    def __init__(self, model: Model, dataset: Dataset, starts: int | None) -> None:
        super().__init__(model, dataset)
        self.starts = starts

    @np.errstate(all="ignore")
    def curve_fit(self, priors: bool) -> CurveFit:
        # An estimate may find its intervals long after the user has changed their own array.
        rows = replace(self.dataset.rows, y=self.dataset.rows.y.copy())
        return CurveFit(as_curve(self.for_twin(priors)), rows)

    @cached_property
    @np.errstate(all="ignore")
    def survey(self) -> Survey:
        """From here on, the problem has any weak priors that this chose."""
        survey = Survey(self.curve_fit(priors=True), self.starts)
        if weak := survey.fit.model.weak_priors:
            self.resolved = survey.fit.model
        units = self.origin.units._replace(weak_priors=weak)
        self.origin: Origin = replace(self.origin, units=units, notes=survey.all_notes)
        return survey

    @np.errstate(all="ignore")
    def posterior(self, correct: bool = True) -> Route:
        survey = self.survey
        if survey.confirmed:
            return survey.confirmed
        if correct or self.resolved.has_noise_shape:
            return by_weights(survey, self.resolved)
        return plain_laplace(survey.best)

    def log_joint(self, points: np.ndarray) -> np.ndarray:
        return self.survey.fit.log_joint(points)

    @np.errstate(all="ignore")
    def direct_mode(self, priors: bool) -> Mode:
        mode = (
            exact_optimum(self.survey.best)
            if priors
            else find_modes(self.curve_fit(priors), self.starts or POLISHED)[0]
        )
        require_finite(mode.fit.model, self.resolved)
        return Mode(self.for_twin(priors), mode.values, mode.rss)


class CurveProblem(SearchedProblem):
    resolved: CurveLayout

    def __init__(self, model: Nonlinear, dataset: Dataset, starts: int | None) -> None:
        super().__init__(model, dataset, starts)
        basis = dataset.basis
        assert isinstance(basis, FormulaBasis)
        units = noise_units_of(model, dataset, Units())
        self.resolved = self.as_given = resolve_curve(model, basis.text, basis, basis.levels, units)

    def require_proper(self) -> None:
        _ = self.survey

    @np.errstate(all="ignore")
    def _target(self, at: int) -> "Target":
        from bayesreg.twin.curve import curve_target

        region, is_bent = self.survey.basins[at].region, not self.survey.confirmed
        return curve_target(self.description(), self.resolved, region, for_sampling=True, is_bent=is_bent)

    def sampling_target(self) -> "Target":
        """That of the highest mode."""
        return self._target(0)

    def sample(self, target: "Target", draws: int, chains: int, seed: int | None, progress: bool | None) -> "Run":
        from bayesreg.twin.mixing import sample_each

        regions = [basin.region for basin in self.survey.basins]
        if len(regions) == 1:
            return super().sample(target, draws, chains, seed, progress)
        targets = [target, *map(self._target, range(1, len(regions)))]
        return sample_each(self.resolved, targets, regions, draws, chains, seed, progress)

    @np.errstate(all="ignore")
    def require_twin_mode(self, priors: bool) -> None:
        (require_start if self.starts == 1 else require_enough_rows)(self.curve_fit(priors))

    def description_as_given(self) -> Description:
        return self.description()._replace(weak_priors={})

    def twin_mode(self, priors: bool, near: np.ndarray | None = None) -> Mode:
        from bayesreg.twin.curve import curve_mode
        from bayesreg.twin.searching import rough_mode

        description, layout = self.description(), self.for_twin(priors)
        if not priors:
            flat = self.model.likelihood_only(self.dataset.basis.noise_columns)
            description, layout = description._replace(model=flat, weak_priors={}), self.as_given.likelihood_only()
        if near is None:
            near = rough_mode(description, layout, self.curve_fit(priors).start, is_local=self.starts == 1)
        return curve_mode(description, layout, near)

    def for_twin(self, priors: bool = True) -> CurveLayout:
        return self.resolved if priors else self.as_given.likelihood_only()


class ProportionalProblem(SearchedProblem):
    resolved: LinearLayout

    def __init__(self, model: Linear, dataset: Dataset) -> None:
        super().__init__(model, dataset, None)
        self.resolved = self.origin.resolve()

    def require_proper(self) -> None:
        """As it would be under plain noise of a known size, since the noise's own priors are proper by default."""
        scales = {name: own for name, own in self.resolved.scales.items() if name not in self.resolved.noise_scales}
        plain = replace(self.resolved, scales={"sigma": 1.0} | scales, serial=None)
        require_proper(Solver(self.origin.summary, plain))

    def posterior(self, correct: bool = True) -> Route:
        self.require_proper()
        return super().posterior()

    def require_twin_mode(self, priors: bool) -> None:
        as_curve(self.for_twin(priors))
