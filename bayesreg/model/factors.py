"""The factors that a formula multiplies: columns, arithmetic, and calls to transforms."""

import ast
import re
from typing import Any, NamedTuple

from bayesreg.arguments import count
from bayesreg.errors import InputError, brief
from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.names import normal_text

MAX_COLUMNS = 5_000
MAX_DEGREE = 50


_BOUNDS: dict[str, Any] = {"lower_bound": None, "upper_bound": None}
_CUBIC = {"df": None, "knots": None, **_BOUNDS, "constraints": None, "extrapolation": "extend"}

# The arguments of each transform after its first, with their defaults.
TRANSFORMS: dict[str, dict[str, Any]] = {
    "I": {},
    "Q": {},
    "C": {"contrasts": None, "levels": None},
    "center": {},
    "scale": {"center": True, "scale": True, "ddof": 1},
    "standardize": {"center": True, "rescale": True, "ddof": 0},
    "poly": {"degree": 1, "raw": False},
    "bs": {"df": None, "knots": None, "degree": 3, "include_intercept": False} | _BOUNDS | {"extrapolation": "raise"},
    **dict.fromkeys(("cr", "cs", "cc"), _CUBIC),
    **{unit: {"since": "1970-01-01"} for unit in ("seconds", "hours", "days", "years")},
}
CONTRASTS = (
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
    *(f"contr.{kind}" for kind in ("treatment", "SAS", "sum", "helmert", "diff", "poly")),
)


class Factor(NamedTuple):
    label: str
    node: Node


type Term = tuple[Factor, ...]


def options(node: Node) -> dict[str, Any]:
    """The options of a call to a transform, by name, with the defaults filled in."""
    defaults = TRANSFORMS[node.op]
    given = dict(zip(defaults, node.args[1:])) | dict(node.keywords)
    if not node.args or len(given) != len(node.args) - 1 + len(node.keywords) or given.keys() - defaults:
        usage = ", ".join(["x", *(f"{key}={value!r}" for key, value in defaults.items())])
        raise InputError(f"Cannot use {brief(expression.render(node))}: the call is {node.op}({usage}).")
    constructors = {kind: _contrast_recorder(kind) for kind in CONTRASTS} if node.op == "C" else {}
    return defaults | {key: expression.constant(arg, constructors) for key, arg in given.items()}


def _contrast_recorder(kind: str) -> Any:
    return lambda *args, **keywords: (kind, args, keywords)


def _checked(node: Node) -> Node:
    """The factor's tree with `I` and `Q` resolved and every transform's size within the limits."""
    if node.is_leaf:
        return node
    if node.op in CONTRASTS or node.op == "list":
        raise InputError(f"{brief(expression.render(node))} can only be an option of a transform.")
    if node.op not in TRANSFORMS:
        return node._replace(args=tuple(map(_checked, node.args)))
    given = options(node)
    for key, least, most in (("degree", int(node.op == "poly"), MAX_DEGREE), ("df", 1, MAX_COLUMNS)):
        if given.get(key) is not None or (key == "degree" and key in given):
            count(given[key], f"The {key} in {expression.render(node)}", least, most)
    if node.op == "Q":
        return expression.name(normal_text(expression.constant(node.args[0])))
    first = _checked(node.args[0])
    return first if node.op == "I" else node._replace(args=(first, *node.args[1:]))


def checked_factor(label: str, node: Node) -> Factor:
    return Factor(label, _checked(node))


def code_factor(code: str) -> Factor:
    node = expression.parse(code, (*TRANSFORMS, *CONTRASTS))
    # Python's own spacing keeps `np.log(x)` as it was written, which is formulaic's name for it.
    is_python = code.isascii() and not re.search(r"[`^]", code) and "." in code
    try:
        label = ast.unparse(ast.parse(code.strip(), mode="eval")) if is_python else expression.render(node)
    except (SyntaxError, RecursionError):
        label = expression.render(node)
    return checked_factor(label, node)


def column_factor(column: str) -> Factor:
    return Factor(column, expression.name(column))
