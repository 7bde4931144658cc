"""A formula with all that it learned from the training rows, as plain data."""

import itertools
import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data import transforms
from bayesreg.data.coding import Coding, coding, full_rank_pieces
from bayesreg.data.columns import DATE, TEXT, Columns, Labels, as_labels, level_key, read_columns, rows_in_use
from bayesreg.data.rows import Rows, precision_weights
from bayesreg.errors import InputError, listing, locate
from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.model.factors import MAX_COLUMNS, TRANSFORMS, Factor, options
from bayesreg.model.formula import Formula, curve_formula, parse_formula
from bayesreg.model.functions import NUMPY
from bayesreg.names import quote

# No formula can name this column, since names lose the spaces at their ends.
ROW_NOISE = " noise"


@dataclass
class FormulaBasis:
    """Builds design matrices. A non-linear model's has its `inputs` as columns, and no terms.

    `others` is what `.` stood for; `kinds` is by column, `levels` by factor and `states` by transform.
    """

    text: str
    intercept: bool
    others: list[str] | None = None
    inputs: list[str] | None = None
    noise: list[str] | None = None
    pi_is_column: bool = False
    kinds: dict[str, Any] = field(default_factory=dict)
    levels: dict[str, list[Any]] = field(default_factory=dict)
    states: dict[str, dict[str, Any]] = field(default_factory=dict)

    @cached_property
    def formula(self) -> Formula:
        if self.inputs is not None:
            return curve_formula(self.text, tuple(self.inputs))
        formula = parse_formula(self.text, None if self.others is None else tuple(self.others))
        if not self.pi_is_column:
            return formula

        def bound(factor: Factor) -> Factor:
            return factor._replace(node=expression.substitute(factor.node, {Node("pi"): expression.name("pi")}))

        terms = tuple(tuple(map(bound, term)) for term in formula.terms)
        return replace(formula, response=bound(formula.response), terms=terms)

    @property
    def response(self) -> str:
        return self.formula.response.label

    @property
    def group(self) -> str | None:
        return self.formula.group.label if self.formula.group else None

    @property
    def predictors(self) -> list[str]:
        return self.formula.predictors

    @property
    def notes(self) -> list[str]:
        """The units of the dates that no transform gives a unit."""
        dated = {name for name, kind in self.kinds.items() if kind == DATE}
        bare = [f.label for f in self.formula.factors if dated and dated & _outside_units(f.node)]
        return [f"In {listing(bare)}, dates count days since 1970-01-01."] if bare else []

    def _uses(self, fitting: bool) -> tuple[list[str], list[str]]:
        values, labelled = self.formula.uses[fitting]
        return values + self.noise[1:] if self.noise and fitting else values, labelled

    def columns_in_use(self, fitting: bool) -> tuple[list[str], list[str]]:
        """The columns to read, and those of them that a file must leave as text."""
        values, labelled = self._uses(fitting)
        texts = [name for name in values if self.kinds.get(name) == TEXT]
        return list(dict.fromkeys(values + labelled)), texts + [name for name in labelled if name not in values]

    def read(self, frame: pd.DataFrame, drop_missing: bool, fitting: bool = True) -> Columns:
        values, labelled = self._uses(fitting)
        columns = read_columns(frame, {name: self.kinds.get(name) for name in values}, labelled)
        weights = self.noise[1] if fitting and self.noise and self.noise[0] == "weights" else None
        return rows_in_use(columns, drop_missing, weights)

    def is_category(self, factor: Factor) -> bool:
        return factor.node.op == "C" or (factor.node.op == "name" and self.kinds[factor.node.args[0]] == TEXT)

    def labels(self, factor: Factor, columns: Columns) -> Labels:
        node = factor.node.args[0] if factor.node.op == "C" else factor.node
        if node.op == "name":
            return columns.labels[node.args[0]]
        values = self.numbers(node, columns)
        return as_labels(values.astype(bool) if node.is_truth_value else values, factor.label)

    def numbers(self, node: Node, columns: Columns) -> np.ndarray:
        """The value of a part of a factor that must be one column of finite numbers."""
        values = self._evaluate(node, columns)
        if isinstance(values, dict):
            raise InputError(f"{expression.render(node)} gives several columns, so it must be a term of its own.")
        return values

    def _evaluate(self, node: Node, columns: Columns) -> Any:
        if node.op == "name":
            values = columns.values[node.args[0]]
            if isinstance(values, Labels):
                raise InputError(f"Column {node.args[0]!r} must hold numbers, and has {listing(values.levels, 3)}.")
            return values
        if node.op == "C":
            raise InputError(f"{expression.render(node)} must be a factor of its own, outside any function.")
        with np.errstate(all="ignore"):
            result = self._call(node, columns)
        for values in result.values() if isinstance(result, dict) else [result]:
            if not np.isfinite(values).all():
                bad = np.flatnonzero(~np.isfinite(values))
                raise InputError(
                    f"{expression.render(node)} is {values[bad[0]]} in {locate(columns.index, bad)}. "
                    "Remove those rows, or use a transform that is defined there."
                )
        return result

    def _call(self, node: Node, columns: Columns) -> Any:
        if node.op in TRANSFORMS:
            text, x = expression.render(node), self.numbers(node.args[0], columns)
            return transforms.explained(text, partial(transforms.apply, node.op, options(node), self.states[text], x))
        values: dict[str, Any] = {}
        result = expression.evaluate(self._arithmetic(node, columns, values), values)
        return np.broadcast_to(result, len(columns.index))

    def _arithmetic(self, node: Node, columns: Columns, values: dict[str, Any]) -> Node:
        """The tree with its columns, transforms and tests of text replaced by names of `values`."""
        if node.op in ("equal", "not_equal") and (texts := [a for a in node.args if self._is_text(a, columns)]):
            sides = [self._as_text(arg, columns) for arg in node.args]
            values[key := f"{len(values)} {texts[0]}"] = NUMPY[node.op](*sides).astype(float)
        elif node.is_arithmetic:
            return node._replace(args=tuple(self._arithmetic(arg, columns, values) for arg in node.args))
        elif node.op == "pi" or (node.op == "literal" and isinstance(node.args[0], int | float)):
            return node
        elif node.op == "literal":
            raise InputError(f"{node.args[0]!r} is not a number. Put a column's name in backticks.")
        else:
            values[key := str(len(values))] = self.numbers(node, columns)
        return expression.name(key)

    @staticmethod
    def _is_text(node: Node, columns: Columns) -> bool:
        leaf = columns.values[node.args[0]] if node.op == "name" else node.args[0] if node.is_leaf else None
        return isinstance(leaf, Labels | str)

    def _as_text(self, node: Node, columns: Columns) -> Any:
        if node.op == "literal":
            return np.array(level_key(node.args[0]))
        if not self._is_text(node, columns):
            raise InputError(f"{expression.render(node)} holds numbers or dates, and is compared with text.")
        labels = columns.labels[node.args[0]]
        return np.array([level_key(level) for level in labels.levels], dtype=str)[labels.codes]

    def _coding(self, factor: Factor, reduced: bool) -> Coding:
        if factor.label in self.levels:
            contrasts = options(factor.node)["contrasts"] if factor.node.op == "C" else None
            return transforms.explained(factor.label, partial(coding, self.levels[factor.label], contrasts, reduced))
        if factor.node.op not in ("poly", *transforms.SPLINES):
            return Coding([""])
        state = self.states[expression.render(factor.node)]
        probe = np.array(state.get("knots", [0.0])[:1])
        make = partial(transforms.apply, factor.node.op, options(factor.node), state, probe)
        return Coding([f"[{key}]" for key in transforms.explained(factor.label, make)][reduced:])

    @cached_property
    def _products(self) -> list[tuple[str, list[tuple[Factor, Coding]]]]:
        """Each run of columns: its term, and the coded factors that multiply to make it."""
        factors = {factor.label: factor for factor in self.formula.factors}
        if self.inputs is not None:
            return [(label, [(factor, Coding([""]))]) for label, factor in factors.items()]
        for label, levels in self.levels.items():
            if len(levels) > MAX_COLUMNS:
                column = quote(expression.names_in(factors[label].node)[0])
                raise InputError(
                    f"{label!r} has {len(levels):,} levels, and a design may have {MAX_COLUMNS:,} columns. "
                    f"For an effect per level, write (1|{column})."
                )
        spanning = set(self.levels) | {
            label for label, f in factors.items() if f.node.op == "bs" and options(f.node)["include_intercept"]
        }
        terms = [[factor.label for factor in term] for term in self.formula.terms]
        products = [
            (
                ":".join(term),
                [(factors[label], self._coding(factors[label], cut)) for label, cut in piece.items()],
            )
            for term, pieces in zip(terms, full_rank_pieces(terms, spanning, self.intercept))
            for piece in pieces
        ]
        width = sum(math.prod(len(code.suffixes) for _, code in parts) for _, parts in products)
        if width > MAX_COLUMNS:
            raise InputError(f"The formula makes {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
        return products

    @cached_property
    def _names(self) -> list[tuple[str, str]]:
        names = [
            (":".join(reversed(combination)), term)
            for term, parts in self._products
            for combination in itertools.product(*([f.label + s for s in c.suffixes] for f, c in parts[::-1]))
        ]
        if len(dict(names)) < len(names):
            repeated = pd.Index([name for name, _ in names])
            raise InputError(f"Two columns of the design are named {repeated[repeated.duplicated()][0]!r}.")
        return names

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self._names) if self.inputs is None else tuple(self.inputs)

    @cached_property
    def terms(self) -> tuple[str, ...]:
        return tuple(term for _, term in self._names)

    def _codes(self, factor: Factor, columns: Columns, unseen_hint: str) -> np.ndarray:
        labels, levels = self.labels(factor, columns), self.levels[factor.label]
        codes = labels.codes_among(levels)
        if (codes < 0).any():
            first = labels.codes[np.argmax(codes < 0)]
            raise InputError(
                f"{factor.label!r} has the level {labels.levels[first]!r} in "
                f"{locate(columns.index, np.flatnonzero(labels.codes == first))}, which the fit does not know. "
                f"Its levels are {listing(levels)}.{unseen_hint}"
            )
        return codes

    def rows(self, columns: Columns, fitting: bool = True, unseen_hint: str = "") -> Rows:
        """The design of these columns; with the response and the weights if `fitting`."""
        n = len(columns.index)
        X = np.empty((n, len(self.columns)), order="F")
        evaluated = {
            f.label: self._codes(f, columns, unseen_hint) if f.label in self.levels else self._evaluate(f.node, columns)
            for f in self.formula.factors
        }
        slots = iter(X.T)
        for _, parts in self._products:
            blocks = []
            for factor, code in parts[::-1]:
                values = evaluated[factor.label]
                if factor.label in self.levels:
                    blocks.append(code.columns(values, len(self.levels[factor.label])))
                else:
                    blocks.append(
                        list(values.values())[-len(code.suffixes) :] if isinstance(values, dict) else [values]
                    )
            for combination in itertools.product(*blocks):
                slot = next(slots)
                slot[:] = combination[-1]
                for values in combination[-2::-1]:
                    slot *= values
        y = self.numbers(self.formula.response.node, columns) if fitting else np.broadcast_to(0.0, n)
        weights = given_noise = None
        if self.noise and fitting:
            given_noise = columns.values[self.noise[1]]
            weights = precision_weights(self.noise[0], given_noise, columns.index)
        groups = columns.labels[self.group].in_use() if self.group else None
        return Rows(X, y, weights, groups, columns.index, columns.kept, given_noise)


def _outside_units(node: Node) -> set[str]:
    if node.is_leaf or node.op in transforms.PER_DAY:
        return set(node.args) if node.op == "name" else set()
    return set().union(*map(_outside_units, node.args))
