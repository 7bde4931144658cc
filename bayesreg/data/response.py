"""A formula's left side in the rows of a table: its numbers or labels, its trials and its limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg.data import transforms
from bayesreg.data.columns import Columns
from bayesreg.data.evaluation import Evaluator
from bayesreg.data.outcomes import (
    checked_response,
    checked_trials,
    success_note,
    transformed_limits,
    with_marks,
    within_limits,
    zeros_and_ones,
)
from bayesreg.data.rows import Limits, Rows
from bayesreg.errors import InputError, brief, listing, locate
from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.model.factors import Factor
from bayesreg.model.families import Family, Limit, Outcome
from bayesreg.model.groups import Level
from bayesreg.reading.cells import is_missing, is_not_detected
from bayesreg.reading.column import Column, Conventions, marked_sides

type States = Mapping[str, transforms.State]


class CensoredCell(InputError):
    """A response such as <0.05, in a model that is not censored. `found` says which cell it is."""

    def __init__(self, found: str) -> None:
        super().__init__(found)
        self.found = found

    def __str__(self) -> str:
        return f"{self.found}, and this fit has no censoring. Fit all the rows together."


@dataclass(frozen=True)
class Response:
    """`outcomes` are the labels of failure and success, if y has any."""

    factor: Factor
    predictors: Sequence[str]
    family: Family
    trials: Node | None
    censored: Sequence[Limit] | None
    outcomes: Sequence[Level] | None

    @property
    def name(self) -> str:
        """As it would be written inside an expression: without C(…) or I(…), and with any backticks."""
        node = self.factor.node
        return expression.render(node.args[0] if node.op == "C" else node)

    @property
    def trials_columns(self) -> list[str]:
        return expression.names_in(self.trials) if self.trials else []

    @property
    def limit_columns(self) -> list[str]:
        return [limit for limit in self.censored or () if isinstance(limit, str)]

    @property
    def measured_column(self) -> str | None:
        """The one column that limits and marks such as < are for, if the left side is a function of its number."""
        node = self.factor.node
        own = [name for name in expression.names_in(node) if name not in self.predictors]
        is_tested = any(part.is_truth_value or part.op == "C" for part in expression.walk(node))
        return own[0] if len(own) == 1 and not is_tested and self.family.outcome is not Outcome.BINARY else None

    @property
    def notes(self) -> list[str]:
        if self.family.outcome is not Outcome.BINARY:
            return []
        if self.factor.node.is_truth_value:
            return [f"The model is of the chance that {self.name}."]
        return [success_note(self.name, self.outcomes)]

    def _require_no_yes_or_no(self, cells: pd.Series) -> None:
        """Two words in place of numbers call for another family, which the reader's own error could not say."""
        cells = cells.dropna()
        words = [cell for cell in cells.astype("str").unique()[:4] if not is_missing(cell)]
        are_words = all(word.isalpha() and not is_not_detected(word) for word in words)
        if len(words) == 2 and are_words and isinstance(cells.iloc[0], str):
            raise InputError(
                f"Column {cells.name!r} has the labels {listing(words)}, and the {self.family.name} family needs "
                'numbers. For a response of two outcomes, use family="bernoulli" (--family bernoulli).'
            )

    def without_marks(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray | None]:
        """The frame with a cell such as <0.05 as its number, and the side of each row's mark if there are any."""
        if (name := self.measured_column) is None or (cells := frame[name]).dtype.kind not in "OU":
            return frame, None
        if (sides := marked_sides(cells)) is None:
            self._require_no_yes_or_no(cells)
            return frame, None
        if not self.censored:
            first = np.flatnonzero(sides)[0]
            where = f"{brief(cells.iloc[first], 40)} in {locate(frame.index, [first])}"
            raise CensoredCell(f"Column {name!r} has {where}, which is a censored reading")
        numbers = frame.copy(deep=False)
        numbers[name] = Column(cells, list, Conventions()).limits_and_numbers(cells, sides)
        return numbers, sides

    def with_any_trials(self, columns: Columns) -> Columns:
        """A row with no trials says nothing, like one of weight zero. One that claims successes stays to be refused."""
        if self.trials is None:
            return columns
        is_kept = Evaluator(columns, {}, must_be_finite=False).numbers(self.trials) != 0
        if self.factor.node.op == "name":
            is_kept |= np.abs(columns.values[self.factor.node.args[0]]) > 0
        return columns if is_kept.all() else columns.take(is_kept)

    def _censored(self, columns: Columns, states: States) -> tuple[np.ndarray, Limits]:
        if (name := self.measured_column) is None:
            raise InputError(
                f"With censored, the left side must be a function of one column of its own, unlike "
                f"{self.factor.label}. Work it out as a column, with its limits in the same units."
            )

        def side(limit: Limit, absent: float) -> np.ndarray:
            if isinstance(limit, str):
                return np.where(np.isnan(columns.limits[limit]), absent, columns.limits[limit])
            return np.full(len(columns.index), absent if limit is None else limit)

        def transform(values: np.ndarray, must_be_finite: bool = False) -> np.ndarray:
            changed = columns._replace(values=columns.values | {name: values})
            return Evaluator(changed, states, must_be_finite).numbers(self.factor.node)

        limits = Limits(*map(side, self.censored or (), (-np.inf, np.inf)))
        raw = Evaluator(columns, states).numbers(expression.name(name))
        if columns.sides is not None:
            limits = with_marks(limits, raw, columns.sides)
        raw = within_limits(raw, limits, columns.index)
        return transform(raw, must_be_finite=True), transformed_limits(self.factor.label, transform, raw, limits)

    def fill(self, rows: Rows, columns: Columns, states: States) -> None:
        """Set the rows' y, and any trials or limits."""
        evaluator, label = Evaluator(columns, states), self.name
        if self.censored:
            rows.y, rows.limits = self._censored(columns, states)
        elif self.outcomes:
            rows.y = zeros_and_ones(label, evaluator.labels(self.factor), self.outcomes, columns.index)
        else:
            rows.y = evaluator.numbers(self.factor.node)
        if self.trials:
            rows.trials = checked_trials(evaluator.numbers(self.trials), columns.index)
        rows.y = checked_response(self.family, label, rows)

    def marks_note(self, columns: Columns) -> list[str]:
        if columns.sides is None or not columns.sides.any():
            return []
        counts = {"below a limit (<)": np.sum(columns.sides < 0), "above a limit (>)": np.sum(columns.sides > 0)}
        marked = " and ".join(f"{n:,} as {side}" for side, n in counts.items() if n)
        return [
            f"Of the {len(columns.index):,} cells of {self.measured_column!r}, the data mark {marked}. "
            "Each is read as censored there."
        ]
