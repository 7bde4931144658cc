"""A linear model whose likelihood is not normal, or is censored."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesreg.api.problem import Problem, require_finite
from bayesreg.api.separation import separation_error
from bayesreg.data.dataset import Dataset
from bayesreg.direct.generalised.estimates import Optimum, find_optimum, log_joint
from bayesreg.direct.generalised.modes import Runaway, find_modes, joint_density
from bayesreg.direct.generalised.posterior import by_weights, require_within_reach
from bayesreg.direct.generalised.propriety import require_identified, tails_of
from bayesreg.model.layout import LinearLayout
from bayesreg.model.linear import Linear
from bayesreg.results.route import Mode, Route


class GeneralisedProblem(Problem):
    resolved: LinearLayout

    def __init__(self, model: Linear, dataset: Dataset) -> None:
        super().__init__(model, dataset)
        self.resolved = self.origin.resolve()

    @contextlib.contextmanager
    def _searching(self, priors: bool) -> Iterator[None]:
        """Puts any separation in words."""
        try:
            yield
        except Runaway as runaway:
            raise separation_error(runaway, self.for_twin(priors), self.dataset, self.origin.summary, priors) from None

    def require_proper(self) -> None:
        layout, rows, summary = self.resolved, self.dataset.rows, self.origin.summary
        tails_of(layout, rows, summary)
        if len(layout.flat_columns):
            # Effects with a normal prior cannot keep a flat coefficient from infinity, so they are left out.
            of_groups = {name for own in layout.groupings for name in own.design.sd_names}
            scales = {name: own for name, own in layout.scales.items() if name not in of_groups}
            plain = replace(layout, groupings=(), correlations={}, scales=scales)
            with self._searching(priors=True):
                find_modes(joint_density(plain, replace(rows, groups={}), summary, True), tolerance=1e-2)

    def posterior(self, correct: bool = True) -> Route:
        layout, rows, summary = self.resolved, self.dataset.rows, self.origin.summary
        df, notes = tails_of(layout, rows, summary)
        require_within_reach(layout)
        with self._searching(priors=True):
            return by_weights(joint_density(layout, rows, summary, for_integration=True), df, notes)

    def log_joint(self, points: np.ndarray) -> np.ndarray:
        return log_joint(self.resolved, self.dataset.rows, points)

    def optimum(self, priors: bool) -> Optimum:
        layout = self.for_twin(priors)
        require_identified(layout, self.origin.summary)
        with self._searching(priors):
            return find_optimum(layout, self.dataset.rows, self.origin.summary)

    def direct_mode(self, priors: bool) -> Mode:
        mode = self.optimum(priors).modes[0]
        require_finite(mode.model, self.resolved)
        return mode

    def require_twin_mode(self, priors: bool) -> None:
        self.direct_mode(priors)
