"""For NUTS, a curve's linear parameters as standard normal offsets from their posterior given the rest.

Like the stretch of a linear model, this is only a change of variables. It straightens the usual banana.
"""

from typing import Any

from bayesreg.model.expression import evaluate
from bayesreg.model.layout import CurveLayout
from bayesreg.model.priors import Normal
from bayesreg.twin.offsets import from_offsets

# The graph grows as the cube of their number.
MOST_SEPARATED = 5


def separated(
    xp: Any, functions: Any, model: CurveLayout, values: dict[str, Any], y: Any, precision: Any
) -> tuple[dict[str, Any], Any]:
    """The linear parameters and the log Jacobian, where `values` holds their offsets, the rest and the inputs.

    `xp` is PyTensor for the density, and NumPy for the draws. Rows are along the first axis.
    """
    chosen = model.linear_parameters[:MOST_SEPARATED]
    names = [model.parameters[at] for at in chosen]
    zeros = values | dict.fromkeys(names, 0.0)
    base = evaluate(model.tree, zeros, functions)
    columns = [evaluate(model.tree, zeros | {name: 1.0}, functions) - base for name in names]
    precisions: dict[tuple[int, int], Any] = {}
    pulls = []
    for i, at in enumerate(chosen):
        prior, weighted = model.priors[at], columns[i] * precision
        own, pull = (prior.sd**-2, prior.mu / prior.sd**2) if isinstance(prior, Normal) else (0.0, 0.0)
        precisions |= {(i, j): (weighted * columns[j]).sum(axis=0) for j in range(i + 1)}
        precisions[i, i] = precisions[i, i] * (1 + 1e-12) + own
        pulls.append(pull + (weighted * (y - base)).sum(axis=0))
    found, log_jacobian = from_offsets(xp, precisions, pulls, [values[name] for name in names])
    return dict(zip(names, found)), log_jacobian
