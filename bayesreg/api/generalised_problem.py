"""A linear model whose likelihood is not normal, or is censored."""

from typing import TYPE_CHECKING

import numpy as np

from bayesreg.api.problem import Problem, general_twin_mode
from bayesreg.data.dataset import Dataset
from bayesreg.model.layout import LinearLayout
from bayesreg.model.linear import Linear
from bayesreg.results.route import Mode

if TYPE_CHECKING:
    from bayesreg.twin.target import Target


class GeneralisedProblem(Problem):
    resolved: LinearLayout

    def __init__(self, model: Linear, dataset: Dataset) -> None:
        super().__init__(model, dataset)
        self.resolved = self.origin.resolve()

    def require_proper(self) -> None:
        pass

    def require_twin_mode(self, priors: bool) -> None:
        pass

    def sampling_target(self) -> "Target":
        from bayesreg.twin.general import General

        return General(self.description(), self.resolved).target(for_sampling=True)

    def twin_mode(self, priors: bool, near: np.ndarray | None = None) -> Mode:
        return general_twin_mode(self, priors)
