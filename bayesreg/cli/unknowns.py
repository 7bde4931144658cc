"""A file of readings, read off a saved curve."""

from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from bayesreg.api.posterior import Posterior
from bayesreg.arguments import percent
from bayesreg.cli.export import write_beside
from bayesreg.cli.options import by_name
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.columns import NUMBER, read_columns, rows_in_use
from bayesreg.data.evaluation import Evaluator
from bayesreg.data.sources import require_columns
from bayesreg.errors import InputError, listing, locate, require_among
from bayesreg.model import expression
from bayesreg.reading.files import open_table
from bayesreg.reading.options import DataFile, Purpose

_OPTIONS = ("within", "replicates", "prob", "weights", "noise_sd")


def _unknown(basis: FormulaBasis, x: str | None, at: dict[str, str]) -> str:
    require_among(filter(None, [x, *at]), basis.predictors, "predictor")
    free = [name for name in basis.predictors if basis.kinds.get(name) == NUMBER and name not in at]
    if x is None and len(free) != 1:
        raise InputError(f"Say which of {listing(free or basis.predictors)} to solve for, as --x COLUMN.")
    return x or free[0]


def _readings(basis: FormulaBasis, response: expression.Node, frame: pd.DataFrame) -> pd.Series:
    """On the scale of the formula's left side, with NaN for an empty cell."""
    columns = rows_in_use(read_columns(frame, dict.fromkeys(expression.names_in(response), NUMBER), ()), True)
    return pd.Series(Evaluator(columns, basis.states).numbers(response), columns.index).reindex(frame.index)


def write_unknowns(posterior: Posterior, file: DataFile, given: dict[str, Any], stream: BinaryIO) -> list[str]:
    """A row for each reading, after its own cells; or for each sample, after its labels. Returns notes on them."""
    basis, samples, at = posterior._origin.basis, given["samples"], by_name("--at", given["at"], str.strip)
    if not isinstance(basis, FormulaBasis):
        raise InputError("This fit has no formula, so its predictors have no columns. Call invert from Python.")
    x = _unknown(basis, given["x"], at)
    response = basis.formula.response.node
    if given["reading"]:
        renamed = {expression.name(expression.names_in(response)[0]): expression.name(given["reading"])}
        response = expression.substitute(response, renamed)
    others = [name for name in basis.predictors if name != x and name not in at]
    keys = list(dict.fromkeys(filter(None, [samples, *others])))
    wanted = list(dict.fromkeys([*expression.names_in(response), *keys]))
    table = open_table(
        file, Purpose(wanted, [name for name in keys if basis.kinds.get(name) != NUMBER or name == samples])
    )
    cure = "Name the column of readings with --reading, and give any other predictor as --at NAME=VALUE."
    require_columns(wanted, table.names, (), lambda name: "" if name == samples else cure)
    if twice := [name for name in at if name in table.names]:
        raise InputError(f"--at gives {listing(twice)}, and so does the file. Leave it out of one of them.")
    cells = list(table.cells(range(len(table.names))))
    if not sum(map(len, cells)):
        raise InputError("The file of readings has no rows.")
    raw = pd.concat(cells)
    frame = table.typed(raw[wanted])
    readings = _readings(basis, response, frame)
    if (is_blank := frame[keys].isna().any(axis=1)).any():
        where = locate(frame.index, np.flatnonzero(is_blank))
        raise InputError(f"Every reading needs its {' and '.join(keys)}, which is missing in {where}.")
    options, found = {name: given[name] for name in _OPTIONS}, []
    for _, rows in frame.groupby(others, sort=False, observed=True) if others else [((), frame)]:
        labels, held = rows[samples] if samples else None, {name: rows[name].iloc[0] for name in others}
        own = posterior.invert(readings[rows.index], x, at=at | held, samples=labels, **options)
        found.append(pd.DataFrame(own).set_axis(rows.index if labels is None else labels.drop_duplicates().index))
    answers = pd.concat(found).sort_index()[["reading", "replicates", "lower", "median", "upper", "flag"]]
    # A spreadsheet would take -inf for a formula. The flag says that the end is open.
    answers = answers.replace([-np.inf, np.inf], np.nan)
    answers = answers.rename(columns={name: f"{x}_{name}" for name in ("lower", "median", "upper")})
    write_beside((raw[keys] if samples else raw).loc[answers.index], answers, "estimated", stream)
    flagged = f"{np.count_nonzero(answers['flag']):,} of {len(answers):,} rows have a flag."
    return [*table.notes, f"The intervals are {percent(given['prob'])} intervals for {x}. {flagged}"]
