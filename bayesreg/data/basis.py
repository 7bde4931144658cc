"""A formula with all that it learned from the training rows, as plain data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data import transforms
from bayesreg.data.coding import Coding, Evaluated, Product, coding, column_names, fill_columns, full_rank_pieces
from bayesreg.data.columns import DATE, NUMBER, TEXT, Columns, Labels, as_values, combined, read_columns, rows_in_use
from bayesreg.data.evaluation import Evaluator
from bayesreg.data.response import Response
from bayesreg.data.row_noise import noise_tree
from bayesreg.data.rows import GroupRows, Rows, SeriesRows, precision_weights
from bayesreg.data.series import Calendar
from bayesreg.data.smooths import Spline, fill_smooth, smooth_designs
from bayesreg.errors import InputError, listing, locate
from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.model.factors import MAX_COLUMNS, Factor, Term, options
from bayesreg.model.families import FAMILIES, NORMAL, Limit
from bayesreg.model.formula import Formula, curve_formula, parse_formula, parse_noise_terms
from bayesreg.model.groups import GroupDesign, GroupTerm, Level, by_factor, group_designs
from bayesreg.model.smooths import Smooth, SmoothDesign
from bayesreg.names import quote

# No formula can name this column, since names lose the spaces at their ends.
ROW_NOISE = " noise"
CALENDAR = " calendar"


@dataclass
class FormulaBasis:
    """Builds design matrices. A curve's has a column for each of its `inputs`, for each comparison with text, and for
    the codes of each column in `per`.

    `others` is what `.` stood for; `kinds` is by column, `levels` by factor and `states` by transform or smooth,
    with any calendar of the series under CALENDAR.
    `noise` is "weights" or "noise_sd" with its text, and `series` is the column of times and then those of `by`.
    `family`, `trials` and `censored` are the model's. `outcomes` are the labels of failure and success, if y has any.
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
    noise_is_expression: bool = False
    sigma_formula: str | None = None
    series: list[str] | None = None
    per: list[str] = field(default_factory=list)
    family: str = NORMAL.name
    trials: int | str | None = None
    censored: Sequence[Limit] | None = None
    outcomes: list[Level] | None = None
    trials_is_expression: bool = False

    @cached_property
    def formula(self) -> Formula:
        if self.inputs is not None:
            formula = curve_formula(self.text, tuple(self.inputs), tuple(self.per))
        else:
            formula = parse_formula(self.text, None if self.others is None else tuple(self.others))
        if self.sigma_formula:
            formula = formula.with_noise_terms(parse_noise_terms(self.sigma_formula))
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
        """The units of the dates that no transform gives a unit, and what a smooth's numeric `by` means."""
        dated = {name for name, kind in self.kinds.items() if kind == DATE}
        formula = self.formula
        hidden = {smooth.straight_part for smooth in formula.smooths}
        printed = replace(formula, smooths=()).factors if dated else []
        bare = [f.label for f in printed if f not in hidden and dated & _outside_units(f.node)]
        notes = [f"In {listing(bare)}, dates count days since 1970-01-01."] if bare else []
        notes += self.left_side.notes
        return notes + [
            f"{own.name} is a slope in {own.by.label}. For a curve at each of its values, write by=C({own.by.label})."
            for own in formula.smooths
            if own.by and not self.is_category(own.by)
        ]

    @cached_property
    def noise_tree(self) -> Node | None:
        """Of the weights or noise sds."""
        if self.noise is None:
            return None
        return noise_tree(self.noise[1], () if self.noise_is_expression else self.noise[1:])

    @property
    def weight_columns(self) -> list[str]:
        """Those that the weights or noise sds are made from."""
        return expression.names_in(self.noise_tree) if self.noise_tree else []

    @cached_property
    def trials_tree(self) -> Node | None:
        if isinstance(self.trials, str):
            return noise_tree(self.trials, () if self.trials_is_expression else [self.trials])
        return None if self.trials is None else expression.literal(float(self.trials))

    @property
    def left_side(self) -> Response:
        family = FAMILIES[self.family]
        return Response(self.formula.response, self.predictors, family, self.trials_tree, self.censored, self.outcomes)

    def _uses(self, fitting: bool) -> tuple[list[str], list[str]]:
        """The columns in which a row needs a value, and those in which it needs a label."""
        values, labelled = self.formula.uses[fitting]
        if not fitting:
            return values, labelled
        series = self.series or []
        return values + self.weight_columns + self.left_side.trials_columns + series[:1], labelled + series[1:]

    def columns_in_use(self, fitting: bool) -> tuple[list[str], list[str]]:
        """The columns to read, and those of them that a file must leave as text."""
        values, labelled = self._uses(fitting)
        texts = [name for name in values if self.kinds.get(name) == TEXT]
        limits = self.left_side.limit_columns if fitting else []
        every = list(dict.fromkeys(values + labelled + limits))
        return every, texts + [name for name in labelled if name not in values]

    def read(self, frame: pd.DataFrame, drop_missing: bool, fitting: bool = True) -> Columns:
        values, labelled = self._uses(fitting)
        kinds = {name: self.kinds.get(name) for name in values}
        if not fitting:
            return rows_in_use(read_columns(frame, kinds, labelled), drop_missing)
        response = self.left_side
        frame, sides = response.without_marks(frame)
        limits = {name: as_values(frame[name], name, NUMBER)[1] for name in response.limit_columns}
        columns = response.with_any_trials(read_columns(frame, kinds, labelled)._replace(limits=limits, sides=sides))
        if not self.noise_tree or (self.noise or [])[0] != "weights":
            return rows_in_use(columns, drop_missing)
        if self.noise_tree.op == "name":
            return rows_in_use(columns, drop_missing, self.noise_tree.args[0])
        columns = rows_in_use(columns, drop_missing)
        has_weight = self.numbers(self.noise_tree, columns) != 0
        return columns if has_weight.all() else columns.take(has_weight)

    def is_category(self, factor: Factor) -> bool:
        return factor.node.op == "C" or (factor.node.op == "name" and self.kinds[factor.node.args[0]] == TEXT)

    def labels(self, factor: Factor, columns: Columns) -> Labels:
        return Evaluator(columns, self.states).labels(factor)

    def numbers(self, node: Node, columns: Columns) -> np.ndarray:
        return Evaluator(columns, self.states).numbers(node)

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
            return [Product(factor.label, [(factor, Coding([""]))]) for (factor,) in self.formula.terms]
        return self._products_of(self.formula.terms, self.intercept)

    @cached_property
    def _group_products(self) -> dict[GroupTerm, list[Product]]:
        return {group: self._products_of(group.terms, group.intercept) for group in self.formula.groups}

    @cached_property
    def _noise_products(self) -> list[Product]:
        return self._products_of(self.formula.noise_terms, intercept=True)

    @cached_property
    def noise_columns(self) -> tuple[str, ...]:
        return column_names(self._noise_products)

    @cached_property
    def smooths(self) -> tuple[SmoothDesign, ...]:
        start = sum(product.width for product in self._products)
        return smooth_designs(self.formula.smooths, self.states, self.levels, start)

    @cached_property
    def _splines(self) -> dict[str, Spline]:
        return {smooth.label: Spline(smooth, self.states[smooth.label]) for smooth in self.formula.smooths}

    @cached_property
    def columns(self) -> tuple[str, ...]:
        if self.inputs is not None:
            return tuple(factor.label for (factor,) in self.formula.terms)
        return (*column_names(self._products), *(name for smooth in self.smooths for name in smooth.column_names))

    @cached_property
    def terms(self) -> tuple[str, ...]:
        """The term that each column comes from."""
        plain = (product.term for product in self._products for _ in range(product.width))
        return (*plain, *(own.smooth.name for own in self.smooths for _ in range(own.size)))

    def columns_with(self, factor: Factor) -> list[int]:
        """The positions of the plain columns that have this factor."""
        products = [product for product in self._products for _ in range(product.width)]
        return [at for at, product in enumerate(products) if any(own.label == factor.label for own, _ in product.parts)]

    @cached_property
    def lower_order_columns(self) -> tuple[tuple[int, ...], ...]:
        """For each plain column, those of earlier terms that are made only of its own predictors: x and g, for x:g."""
        made_of = [
            {name for own, _ in product.parts for name in expression.names_in(own.node)} for product in self._products
        ]
        terms, owners = self.terms, [at for at, product in enumerate(self._products) for _ in range(product.width)]
        found = [
            tuple(
                at
                for at, own in enumerate(owners)
                if own < k and terms[at] != product.term and made_of[own] <= made_of[k]
            )
            for k, product in enumerate(self._products)
        ]
        return tuple(found[own] for own in owners)

    @cached_property
    def straight_columns(self) -> tuple[int, ...]:
        return tuple(at for smooth in self.formula.smooths for at in self.columns_with(smooth.straight_part))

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

    def _centre_of(self, smooth: Smooth) -> float:
        """Of its straight part, which a formula with x as a term of its own may not use."""
        state = self.states.get(expression.render(smooth.straight_part.node))
        return state["center"] if state else float(np.mean(smooth.knots or 0))

    def smooth_alone(self, design: SmoothDesign, x: np.ndarray) -> np.ndarray:
        """A design that is zero but for one smooth's own columns, straight and curved, at these values of its x.

        It is in the design's level of `by`, and may be off by a constant. For a numeric `by` it is the slope in that.
        """
        smooth, X, start = design.smooth, np.zeros((len(x), len(self.columns)), order="F"), 0
        lines = {} if smooth.period else {smooth.x.node: x, smooth.straight_part.node: x - self._centre_of(smooth)}
        by = 1.0 if design.level is None else design.level
        # The line that all the levels share is theirs, unless it is that of another smooth.
        is_taken = any(own.x == smooth.x and not own.by and not own.period for own in self.formula.smooths)
        needs_by = smooth.by is not None and (design.level is None or is_taken)
        for product in self._products:
            factors = [factor for factor, _ in product.parts]
            of_x: dict[str, Evaluated] = {own.label: lines[own.node] for own in factors if own.node in lines}
            of_by = {own.label: np.full(len(x), by) for own in factors if smooth.by and own.label == smooth.by.label}
            if (of_by if needs_by else of_x) and len(of_x | of_by) == len(factors):
                fill_columns(X[:, start : start + product.width], [product], of_x | of_by, self.levels)
            start += product.width
        self._splines[smooth.label].fill(X[:, design.span], self._splines[smooth.label].scaled(x))
        return X

    def series_rows(self, columns: Columns) -> SeriesRows:
        time, *by = self.series or []
        times = self.numbers(expression.name(time), columns)
        if CALENDAR in self.states:
            times = Calendar(**self.states[CALENDAR]).evened(times)
        labels = combined([columns.labels[name] for name in by]) if by else Labels(np.zeros(len(times), int), [0])
        return SeriesRows(times, labels)

    def rows(self, columns: Columns, fitting: bool = True, unseen_hint: str = "") -> Rows:
        """The design of these columns; with the response, the weights and the series if `fitting`."""
        n, formula, evaluator = len(columns.index), self.formula, Evaluator(columns, self.states)
        evaluated = {
            f.label: self._codes(f, columns, unseen_hint) if f.label in self.levels else evaluator.evaluate(f.node)
            for f in formula.factors
            if f not in formula.offsets
        }
        X, groups = np.empty((n, len(self.columns)), order="F"), self._group_rows(columns, evaluated)
        rows = Rows(X, np.broadcast_to(0.0, n), groups=groups, index=columns.index, kept=columns.kept)
        if fitting:
            self.left_side.fill(rows, columns, self.states)
        fill_columns(X, self._products, evaluated, self.levels if self.inputs is None else {})
        rows.smooths = {
            own.sd_name: fill_smooth(
                X, own, self._splines[own.smooth.label], evaluated, columns.index if fitting else None
            )
            for own in self.smooths
        }
        if self.noise and self.noise_tree and fitting:
            rows.given_noise = evaluator.numbers(self.noise_tree)
            rows.weights = precision_weights(self.noise[0], rows.given_noise, columns.index)
        if formula.offsets:
            rows.offset = np.sum([evaluator.numbers(factor.node) for factor in formula.offsets], axis=0)
        if self.sigma_formula:
            rows.noise_columns = np.empty((n, len(self.noise_columns)), order="F")
            fill_columns(rows.noise_columns, self._noise_products, evaluated, self.levels)
        if self.series and fitting:
            rows.series = self.series_rows(columns)
        return rows


def _outside_units(node: Node) -> set[str]:
    if node.is_leaf or node.op in transforms.PER_DAY:
        return set(node.args) if node.op == "name" else set()
    return set().union(*map(_outside_units, node.args))
