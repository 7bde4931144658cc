"""The names that parameters have in PyMC and ArviZ, where they are grouped into arrays."""

from typing import Any, NamedTuple

from bayesreg.model.groups import INTERCEPT, GroupDesign, level_text
from bayesreg.model.layout import Layout, LinearLayout

_TAKEN = (
    "y",
    "mu",
    "X",
    "obs",
    "term",
    "chain",
    "draw",
    "sample",
    "coef",
    "sigma",
    "coef_sd",
    "weights",
    "group",
    "column",
)


class Variable(NamedTuple):
    """`at` is the position among a fit's parameter names: a slice for an array, with its `dim` and `labels`."""

    name: str
    at: int | slice
    dim: str | None = None
    labels: Any = None


def variable_name(name: str, taken: tuple[str, ...] = _TAKEN) -> str:
    """A name that xarray accepts, that PyMC gives no meaning to, and that is not one of ours."""
    name = name.replace("/", "∕").replace("::", "∷")
    return f"`{name}`" if name in taken or name.endswith("__") or name.strip(".") == "" else name


def effect_variables(design: GroupDesign) -> list[str]:
    """One array over the levels for each column: g for the intercept, and g[x] for a slope."""
    return [variable_name(design.name if own == INTERCEPT else f"{design.name}[{own}]") for own in design.columns]


def level_dim(design: GroupDesign) -> str:
    return f"{variable_name(design.name)}_level"


def variables(model: Layout) -> list[Variable]:
    found = []
    if not isinstance(model, LinearLayout):
        taken = ("y", "obs", "chain", "draw", "sample", "sigma", "column")
        found = [Variable(variable_name(name, taken), at) for at, name in enumerate(model.names)]
    elif model.names:
        found.append(Variable("coef", slice(0, len(model.names)), "term", list(model.names)))
    for grouping in model.groupings:
        labels, start = list(map(level_text, grouping.levels)), model.effect_spans[grouping.name].start
        for name in effect_variables(grouping.design):
            found.append(Variable(name, slice(start, start + len(labels)), level_dim(grouping.design), labels))
            start += len(labels)
    return found + [
        Variable(variable_name(name, ()), at) for at, name in enumerate(model.printed_theta_names, model.theta_start)
    ]


def curve_name(model: Layout) -> str:
    """The name of the regression function: `mu`, unless a parameter has that."""
    return "mu_y" if "mu" in model.names and not isinstance(model, LinearLayout) else "mu"
