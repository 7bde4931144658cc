"""A formula with all that it learned from the training rows, as plain data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data import transforms
from bayesreg.data.coding import Coding, Evaluated, Product, coding, column_names, fill_columns, full_rank_pieces
from bayesreg.data.columns import DATE, TEXT, Columns, Labels, as_labels, combined, level_key, read_columns, rows_in_use
from bayesreg.data.rows import GroupRows, Rows, precision_weights
from bayesreg.errors import InputError, listing, locate
from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.model.factors import MAX_COLUMNS, TRANSFORMS, Factor, Term, options
from bayesreg.model.formula import Formula, curve_formula, parse_formula
from bayesreg.model.functions import NUMPY
from bayesreg.model.groups import GroupDesign, GroupTerm, by_factor, group_designs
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

        return formula.with_factors(bound)

    def with_groups(self, names: Collection[str]) -> "FormulaBasis":
        """For predictions: a basis that needs and makes only these grouping factors."""
        kept = {frozenset(design.by) for design in self.groups if design.name in names}
        reduced = replace(self)
        reduced.formula = replace(self.formula, groups=tuple(g for g in self.formula.groups if frozenset(g.by) in kept))
        return reduced

    @property
    def response(self) -> str:
        return self.formula.response.label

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

    def _products_of(self, terms: Sequence[Term], intercept: bool) -> list[Product]:
        factors = {factor.label: factor for term in terms for factor in term}
        for label in factors.keys() & self.levels.keys():
            if len(levels := self.levels[label]) > MAX_COLUMNS:
                column = quote(expression.names_in(factors[label].node)[0])
                raise InputError(
                    f"{label!r} has {len(levels):,} levels, and a design may have {MAX_COLUMNS:,} columns. "
                    f"For an effect per level, write (1|{column})."
                )
        spanning = set(self.levels) | {
            label for label, f in factors.items() if f.node.op == "bs" and options(f.node)["include_intercept"]
        }
        labels = [[factor.label for factor in term] for term in terms]
        products = [
            Product(
                ":".join(term), [(factors[label], self._coding(factors[label], cut)) for label, cut in piece.items()]
            )
            for term, pieces in zip(labels, full_rank_pieces(labels, spanning, intercept))
            for piece in pieces
        ]
        if (width := sum(product.width for product in products)) > MAX_COLUMNS:
            raise InputError(f"The formula makes {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
        return products

    @cached_property
    def _products(self) -> list[Product]:
        if self.inputs is not None:
            return [Product(factor.label, [(factor, Coding([""]))]) for factor in self.formula.factors]
        return self._products_of(self.formula.terms, self.intercept)

    @cached_property
    def _group_products(self) -> dict[GroupTerm, list[Product]]:
        return {group: self._products_of(group.terms, group.intercept) for group in self.formula.groups}

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return column_names(self._products) if self.inputs is None else tuple(self.inputs)

    @cached_property
    def terms(self) -> tuple[str, ...]:
        """The term that each column comes from."""
        return tuple(product.term for product in self._products for _ in range(product.width))

    @cached_property
    def groups(self) -> tuple[GroupDesign, ...]:
        return group_designs(self.formula.groups, lambda group: column_names(self._group_products[group]))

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

    def _group_rows(self, columns: Columns, evaluated: dict[str, Evaluated]) -> dict[str, GroupRows]:
        found = {}
        for design, terms in zip(self.groups, by_factor(self.formula.groups)):
            Z = np.ones((len(columns.index), len(design.columns)), order="F")
            products = [product for term in terms for product in self._group_products[term]]
            fill_columns(Z[:, 1:] if design.has_intercept else Z, products, evaluated, self.levels)
            found[design.name] = GroupRows(
                combined([columns.labels[name] for name in design.by]), Z, design.has_intercept
            )
        return found

    def rows(self, columns: Columns, fitting: bool = True, unseen_hint: str = "") -> Rows:
        """The design of these columns; with the response and the weights if `fitting`."""
        n = len(columns.index)
        X = np.empty((n, len(self.columns)), order="F")
        evaluated = {
            f.label: self._codes(f, columns, unseen_hint) if f.label in self.levels else self._evaluate(f.node, columns)
            for f in self.formula.factors
            if f not in self.formula.offsets
        }
        fill_columns(X, self._products, evaluated, self.levels)
        y = self.numbers(self.formula.response.node, columns) if fitting else np.broadcast_to(0.0, n)
        weights = given_noise = offset = None
        if self.noise and fitting:
            given_noise = columns.values[self.noise[1]]
            weights = precision_weights(self.noise[0], given_noise, columns.index)
        if self.formula.offsets:
            offset = np.sum([self.numbers(factor.node, columns) for factor in self.formula.offsets], axis=0)
        groups = self._group_rows(columns, evaluated)
        return Rows(X, y, weights, groups, columns.index, columns.kept, given_noise, offset)


def _outside_units(node: Node) -> set[str]:
    if node.is_leaf or node.op in transforms.PER_DAY:
        return set(node.args) if node.op == "name" else set()
    return set().union(*map(_outside_units, node.args))
