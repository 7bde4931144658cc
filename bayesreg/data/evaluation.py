"""The values of a formula's factors in the rows of one chunk."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bayesreg.data import transforms
from bayesreg.data.columns import Columns, Labels, as_labels, level_key
from bayesreg.errors import InputError, listing, locate
from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.model.factors import TRANSFORMS, Factor, options
from bayesreg.model.functions import NUMPY


@dataclass(frozen=True)
class Evaluator:
    """`states` holds what each transform has learned, under its text."""

    columns: Columns
    states: Mapping[str, transforms.State]
    must_be_finite: bool = True

    def labels(self, factor: Factor) -> Labels:
        node = factor.node.args[0] if factor.node.op == "C" else factor.node
        if node.op == "name":
            return self.columns.labels[node.args[0]]
        values = self.numbers(node)
        return as_labels(values.astype(bool) if node.is_truth_value else values, factor.label)

    def numbers(self, node: Node) -> np.ndarray:
        """The value of a part of a factor that must be one column of finite numbers."""
        values = self.evaluate(node)
        if isinstance(values, dict):
            raise InputError(f"{expression.render(node)} gives several columns, so it must be a term of its own.")
        return values

    def evaluate(self, node: Node) -> Any:
        if node.op == "name":
            values = self.columns.values[node.args[0]]
            if isinstance(values, Labels):
                raise InputError(f"Column {node.args[0]!r} must hold numbers, and has {listing(values.levels, 3)}.")
            return values
        if node.op == "C":
            raise InputError(f"{expression.render(node)} must be a factor of its own, outside any function.")
        with np.errstate(all="ignore"):
            result = self._call(node)
        for values in result.values() if isinstance(result, dict) else [result]:
            if self.must_be_finite and not np.isfinite(values).all():
                bad = np.flatnonzero(~np.isfinite(values))
                raise InputError(
                    f"{expression.render(node)} is {values[bad[0]]} in {locate(self.columns.index, bad)}. "
                    "Remove those rows, or use a transform that is defined there."
                )
        return result

    def _call(self, node: Node) -> Any:
        if node.op in TRANSFORMS:
            text, x = expression.render(node), self.numbers(node.args[0])
            return transforms.explained(text, partial(transforms.apply, node.op, options(node), self.states[text], x))
        values: dict[str, Any] = {}
        result = expression.evaluate(self._arithmetic(node, values), values)
        return np.broadcast_to(result, len(self.columns.index))

    def _arithmetic(self, node: Node, values: dict[str, Any]) -> Node:
        """The tree with its columns, transforms and tests of text replaced by names of `values`."""
        if node.op in ("equal", "not_equal") and (texts := [a for a in node.args if self._is_text(a)]):
            sides = [self._as_text(arg) for arg in node.args]
            values[key := f"{len(values)} {texts[0]}"] = NUMPY[node.op](*sides).astype(float)
        elif node.is_arithmetic:
            return node._replace(args=tuple(self._arithmetic(arg, values) for arg in node.args))
        elif node.op == "pi" or (node.op == "literal" and isinstance(node.args[0], int | float)):
            return node
        elif node.op == "literal":
            raise InputError(f"{node.args[0]!r} is not a number. Put a column's name in backticks.")
        else:
            values[key := str(len(values))] = self.numbers(node)
        return expression.name(key)

    def _is_text(self, node: Node) -> bool:
        leaf = self.columns.values[node.args[0]] if node.op == "name" else node.args[0] if node.is_leaf else None
        return isinstance(leaf, Labels | str)

    def _as_text(self, node: Node) -> Any:
        if node.op == "literal":
            return np.array(level_key(node.args[0]))
        if not self._is_text(node):
            raise InputError(f"{expression.render(node)} holds numbers or dates, and is compared with text.")
        labels = self.columns.labels[node.args[0]]
        return np.array([level_key(level) for level in labels.levels], dtype=str)[labels.codes]
