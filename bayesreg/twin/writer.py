"""Declares the scalars and the data of one description in the current PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from bayesreg.model.priors import Prior, Scale, ScalePrior
from bayesreg.results.variables import variable_name
from bayesreg.twin.description import Description
from bayesreg.twin.priors import random_variable

type Tensor = TensorVariable | np.float64 | np.ndarray


class Writer:
    """`options` go to each variable that has bounds."""

    def __init__(self, description: Description, options: dict[str, Any]) -> None:
        self.description, self.options = description, options
        self.basis, self.rows = description.basis, description.rows
        self.taken = [variable.name for variable in description.variables]

    def scale(self, name: str, scale: Scale, suffix: str = "") -> Tensor:
        if isinstance(scale, ScalePrior):
            return random_variable(variable_name(name, ()) + suffix, scale, **self.options)
        if scale == "evidence":
            return np.float64(self.description.chosen[name])
        return np.float64(scale)

    def member(self, name: str, setting: Prior | float | str) -> Tensor:
        """Of the noise's shape, under its printed name."""
        if isinstance(setting, Prior):
            options = self.options if setting.support != (-np.inf, np.inf) else {}
            return random_variable(variable_name(name, ()), setting, **options)
        return np.float64(self.description.printed_chosen[name] if isinstance(setting, str) else setting)

    def per_row(self, name: str, values: np.ndarray | None) -> TensorVariable:
        name = variable_name(name, (*self.taken, "y", "obs", "chain", "draw", "column", "mu", "mu_y"))
        self.taken.append(name)
        return pm.Data(name, values, dims="obs")
