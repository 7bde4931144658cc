"""The names that parameters have in PyMC and ArviZ, where they are grouped into arrays."""

from typing import Any, NamedTuple

from bayesreg.model.resolved import Resolved, ResolvedLinear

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


def variables(model: Resolved) -> list[Variable]:
    size = len(model.names)
    if isinstance(model, ResolvedLinear):
        found = [Variable("coef", slice(0, size), "term", list(model.names))] * (size > 0)
        if model.group is not None:
            name, labels = variable_name(model.group), list(map(str, model.levels))
            found.append(Variable(name, slice(size, size + len(labels)), f"{name}_level", labels))
    else:
        taken = ("y", "obs", "chain", "draw", "sample", "sigma", "column")
        found = [Variable(variable_name(name, taken), at) for at, name in enumerate(model.names)]
    first = len(model.parameter_names) - len(model.reported_scales)
    return found + [Variable(variable_name(name, ()), first + at) for at, name in enumerate(model.reported_scales)]


def curve_name(model: Resolved) -> str:
    """The name of the regression function: `mu`, unless a parameter has that."""
    return "mu_y" if "mu" in model.names and not isinstance(model, ResolvedLinear) else "mu"
