"""A PyMC model's log density and gradient, compiled once for any data of its form."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace, graph_replace

from bayesreg.twin.native import Native, c_density

type Gradient = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Compiled:
    """The density of a point t, which holds the model's vector variable, if any, and then its scalars.

    The scalars are offset + root·t, in PyMC's unconstrained space, so that a caller can whiten them.
    A `change` of variables gives some value variables in terms of themselves and the rest, and its log Jacobian.
    """

    def __init__(
        self,
        model: pm.Model,
        jacobian: bool,
        many_calls: bool = True,
        change: tuple[dict[Any, Any], Any] | None = None,
    ) -> None:
        scalars = [variable for variable in model.value_vars if variable.ndim == 0]
        point, offset, root = pt.dvector("t"), pt.dvector("offset"), pt.dmatrix("root")
        inputs = {variable: variable.type(name=variable.name) for variable in model.data_vars}
        head = point[: -len(scalars)] if scalars else point
        values = {variable: head for variable in model.value_vars if variable.ndim}
        if scalars:
            moved = offset + (root * point[-len(scalars) :]).sum(axis=1)
            values |= {variable: moved[at] for at, variable in enumerate(scalars)}
        logp = model.logp(jacobian=jacobian)
        if change:
            logp = clone_replace(logp, change[0]) + change[1]
        logp = graph_replace(pm.pytensorf.rewrite_pregrad(logp), values | inputs, strict=False)
        self.names = [variable.name for variable in inputs]
        self.function = pm.compile(
            [point, offset, root, *inputs.values()],
            [logp, pytensor.grad(logp, point)],
            mode="NUMBA" if many_calls else "FAST_COMPILE",
            on_unused_input="ignore",
            trust_input=True,
        )
        dimensions = [1, 2, *(variable.ndim for variable in inputs)]
        self.native = c_density(self.function.vm.jit_fn, dimensions) if many_calls else None

    def bind(self, data: Mapping[str, Any], offset: np.ndarray, root: np.ndarray) -> Gradient:
        fixed = [np.asarray(value, dtype=float) for value in (offset, root, *(data[name] for name in self.names))]
        if self.native:
            return Native(self.native, fixed)

        def density(t: np.ndarray) -> tuple[float, np.ndarray]:
            with np.errstate(all="ignore"):
                logp, gradient = self.function(t, *fixed)
            return float(logp), gradient

        return density
