"""The posterior of an expression of the parameters."""

import math
import re
from collections import deque
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.arguments import interval_ends, percent
from bayesreg.errors import InputError, require_among
from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.names import plain_spelling, quote
from bayesreg.results.route import Route, summarise

SUMMARY_COLUMNS = pd.Index(["mean", "sd", "lower", "median", "upper"])


def _parse(text: str, names: list[str]) -> Node:
    """Names may be written as a summary prints them, such as log(x) or g[T.b], with or without backticks."""
    expression.check_length(text, "expression")
    odd = sorted((name for name in names if not name.isidentifier() and name in text), key=len, reverse=True)
    odd = [name for name in odd if not re.fullmatch(r"[\d.]+", name)]
    if odd:
        pattern = rf"(?<![\w.])({'|'.join(map(re.escape, odd))})(?![\w\[])|`(?:[^`]|``)+`"
        text = re.sub(pattern, lambda match: quote(match[1]) if match[1] else match[0], text)
    spellings = {plain_spelling(name): name for name in names} if "[" in text else {}

    def respelt(match: re.Match[str]) -> str:
        """Any name with brackets that is left is spaced in another way, or is a mistake."""
        if match[1] is None:
            return match[0]
        require_among([name := spellings.get(plain_spelling(match[1]), match[1])], names, "parameter")
        return quote(name)

    tree = expression.parse(re.sub(r"`(?:[^`]|``)+`|(?<![\w:.])([\w:.]+\[[^\[\]]*\])", respelt, text))
    tree = expression.substitute(tree, {Node("pi"): expression.name("pi")}) if "pi" in names else tree
    require_among(expression.names_in(tree), names, "parameter")
    expression.truth_columns(tree, ())
    return tree


def _affine(node: Node, names: list[str]) -> np.ndarray | None:
    """The weight of each name and then the constant, if the expression is linear in them."""
    if node.op == "name":
        return np.eye(1, len(names) + 1, names.index(node.args[0]))[0]
    if not expression.names_in(node):
        return np.append(np.zeros(len(names)), expression.evaluate(node, {}))
    return expression.combine(node, _affine_step, (_affine(arg, names) for arg in node.args))


def _affine_step(op: str, *parts: Any) -> np.ndarray | None:
    if any(part is None for part in parts):
        return None
    if op in ("add", "subtract", "negative"):
        return getattr(np, op)(*parts)
    if op == "multiply" and not parts[0][:-1].any():
        return parts[0][-1] * parts[1]
    if op in ("multiply", "divide") and not parts[1][:-1].any() and parts[1][-1]:
        return getattr(np, op)(parts[0], parts[1][-1])
    return None


def _exact(route: Route, weights: np.ndarray, offset: float, probs: list[float]) -> np.ndarray | None:
    first_scale = route.model.theta_start
    if not weights[first_scale:].any():
        parts = route.combinations(weights[None, :first_scale], np.array([offset]))
        if parts is None:
            return None
        part = next(parts)
        return np.append(summarise([part], probs)[0], 1 - part.cdf(np.zeros((1, 1)))[0, 0])
    if np.count_nonzero(weights) > 1:
        return None
    at = int(np.flatnonzero(weights)[0])
    # Each member of θ is a part of its own, and they come last.
    part, weight = deque(route.parameters(with_effects=False), maxlen=len(weights) - at)[0], weights[at]
    mean, sd, *quantiles = summarise([part], probs)[0] * weight
    below = part.cdf(np.array([[-offset / weight]]))[0, 0]
    if route.model.parameter_names[at] in route.model.scales and -offset / weight <= 0:
        below = 0.0
    return np.array([mean + offset, abs(sd), *np.sort(quantiles) + offset, 1 - below if weight > 0 else below])


def _tail_order(values: np.ndarray) -> float:
    """Hill's estimate of the order below which moments exist, such as 1 for a ratio that can blow up."""
    gaps = np.sort(np.abs(values - np.median(values)))[-int(len(values) ** 0.5 / 2) - 2 :]
    return 1 / np.log(gaps[1:] / gaps[0]).mean() if 0 < gaps[0] < gaps[-1] else math.inf


def _from_draws(route: Route, tree: Node, text: str, probs: list[float]) -> np.ndarray:
    draws = route.many_draws()
    with np.errstate(all="ignore"):
        values = expression.evaluate(tree, dict(zip(route.model.parameter_names, draws.T))) + np.zeros(len(draws))
    if (undefined := np.mean(~np.isfinite(values))) > 1e-3:
        raise InputError(f"{text!r} is undefined or infinite for {undefined:.1%} of the posterior.")
    values = values[np.isfinite(values)]
    order = _tail_order(values)
    mean, sd = (values.mean(), values.std(ddof=1) if order > 2.2 else math.inf) if order > 1.3 else (math.nan,) * 2
    return np.array([mean, sd, *np.quantile(values, probs), np.mean(values > 0)])


def derive(route: Route, text: str, prob: float) -> pd.Series:
    lower, upper = interval_ends(prob)
    names, probs = route.model.parameter_names, [lower, 0.5, upper]
    tree = _parse(text, names)
    weights = _affine(tree, names)
    row = None if weights is None else _exact(route, weights[:-1], weights[-1], probs)
    index = pd.Index([*SUMMARY_COLUMNS, "P(> 0)"], name=f"{percent(prob)} interval")
    return pd.Series(_from_draws(route, tree, text, probs) if row is None else row, index, name=text)
