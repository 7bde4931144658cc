"""Smooths such as s(x), and the names of their columns and sds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.arguments import count, number, positive
from bayesreg.errors import InputError, brief
from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.model.factors import CONTRASTS, TRANSFORMS, Factor, Term, checked_factor, column_factor
from bayesreg.names import normal_text

MAX_KNOTS = 500
# The default prior's scale, in sds of y. A wave of y's own size with four cycles across the data needs about this.
WIGGLINESS = 100.0

_USAGE = "s(x, k=None, by=None, period=None, knots=None)"


@dataclass(frozen=True)
class Smooth:
    """One s(…) of a formula. `label` is the whole call, and `name` only as much as tells it from the others."""

    label: str
    name: str
    x: Factor
    by: Factor | None
    k: int | None
    period: float | None
    knots: tuple[float, ...] | None

    @property
    def factors(self) -> tuple[Factor, ...]:
        return (self.x, self.by) if self.by else (self.x,)

    @property
    def straight_part(self) -> Factor:
        """x, centred. Knots that are given make that possible with no pass over the rows."""
        if self.knots:
            node = Node("subtract", (self.x.node, expression.literal(float(np.mean(self.knots)))))
        else:
            node = Node("center", (self.x.node,))
        return Factor(f"s({self.x.label})[slope]", node)


class SmoothDesign(NamedTuple):
    """The curved part of a smooth, or of one level of it. Its coefficients are Normal(0, sd²), each on its own.

    `span` is where its columns lie in X, and `level` is its position among the levels of a category `by`. `unit` is the
    size of a numeric `by`, and otherwise 1.
    """

    smooth: Smooth
    span: slice
    level: int | None
    level_text: str
    unit: float
    has_room_for_knots: bool

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start

    @property
    def title(self) -> str:
        return self.smooth.name if self.level is None else f"{self.smooth.name}[{self.level_text}]"

    @property
    def sd_name(self) -> str:
        return f"{self.smooth.name}_sd" if self.level is None else f"{self.smooth.name}_sd[{self.level_text}]"

    @property
    def column_names(self) -> list[str]:
        level = "" if self.level is None else f"{self.level_text}, "
        return [f"{self.smooth.name}[{level}{at + 1}]" for at in range(self.size)]


def _knots(values: Any, call: str) -> tuple[float, ...]:
    """A date counts days since 1970, as in a column."""
    if not isinstance(values, list) or not 2 <= len(values) <= MAX_KNOTS:
        raise InputError(f"The knots in {call} must be a list of 2 to {MAX_KNOTS} numbers or dates.")
    try:
        values = [pd.Timestamp(own).timestamp() / 86_400 if isinstance(own, str) else own for own in values]
    except ValueError:
        raise InputError(f"A knot in {call} is text, and not a date such as '2024-12-31'.") from None
    knots = sorted(number(own, f"A knot in {call}") for own in values)
    if len(set(knots)) < len(knots):
        raise InputError(f"The knots in {call} must be distinct.")
    return tuple(knots)


def _factor(node: Node, call: str) -> Factor:
    if node.op == "literal" and isinstance(node.args[0], str):
        return column_factor(normal_text(node.args[0]))
    if not expression.names_in(node) or any(part.op == "s" for part in expression.walk(node)):
        raise InputError(f"In {call}, {brief(expression.render(node))} must be a column, or arithmetic on columns.")
    return column_factor(node.args[0]) if node.op == "name" else checked_factor(expression.render(node), node)


def parse_smooth(code: str) -> Smooth:
    node = expression.parse(code, ("s", *TRANSFORMS, *CONTRASTS))
    call = expression.render(node)
    given = {key: value for key, value in node.keywords if value != expression.literal(None)}
    if len(node.args) != 1 or given.keys() - {"k", "by", "period", "knots"}:
        cure = " It is always a cubic spline. For an effect of each group, write (1|g)." if "bs" in given else ""
        raise InputError(f"Cannot use {brief(call)}: a smooth has one predictor, and the call is {_USAGE}.{cure}")
    if "by" in given and given["by"].is_truth_value:
        given["by"] = Node("C", (given["by"],))
    x, by = _factor(node.args[0], call), _factor(given["by"], call) if "by" in given else None
    k = count(expression.constant(given["k"]), f"The k in {call}", 3, MAX_KNOTS) if "k" in given else None
    period = positive(expression.constant(given["period"]), f"The period in {call}") if "period" in given else None
    knots = _knots(expression.constant(given["knots"]), call) if "knots" in given else None
    if knots and k and len(knots) not in (2, k):
        raise InputError(f"{call} lists {len(knots)} knots. Leave k out, or list only the first and the last.")
    if knots and period and (knots[0], knots[-1]) != (0, period):
        raise InputError(f"The knots in {call} must run from 0 to the period.")
    return Smooth(call, f"s({x.label})", x, by, k, period, knots)


def _longer_name(smooth: Smooth) -> str:
    by = f", by={smooth.by.label}" if smooth.by else ""
    period = f", period={smooth.period:g}" if smooth.period else ""
    return f"s({smooth.x.label}{by}{period})"


def named_apart(smooths: Sequence[Smooth]) -> tuple[Smooth, ...]:
    """Smooths of one predictor have their `by` and `period` in their names."""
    smooths = list(dict.fromkeys(smooths))
    uses = Counter(smooth.name for smooth in smooths)
    named = tuple(replace(own, name=_longer_name(own)) if uses[own.name] > 1 else own for own in smooths)
    name, repeats = Counter(smooth.name for smooth in named).most_common(1)[0] if named else ("", 0)
    if repeats > 1:
        raise InputError(f"The formula has {name} twice, with different knots. Keep one.")
    return named


def _is_of(factor: Factor, other: Factor) -> bool:
    """Whether they are the same, apart from any C(…)."""
    one, two = (own.node.args[0] if own.node.op == "C" else own.node for own in (factor, other))
    return one == two


def with_written_by(smooth: Smooth, terms: Sequence[Term]) -> Smooth:
    """With the formula's own factor as its `by`, such as C(g) for g, so that both have one set of levels."""
    written = (own for term in terms for own in term if smooth.by and _is_of(own, smooth.by))
    if (own := next(written, None)) is None or (smooth.by and smooth.by.node.op == "C" and own.node.op != "C"):
        return smooth
    return replace(smooth, by=own)


def implied_terms(smooths: Sequence[Smooth], terms: Sequence[Term], pooled: Sequence[str]) -> list[Term]:
    """The plain terms that hold each smooth's straight line, and its height in each level of `by`.

    The formula's own x is used where it has one, so that no column is repeated. The columns in `pooled` have heights
    already, from a term such as (1|g).
    """
    written, implied = [factor for term in terms for factor in term], list[Term]()
    with_heights = [*map(column_factor, pooled), *(term[0] for term in terms if len(term) == 1)]
    for smooth in smooths:
        if smooth.by and not any(_is_of(smooth.by, own) for own in with_heights):
            implied.append((smooth.by,))
        if not smooth.period:
            slope = next((own for own in written if own.node == smooth.x.node), smooth.straight_part)
            implied.append((slope, *smooth.factors[1:]))
    return implied
