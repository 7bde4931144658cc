"""Results as CSV that is safe to open in a spreadsheet."""

from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv

from bayesreg.api.posterior import Posterior
from bayesreg.api.prediction import Groups, given_noise, with_groups
from bayesreg.data.new_rows import labels_with_series, optional_columns
from bayesreg.data.sources import require_columns
from bayesreg.reading.files import open_table
from bayesreg.reading.options import DataFile, Purpose

_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])"
_SIGNED_NUMBER = r"^ *[+-]?[0-9.,]+([eE][+-]?[0-9]+)? *$"


def _as_text(cells: Any) -> Any:
    """An apostrophe before any cell that a spreadsheet would run. A negative number stays a number."""
    text = pa.array(pd.Series(cells).astype("str"), pa.string())
    runs = compute.and_not(
        compute.match_substring_regex(text, _FORMULA), compute.match_substring_regex(text, _SIGNED_NUMBER)
    )
    return compute.if_else(runs, compute.binary_join_element_wise("'", text, ""), text)


def write_beside(
    cells: pd.DataFrame, results: pd.DataFrame, prefix: str, stream: BinaryIO, has_header: bool = True
) -> None:
    """A file's own cells, and then the results, whose names take the prefix if any is in use."""
    added = list(results.columns)
    while set(added) & set(cells.columns):
        added = [f"{prefix}_{name}" for name in added]
    columns = [_as_text(cells.iloc[:, at]) for at in range(cells.shape[1])]
    columns += [pa.array(results[name], from_pandas=True) for name in results]
    names = _as_text([*cells.columns, *added]).to_pylist()
    csv.write_csv(pa.Table.from_arrays(columns, names), stream, csv.WriteOptions(include_header=has_header))


def write_predictions(
    posterior: Posterior, file: DataFile, prob: float, groups: Groups, scale: Any, trials: Any, stream: BinaryIO
) -> list[str]:
    """The input's cells as they are, then the bands, a chunk at a time. Returns what was set aside."""
    wanted, labels = with_groups(posterior._origin.basis, posterior._route.model, groups).columns_in_use(fitting=False)
    noise = optional_columns(posterior._origin.basis, given_noise(posterior.model, None, None, trials))
    labels = labels_with_series(posterior._origin.basis, wanted, labels)
    table = open_table(file, Purpose(wanted + noise, labels, keeps_empty_rows=True))
    require_columns(wanted, table.names)
    used = list(dict.fromkeys(wanted + [name for name in noise if name in table.names]))
    for number, raw in enumerate(table.cells(range(len(table.names)))):
        bands = posterior.predict(table.typed(raw[used]), prob, groups=groups, scale=scale, trials=trials)
        write_beside(raw.set_axis(table.names, axis=1), bands, "predicted", stream, has_header=number == 0)
    return table.notes
