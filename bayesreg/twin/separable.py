"""For NUTS, a curve's linear parameters as standard normal offsets from their posterior given the rest.

Like the stretch of a linear model, this is only a change of variables. It straightens the usual banana.
"""

from typing import Any

from bayesreg.model.expression import evaluate
from bayesreg.model.priors import Normal
from bayesreg.model.resolved import ResolvedCurve

# The graph grows as the cube of their number.
MOST_SEPARATED = 5


def separated(
    xp: Any, functions: Any, model: ResolvedCurve, values: dict[str, Any], y: Any, precision: Any
) -> tuple[dict[str, Any], Any]:
    """The linear parameters and the log Jacobian, where `values` holds their offsets, the rest and the inputs.

    `xp` is PyTensor for the density, and NumPy for the draws. Rows are along the first axis.
    """
    chosen = model.linear_parameters[:MOST_SEPARATED]
    names = [model.parameters[at] for at in chosen]
    zeros = values | dict.fromkeys(names, 0.0)
    base = evaluate(model.tree, zeros, functions)
    columns = [evaluate(model.tree, zeros | {name: 1.0}, functions) - base for name in names]
    lower: dict[tuple[int, int], Any] = {}
    solved: list[Any] = []
    for i, at in enumerate(chosen):
        prior, weighted = model.priors[at], columns[i] * precision
        own, pull = (prior.sd**-2, prior.mu / prior.sd**2) if isinstance(prior, Normal) else (0.0, 0.0)
        for j in range(i + 1):
            total = (weighted * columns[j]).sum(axis=0)
            known = sum(lower[i, k] * lower[j, k] for k in range(j))
            lower[i, j] = xp.sqrt(total * (1 + 1e-12) + own - known) if i == j else (total - known) / lower[j, j]
        pull = pull + (weighted * (y - base)).sum(axis=0)
        solved.append((pull - sum(lower[i, k] * solved[k] for k in range(i))) / lower[i, i])
    found: dict[str, Any] = {}
    for i in reversed(range(len(names))):
        known = sum(lower[k, i] * found[names[k]] for k in range(i + 1, len(names)))
        found[names[i]] = (solved[i] + values[names[i]] - known) / lower[i, i]
    return found, -sum(xp.log(lower[i, i]) for i in range(len(names)))
