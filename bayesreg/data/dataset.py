"""A model's data, opened: its basis, and its rows whole or in chunks."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.arrays import ArrayBasis, array_rows
from bayesreg.data.basis import ROW_NOISE, FormulaBasis
from bayesreg.data.columns import NUMBER, TEXT, TRUTH, level_key
from bayesreg.data.curves import curve_basis
from bayesreg.data.learning import NO_ROWS, Learner
from bayesreg.data.outcomes import censoring_note, checked_response, within_limits
from bayesreg.data.row_noise import possible_columns
from bayesreg.data.rows import Limits, Rows, one_for_each_row, row_labels
from bayesreg.data.sources import (
    Chunks,
    InMemory,
    Source,
    open_source,
    require_columns,
    slices,
)
from bayesreg.errors import InputError, require_among
from bayesreg.model import expression
from bayesreg.model.families import Outcome
from bayesreg.model.formula import advice_for_a_curve, right_side, text_tests
from bayesreg.model.linear import FLAT, Linear
from bayesreg.model.noise import one_number_for_all
from bayesreg.model.nonlinear import Nonlinear
from bayesreg.names import quote
from bayesreg.reading.options import Purpose
from bayesreg.reading.table import Table

type Model = Linear | Nonlinear
type Basis = FormulaBasis | ArrayBasis

_CELLS_AT_ONCE = 100_000_000
_GATHERED = "Only plain normal noise can be streamed, so all the chunks were gathered in memory."
_ONE_PASS_HINT = (
    " An iterator can be read only once, so the levels came from its first chunk. "
    "List them in the formula, as in C(g, levels=['a', 'b'])."
)


class Dataset:
    """`held` is what a fit keeps in order to find its rows again: a reference, and None for chunks."""

    file: Table | None = None
    was_gathered = False

    def __init__(self, basis: Basis, rows: Rows, held: Any) -> None:
        self.basis, self.rows, self.held = basis, rows, held
        self.rereadable = True

    def fold[T](self, work: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """Apply `work` to the rows of each chunk, and merge the results."""
        return work(self.rows)

    @property
    def notes(self) -> list[str]:
        """What was set aside from a file, and what was censored, once the rows have been read."""
        notes = list(self.file.notes) if self.file else []
        if self.was_gathered:
            notes.append(_GATHERED)
        if self.is_censored:
            notes.append(censoring_note(self.rows))
        return notes

    @property
    def is_censored(self) -> bool:
        return self.rows.limits is not None

    @property
    def spells_labels(self) -> bool:
        return self.file is not None and self.file.spells_labels

    @property
    def frame(self) -> pd.DataFrame:
        """The predictors of the rows in use, as the user gave them."""
        return pd.DataFrame(self.rows.X, self.rows.labels, list(self.basis.columns), copy=False)


def _work_on_chunk(basis: FormulaBasis, drop_missing: bool, hint: str, work: Any, frame: pd.DataFrame) -> Any:
    return work(basis.rows(basis.read(frame, drop_missing), unseen_hint=hint))


class TableDataset(Dataset):
    basis: FormulaBasis

    def __init__(
        self, basis: FormulaBasis, source: Source, file: Table | None, drop_missing: bool, learn: bool, held: Any
    ) -> None:
        self.basis, self.source, self.file, self.drop_missing = basis, source, file, drop_missing
        self.rereadable, self.held = source.rereadable, None if source.n_rows is None else held
        self.names = basis.columns_in_use(fitting=True)[0]
        sample = source.sample(self.names)
        if sample is None:
            raise InputError(NO_ROWS)
        self.first = basis.read(sample, drop_missing)
        if learn and source.n_rows is not None and not len(self.first.index):
            raise InputError(NO_ROWS)
        if learn:
            basis.kinds = self.first.kinds
            Learner(basis, source, self.first, drop_missing, self.spells_labels).learn()
        self.hint = _ONE_PASS_HINT if learn and not source.rereadable else ""

    @cached_property
    def rows(self) -> Rows:  # type: ignore[override]
        return self.basis.rows(self.first)

    def fold[T](self, work: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        source, width = self.source, len(self.basis.columns)
        if source.n_rows is not None:
            if source.n_rows * width <= _CELLS_AT_ONCE:
                return super().fold(work, merge)
            source = Chunks(self.names, lambda _: slices(self.source.whole(self.names), width))
        result = source.fold(self.names, partial(_work_on_chunk, self.basis, self.drop_missing, self.hint, work), merge)
        if result is None:
            raise InputError(NO_ROWS)
        return result

    @property
    def notes(self) -> list[str]:
        return [*super().notes, *self.basis.left_side.marks_note(self.first)]

    @property
    def is_censored(self) -> bool:
        return bool(self.basis.left_side.censored)

    @property
    def frame(self) -> pd.DataFrame:
        return self.columns_of(self.basis.predictors)

    def columns_of(self, names: list[str]) -> pd.DataFrame:
        kept, frame = self.rows.kept, self.source.whole(self.names)[names]
        return frame if kept is None else frame[kept]


def _if_not_a_column(basis: FormulaBasis, name: str) -> str:
    """What else a name that the data lack may have been meant as."""
    if basis.noise and name == basis.noise[1]:
        if name == "evidence":
            return one_number_for_all(basis.noise[0], repr(name))
        return one_number_for_all(basis.noise[0], name) if re.fullmatch(r"[\d.]+(e[+-]?\d+)?", name) else ""
    left = basis.left_side
    is_of_noise = name in (*basis.weight_columns, *left.trials_columns, *left.limit_columns, *(basis.series or []))
    if basis.kinds or is_of_noise or name in expression.names_in(basis.formula.response.node):
        return ""
    if basis.inputs is not None:
        listed = f"parameters=[…, {name!r}] (--parameters), or give it a start (--start {name}=1)"
        return f"If it is a parameter, list it in {listed}." if name in basis.inputs else ""
    return advice_for_a_curve(basis.text)


def _open_table(basis: FormulaBasis, data: Any, also: list[str]) -> tuple[FormulaBasis, Source]:
    """Open the data, and settle what `.` and `pi` mean in it."""
    formula = basis.formula
    wanted, labels = basis.columns_in_use(fitting=True)
    nodes = (node for f in [formula.response, *formula.factors] for node in expression.walk(f.node))
    has_pi = basis.inputs is None and "pi" in basis.text and any(node.op == "pi" for node in nodes)
    groups = [name for name in (*formula.group_columns, *(basis.series or [])[1:]) if name not in formula.verbatim]
    wanted += ["pi"] if has_pi else []
    wanted += possible_columns(basis.noise[1]) if basis.noise else []
    wanted += possible_columns(basis.trials) if isinstance(basis.trials, str) else []
    source = open_source(
        data, Purpose(wanted, labels, groups, formula.has_dot, measured=basis.left_side.measured_column)
    )
    if basis.noise and not basis.kinds and basis.noise[1] not in (*source.names, ROW_NOISE):
        basis = replace(basis, noise_is_expression=True)
    if isinstance(basis.trials, str) and not basis.kinds and basis.trials not in source.names:
        basis = replace(basis, trials_is_expression=True)
    if not basis.kinds and (formula.has_dot or (has_pi and "pi" in source.names)):
        spoken_for = [name for f in (formula.response, *formula.offsets) for name in expression.names_in(f.node)]
        taken = {
            *spoken_for,
            *formula.group_columns,
            *(basis.noise or [])[1:],
            *basis.left_side.trials_columns,
            *basis.left_side.limit_columns,
        }
        others = [name for name in source.names if name not in taken] if formula.has_dot else None
        basis = replace(basis, others=others, pi_is_column="pi" in source.names)
    needed = [name for name in basis.columns_in_use(fitting=True)[0] if name != ROW_NOISE]
    require_columns(needed, source.names, also, partial(_if_not_a_column, basis))
    return basis, source


def _truth_columns(basis: FormulaBasis) -> list[str]:
    trees = [factor.node for factor in (basis.formula.response, *basis.formula.factors)]
    trees += [basis.noise_tree] if basis.noise_tree else []
    if basis.inputs is not None:
        trees.append(right_side(basis.text))
    columns = set(basis.columns_in_use(fitting=True)[0])
    tests = {own.label for own in text_tests(basis.text)} if basis.inputs is not None else set()
    found = [name for tree in trees if not tree.is_leaf for name in expression.truth_columns(tree, columns | tests)]
    return [name for name in found if name not in tests]


def _require_known_labels(dataset: TableDataset, tests: Iterable[expression.Node]) -> None:
    """A misspelt label would only make its comparison false in every row."""
    for test in tests:
        labels = [arg.args[0] for arg in test.args if arg.op == "literal"]
        for name in expression.names_in(test):
            if name in dataset.first.labels:
                levels = list(map(level_key, dataset.first.labels[name].in_use().levels))
                require_among(map(level_key, labels), levels, f"level of {name!r}")


def _with_outcome(model: Model, rows: Rows) -> Rows:
    """For arrays, whose trials and limits are plain numbers."""
    if rows.check_finite:
        rows.check_finite()
    if model.trials is not None:
        rows.trials = np.full(len(rows), float(model.trials))
    if model.censored:
        sides = zip(model.censored, (-np.inf, np.inf))
        rows.limits = Limits(*(np.full(len(rows), absent if own is None else own) for own, absent in sides))
        rows.y = within_limits(rows.y, rows.limits, rows.labels)
    rows.y = checked_response(model.likelihood, None, rows)
    return rows


def _expected_kinds(basis: FormulaBasis, is_binary: bool) -> dict[str, str]:
    """Of the columns whose place in the model says what they must hold."""
    nodes = [factor.node for factor in basis.formula.offsets]
    nodes += filter(None, [None if is_binary else basis.formula.response.node, basis.trials_tree, basis.noise_tree])
    numeric = [node.args[0] for node in nodes if node.op == "name"]
    return dict.fromkeys(numeric, NUMBER) | dict.fromkeys(_truth_columns(basis), TRUTH)


def _require_numbers_for_a_curve(basis: FormulaBasis) -> None:
    if texts := [name for name in basis.inputs or () if basis.kinds[name] == TEXT]:
        raise InputError(
            f"Column {texts[0]!r} holds text, and a curve does arithmetic on numbers. Compare it with a label, as in "
            f"({quote(texts[0])} == 'a'), or give a parameter a value for each level: per={{name: {texts[0]!r}}}."
        )


class OpenedTable:
    """A table that is opened once, as a pipe must be, and may be read again if its cells show it to be censored."""

    def __init__(self, model: Model, data: Any, known: Basis | None = None, row_noise: Any = None) -> None:
        assert not isinstance(known, ArrayBasis)
        self.data, self.is_new, self.noise = data, known is None, _row_noise(model, row_noise)
        also = []
        if isinstance(model, Nonlinear):
            basis, data = curve_basis(model, data, known)
            also = [*model.parameters, *model.fixed]
        else:
            has_level, series = model.intercept is not False or model.group_sd == FLAT, model.series_columns
            basis = known or FormulaBasis(
                str(model.formula), has_level, sigma_formula=model.sigma_formula, series=series
            )
        if self.is_new:
            basis.family, basis.trials, basis.censored = model.family, model.trials, model.censored
        if self.noise and self.is_new:
            basis.noise = [self.noise[0], self.noise[1] if isinstance(self.noise[1], str) else ROW_NOISE]
        self.basis, self.source = _open_table(basis, data, also)
        self.file, self.is_in_chunks = self.source.file, self.source.n_rows is None

    def _with_row_noise(self, source: Source) -> Source:
        """With an array of weights or noise sds as a column."""
        if not self.noise or not self.basis.noise or isinstance(self.noise[1], str):
            return source
        if source.n_rows is None:
            raise InputError(f"With data in chunks, {self.noise[0]} must be the name of a column.")
        values = one_for_each_row(*self.noise, source.n_rows, row_labels(self.data))
        return InMemory(source.whole(source.names).assign(**{self.basis.noise[1]: values}))

    def dataset(self, model: Model, in_memory: bool = False) -> TableDataset:
        """`model` is the one that the table was opened for, or the same with censoring."""
        basis, is_binary = self.basis, model.likelihood.outcome is Outcome.BINARY
        if self.is_new:
            basis = replace(basis, censored=model.censored, levels={}, states={})
            basis.kinds = _expected_kinds(basis, is_binary)
        cannot_stream = self.is_in_chunks and isinstance(model, Linear) and model.has_noise_shape
        if (in_memory or cannot_stream) and self.source.n_rows is None:
            names = [name for name in basis.columns_in_use(fitting=True)[0] if name != ROW_NOISE]
            self.source = InMemory(self.source.whole(names))
        was_read_here = (self.is_in_chunks or self.file is not None) and self.source.n_rows is not None
        held = self.source.whole(self.source.names) if was_read_here else self.data
        source = self._with_row_noise(self.source)
        dataset = TableDataset(basis, source, self.file, model.missing == "drop", self.is_new, held)
        dataset.was_gathered = cannot_stream and self.file is None
        _require_numbers_for_a_curve(basis)
        if self.is_new and basis.inputs is not None:
            _require_known_labels(dataset, (test.node for test in text_tests(basis.text)))
        if self.is_new and is_binary and basis.formula.response.node.op in ("equal", "not_equal"):
            _require_known_labels(dataset, [basis.formula.response.node])
        return dataset


def _row_noise(model: Model, values: Any) -> tuple[str, Any] | None:
    return (model.row_noise[0], values) if model.row_noise and values is not None else model.row_noise


def takes_arrays(model: Model) -> bool:
    return isinstance(model, Linear) and model.formula is None


def open_dataset(
    model: Model, data: Any, known: Basis | None = None, row_noise: Any = None, in_memory: bool = False
) -> Dataset:
    """Open the data under a `known` basis, or learn one. `row_noise` replaces the model's array."""
    if not takes_arrays(model):
        return OpenedTable(model, data, known, row_noise).dataset(model, in_memory)
    assert not isinstance(known, FormulaBasis)
    is_binary = model.likelihood.outcome is Outcome.BINARY
    basis, rows = array_rows(data, known, _row_noise(model, row_noise), model.missing == "drop", is_binary)
    return Dataset(basis, rows if model.is_gaussian else _with_outcome(model, rows), held=data)
