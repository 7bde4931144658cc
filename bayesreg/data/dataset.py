"""A model's data, opened: its basis, and its rows whole or in chunks."""

import re
from collections.abc import Callable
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
from bayesreg.data.outcomes import checked_response, within_limits
from bayesreg.data.row_noise import possible_columns
from bayesreg.data.rows import Limits, Rows, one_for_each_row, row_labels
from bayesreg.data.sources import (
    Chunks,
    InMemory,
    Source,
    is_file,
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
        """What was set aside from a file, once its rows have been read."""
        return [*(self.file.notes if self.file else []), *([_GATHERED] if self.was_gathered else [])]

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
    is_of_noise = name in (*basis.weight_columns, *basis.trials_columns, *basis.limit_columns, *(basis.series or []))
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
    source = open_source(data, Purpose(wanted, labels, groups, formula.has_dot))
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
            *basis.trials_columns,
            *basis.limit_columns,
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


def _require_known_labels(dataset: TableDataset) -> None:
    """A misspelt label would only make its comparison false in every row."""
    for test in text_tests(dataset.basis.text):
        labels = [arg.args[0] for arg in test.node.args if arg.op == "literal"]
        for name in expression.names_in(test.node):
            if name in dataset.first.labels:
                levels = list(map(level_key, dataset.first.labels[name].in_use().levels))
                require_among(labels, levels, f"level of {name!r}")


def _with_outcome(model: Linear, rows: Rows) -> Rows:
    """For arrays, whose trials and limits are plain numbers."""
    if rows.check_finite:
        rows.check_finite()
    if model.trials is not None:
        rows.trials = np.full(len(rows), float(model.trials))
    if model.censored:
        sides = zip(model.censored, (-np.inf, np.inf))
        rows.limits = Limits(*(np.full(len(rows), absent if own is None else own) for own, absent in sides))
        rows.y = within_limits(rows.y, rows.limits, rows.labels)
    rows.y = checked_response(model.likelihood, "y", rows)
    return rows


def open_dataset(
    model: Model, data: Any, known: Basis | None = None, row_noise: Any = None, in_memory: bool = False
) -> Dataset:
    """Open the data under a `known` basis, or learn one. `row_noise` replaces the model's array."""
    noise: Any = model.row_noise
    if noise and row_noise is not None:
        noise = (noise[0], row_noise)
    drop_missing = model.missing == "drop"
    if isinstance(model, Linear) and model.formula is None:
        assert not isinstance(known, FormulaBasis)
        array_basis, rows = array_rows(data, known, noise, drop_missing)
        return Dataset(array_basis, rows if model.is_gaussian else _with_outcome(model, rows), held=data)
    assert not isinstance(known, ArrayBasis)
    held, labels, also = data, row_labels(data), []
    if isinstance(model, Nonlinear):
        basis, data = curve_basis(model, data, known)
        also = [*model.parameters, *model.fixed]
    else:
        has_level = model.intercept is not False or model.group_sd == FLAT
        series = model.series_columns
        basis = known or FormulaBasis(str(model.formula), has_level, sigma_formula=model.sigma_formula, series=series)
    if known is None:
        basis.family, basis.trials, basis.censored = model.family, model.trials, model.censored
    if noise and known is None:
        basis.noise = [noise[0], noise[1] if isinstance(noise[1], str) else ROW_NOISE]
    basis, source = _open_table(basis, data, also)
    file = source.file
    if known is None:
        may_be_labels = model.likelihood.outcome is Outcome.BINARY
        factors = basis.formula.offsets if may_be_labels else (basis.formula.response, *basis.formula.offsets)
        plain = [factor.node.args[0] for factor in factors if factor.node.op == "name"] + basis.limit_columns
        numeric = plain + (basis.weight_columns if basis.noise_tree and basis.noise_tree.op == "name" else [])
        basis.kinds = dict.fromkeys(numeric, NUMBER) | dict.fromkeys(_truth_columns(basis), TRUTH)
    cannot_stream = source.n_rows is None and isinstance(model, Linear) and model.has_noise_shape
    if (in_memory or cannot_stream) and source.n_rows is None:
        held = source.whole([name for name in basis.columns_in_use(fitting=True)[0] if name != ROW_NOISE])
        source = InMemory(held)
    elif is_file(data) and source.n_rows is not None:
        held = source.whole(source.names)
    if noise and basis.noise and not isinstance(noise[1], str):
        if source.n_rows is None:
            raise InputError(f"With data in chunks, {noise[0]} must be the name of a column.")
        values = one_for_each_row(noise[0], noise[1], source.n_rows, labels)
        source = InMemory(source.whole(source.names).assign(**{basis.noise[1]: values}))
    dataset = TableDataset(basis, source, file, drop_missing, known is None, held)
    dataset.was_gathered = cannot_stream and file is None
    if basis.inputs and (texts := [name for name in basis.inputs if basis.kinds[name] == TEXT]):
        raise InputError(
            f"Column {texts[0]!r} holds text, and a curve does arithmetic on numbers. Compare it with a label, as in "
            f"({quote(texts[0])} == 'a'), or give a parameter a value for each level: per={{name: {texts[0]!r}}}."
        )
    if basis.inputs is not None and known is None:
        _require_known_labels(dataset)
    return dataset
