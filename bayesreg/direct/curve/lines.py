"""A linear model whose noise follows its mean, written as a curve, since no closed form solves it."""

import math
from functools import reduce

from bayesreg.direct.curve.density import OFFSET
from bayesreg.errors import InputError
from bayesreg.model import expression
from bayesreg.model.layout import CurveLayout, CurveParameter, Layout, LinearLayout
from bayesreg.model.nonlinear import MAX_PARAMETERS
from bayesreg.model.priors import Flat, Normal, Prior


def _require_plain_terms(model: LinearLayout) -> None:
    obstacles = {
        "groups": model.groupings,
        "smooths": model.smooths,
        "a prior with an unknown sd or a covariance": [own for own in model.blocks if own.scale or own.cov is not None],
        f"over {MAX_PARAMETERS} coefficients": model.names[MAX_PARAMETERS:],
    }
    if found := [name for name, own in obstacles.items() if own]:
        raise InputError(f"There is no direct route for noise that follows the mean beside {found[0]}. Use br.sample.")


def as_curve(model: Layout) -> CurveLayout:
    """A curve's own layout is returned as it is."""
    if isinstance(model, CurveLayout):
        return model
    assert isinstance(model, LinearLayout)
    _require_plain_terms(model)
    priors: list[Prior] = [Flat()] * len(model.names)
    for block in model.blocks:
        for column, mean, sd in zip(block.columns, block.mean, block.sd):
            priors[column] = Normal(mean, sd)
    # No coefficient's name starts with a space.
    inputs, terms = [f" {name}" for name in model.names[model.intercept :]], list(map(expression.name, model.names))
    for at, name in enumerate(inputs, model.intercept):
        terms[at] = expression.call("multiply", terms[at], expression.name(name))
    inputs.append(OFFSET)
    terms.append(expression.name(OFFSET))
    members = (
        CurveParameter(name, name, None, prior, (-math.inf, math.inf), None, False)
        for name, prior in zip(model.names, priors)
    )
    tree = reduce(lambda total, term: expression.call("add", total, term), terms)
    return CurveLayout(model.names, model.scales, tree, tuple(members), tuple(inputs), serial=model.serial)
