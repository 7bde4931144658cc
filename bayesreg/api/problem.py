"""A model with its data, and the answer that each side gives to each question about them."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.api.origin import Origin
from bayesreg.data.columns import settled
from bayesreg.data.dataset import Dataset, Model
from bayesreg.data.learning import NO_ROWS
from bayesreg.data.noise_units import noise_digest, noise_units, typical_size
from bayesreg.data.series import last_rows, time_units
from bayesreg.direct.generalised.defaults import with_scaled_prior
from bayesreg.direct.linear.modes import find_mode
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.direct.linear.propriety import require_mode, require_proper
from bayesreg.direct.linear.ranks import identified_ranks
from bayesreg.direct.solvers.components import Components
from bayesreg.direct.solvers.refine import refine
from bayesreg.direct.solvers.solver import Solver
from bayesreg.direct.solvers.summary import merge, reduce_rows
from bayesreg.errors import InputError
from bayesreg.model.layout import Layout, LinearLayout
from bayesreg.model.linear import Linear
from bayesreg.model.resolution import Units
from bayesreg.results.route import Mode, Route
from bayesreg.results.variables import variables
from bayesreg.twin.compression import Compressed, compress, suits_compression
from bayesreg.twin.description import Description

if TYPE_CHECKING:
    from bayesreg.twin.nuts import Run
    from bayesreg.twin.target import Target


def noise_units_of(model: Model, dataset: Dataset, units: Units) -> Units:
    """With what the shape of the noise takes from the rows."""
    if not model.has_noise_shape:
        return units
    basis, rows = dataset.basis, dataset.rows
    if rows.noise_columns is not None:
        units = units._replace(noise=noise_units(rows.noise_columns, basis.noise_columns))
    if model.correlation:
        units = units._replace(time=time_units(rows, model.correlation.time, has_by=bool(model.correlation.by)))
    return units._replace(response_size=typical_size(rows.y)) if model.is_proportional else units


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
        units = noise_units_of(self.model, dataset, summary.units)
        if isinstance(self.model, Linear) and not self.model.likelihood.has_sigma:
            units = with_scaled_prior(units, self.model, dataset.basis, dataset.rows, summary)
        origin = Origin(self.model, dataset.basis, summary, units, dataset.held, dataset.notes)
        if self.model.correlation:
            origin.last = last_rows(dataset.rows.coded_by(summary.levels), dataset.spells_labels)
        if self.model.has_noise_shape:
            origin.digest = noise_digest(dataset.rows)
        return origin

    def posterior(self, correct: bool = True) -> Route:
        raise NotImplementedError

    def require_proper(self) -> None:
        raise NotImplementedError

    def log_joint(self, points: np.ndarray) -> np.ndarray:
        """The direct side's log p(y, parameters), at each row of them."""
        raise NotImplementedError

    def chosen_scales(self) -> dict[str, float]:
        return {}

    def for_twin(self, priors: bool = True) -> Any:
        """The model that PyMC is given: conditioned on any "evidence" values, or with no priors."""
        return self.resolved if priors else self.resolved.likelihood_only()

    def description(self) -> Description:
        """What the readable PyMC model is built from."""
        dataset, origin, chosen = self.dataset, self.origin, self.chosen_scales()
        named = variables(self.for_twin())
        return Description(
            self.model, dataset.basis, dataset.rows, named, origin.summary.levels, chosen, origin.units.weak_priors
        )

    def sampling_target(self) -> "Target":
        """By default the twin's general form, which suits any linear model."""
        from bayesreg.twin.general import General

        return General(self.description(), self.for_twin()).target(for_sampling=True)

    def direct_mode(self, priors: bool) -> Mode:
        raise NotImplementedError

    def require_twin_mode(self, priors: bool) -> None:
        """Refuse an optimum that PyMC's density does not have, such as one at σ = 0."""
        raise NotImplementedError

    def twin_mode(self, priors: bool, near: np.ndarray | None = None) -> Mode:
        from bayesreg.twin.general import general_mode

        description, layout = self.description(), self.for_twin(priors)
        if not priors:
            model = self.model.likelihood_only(self.dataset.basis.noise_columns)
            description = description._replace(model=model, variables=variables(layout), chosen={})
        return general_mode(description, layout)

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

    def posterior(self, correct: bool = True) -> LinearPosterior:
        self._posterior = self._posterior or LinearPosterior(self.solver(self.resolved))
        return self._posterior

    def log_joint(self, points: np.ndarray) -> np.ndarray:
        return self.posterior().log_density(points) + self.posterior().log_normaliser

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
        from bayesreg.twin.linear import linear_target

        if suits_compression(self.resolved):
            return linear_target(self.for_twin(), self.compressed, for_sampling=True)
        return super().sampling_target()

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
        from bayesreg.twin.linear import linear_mode

        if suits_compression(self.resolved):
            return linear_mode(self.for_twin(priors), self.compressed)
        return super().twin_mode(priors)


def require_finite(found: Layout, layout: Layout) -> None:
    """Refuse an optimum that lies in the limit of the layout's family."""
    if found.family != layout.family:
        raise InputError(
            f"The best {layout.family.parameter} is infinite, which no optimiser can reach. Leave via out."
        )
