"""Learns a formula's levels, centres and knots. One chunk or a thousand go through the same code."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data import transforms
from bayesreg.data.basis import CALENDAR, FormulaBasis
from bayesreg.data.columns import DATE, Columns, Labels, level_key, settled, sorted_levels
from bayesreg.data.outcomes import two_labels
from bayesreg.data.series import Calendar
from bayesreg.data.smooths import learn_smooth
from bayesreg.data.sources import Source
from bayesreg.errors import InputError
from bayesreg.model import expression
from bayesreg.model.factors import TRANSFORMS, Factor, options
from bayesreg.model.families import FAMILIES, Outcome
from bayesreg.model.groups import require_within_limit
from bayesreg.model.smooths import Smooth
from bayesreg.names import quote
from bayesreg.threads import map_in_threads

_MANY_ROWS = 50_000
NO_ROWS = "The data has no rows to fit: it is empty, or every row has a missing value, a weight of zero or no trials."


def on_complete_rows(
    basis: FormulaBasis, drop_missing: bool, work: Callable[[Columns], Any], frame: pd.DataFrame
) -> Any:
    columns = basis.read(frame, drop_missing)
    return work(columns) if len(columns.index) else None


def _levels_in(basis: FormulaBasis, factors: list[Factor], columns: Columns) -> list[tuple[Labels, dict]]:
    """For each factor, all that it declares and, by key, the levels in use."""
    found = [basis.labels(factor, columns) for factor in factors]
    return [
        (labels._replace(codes=labels.codes[:0]), {level_key(v): v for v in labels.in_use().levels}) for labels in found
    ]


def _merge_levels(first: list[tuple[Labels, dict]], second: list[tuple[Labels, dict]]) -> list[Any]:
    return [
        (one._replace(declared=one.declared and one.levels == other.levels), more | used)
        for (one, used), (other, more) in zip(first, second)
    ]


def _stated_levels(factor: Factor) -> list[Any] | None:
    if factor.node.op != "C" or (stated := options(factor.node)["levels"]) is None:
        return None
    if not isinstance(stated, list) or not 0 < len(stated) == len(set(map(level_key, stated))):
        raise InputError(f"The levels in {factor.label} must be a list of distinct values.")
    return stated


class Learner:
    """Fills in a basis. `first` is the first chunk's columns, and all of them if the source is in memory."""

    def __init__(
        self, basis: FormulaBasis, source: Source, first: Columns, drop_missing: bool, spells_labels: bool
    ) -> None:
        self.basis, self.source, self.first, self.drop_missing = basis, source, first, drop_missing
        self.spells_labels = spells_labels

    def learn(self) -> None:
        formula = self.basis.formula
        for smooth in formula.smooths:
            if smooth.knots is None and not self.source.rereadable:
                raise InputError(
                    f"The knots of {smooth.label} depend on all the rows, and an iterator can be read only once. Give "
                    "their range, as in s(x, knots=[0, 9]); or pass a list, a path or a Dask frame."
                )
        for factor in [formula.response, *formula.factors]:
            if factor.node.op != "name":
                # In reverse, so that a transform inside another is learned before it.
                for node in reversed(list(expression.walk(factor.node))):
                    if node.op in TRANSFORMS and node.op != "C":
                        self._learn_transform(node)
        self._learn_levels([factor for factor in formula.factors if self.basis.is_category(factor)])
        if FAMILIES[self.basis.family].outcome is Outcome.BINARY and self.basis.is_category(formula.response):
            self._learn_outcomes(formula.response)
        n_curves = sum(len(self.basis.levels.get(own.by.label, [None])) if own.by else 1 for own in formula.smooths)
        require_within_limit(n_curves)
        # Long columns in memory are sorted on several cores.
        each = map_in_threads if (self.source.n_rows or 0) > _MANY_ROWS else map
        states = each(partial(self._smooth_state, n_curves), formula.smooths)
        self.basis.states.update(zip([smooth.label for smooth in formula.smooths], states))
        series = self.basis.series
        if series and self.basis.kinds[series[0]] == DATE and (calendar := Calendar.of(self.first.values[series[0]])):
            self.basis.states[CALENDAR] = calendar._asdict()

    def _scan(self, work: Callable[[Columns], Any], merge: Callable[[Any, Any], Any]) -> Any:
        if self.source.n_rows is not None or not self.source.rereadable:
            return work(self.first)
        names = self.basis.columns_in_use(fitting=True)[0]
        result = self.source.fold(names, partial(on_complete_rows, self.basis, self.drop_missing, work), merge)
        if result is None:
            raise InputError(NO_ROWS)
        return result

    def _scan_of(self, node: expression.Node) -> transforms.Scan:
        return lambda work, merge: self._scan(lambda columns: work(self.basis.numbers(node, columns)), merge)

    def _smooth_state(self, n_curves: int, smooth: Smooth) -> transforms.State:
        state = transforms.explained(
            smooth.label, partial(learn_smooth, smooth, self._scan_of(smooth.x.node), n_curves)
        )
        if smooth.by and not self.basis.is_category(smooth.by):
            self._require_no_flat_rows(smooth, smooth.by)
            moments = self._scan_of(smooth.by.node)(transforms.Moments.of, transforms.Moments.merge)
            state["unit"] = math.hypot(moments.mean, math.sqrt(moments.squares / moments.n)) or 1.0
        return state

    def _require_no_flat_rows(self, smooth: Smooth, by: Factor) -> None:
        """A yes-or-no column counts as a number, which would leave the rows that say no with no curve at all."""
        has_own_curve = any(own.x == smooth.x and not own.by for own in self.basis.formula.smooths)
        if by.node.op != "name" or has_own_curve:
            return
        if self._scan_of(by.node)(lambda values: np.isin(values, (0, 1)).all(), operator.and_):
            name = quote(by.label)
            raise InputError(
                f"In {smooth.label}, {by.label!r} holds only 0 and 1, or False and True. For a curve in each case, "
                f"write by=C({name}). For a curve only where it is 1, write by=1*{name}."
            )

    def _learn_transform(self, node: expression.Node) -> None:
        text, basis = expression.render(node), self.basis

        def scan(work: Callable[[Any], Any], merge: Callable[[Any, Any], Any]) -> Any:
            if not self.source.rereadable:
                raise InputError(
                    f"{text} depends on all the rows, and an iterator can be read only once. Give its numbers "
                    "in the formula, as in scale(x, center=10, scale=2), poly(x, 3, raw=True) or bs(x, "
                    "knots=[3, 5], lower_bound=0, upper_bound=9); or pass a list, a path or a Dask frame."
                )
            return self._scan_of(node.args[0])(work, merge)

        if text not in basis.states:
            basis.states[text] = transforms.explained(text, partial(transforms.learn, node.op, options(node), scan))

    def _learn_outcomes(self, response: Factor) -> None:
        labels = self.basis.labels(response, self.first)
        if (stated := _stated_levels(response)) is not None:
            labels = Labels(np.arange(len(stated)), stated, declared=True)
        elif self.spells_labels:  # A file declares no order.
            levels = sorted_levels(settled(labels.in_use().levels))
            labels = Labels(np.arange(len(levels)), levels)
        self.basis.outcomes = two_labels(self.basis.left_side.name, labels)

    def _learn_levels(self, factors: list[Factor]) -> None:
        for factor in factors:
            if (stated := _stated_levels(factor)) is not None:
                self.basis.levels[factor.label] = stated
        if factors := [factor for factor in factors if factor.label not in self.basis.levels]:
            found = self._scan(partial(_levels_in, self.basis, factors), _merge_levels)
            for factor, (labels, used) in zip(factors, found):
                if self.spells_labels and any(isinstance(level, str) for level in used.values()):
                    levels = sorted_levels(settled(used.values()))
                elif labels.declared:
                    levels = [level for level in labels.levels if level_key(level) in used]
                else:
                    levels = sorted_levels(used.values())
                self.basis.levels[factor.label] = levels
