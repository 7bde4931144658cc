"""Predictions as CSV that is safe to open in a spreadsheet."""

from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv

from bayesreg.api.posterior import Posterior
from bayesreg.data.files import DataFile, open_table
from bayesreg.data.sources import require_columns

_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])"
_SIGNED_NUMBER = r"^ *[+-]?[0-9.,]+([eE][+-]?[0-9]+)? *$"


def _as_text(cells: Any) -> Any:
    """An apostrophe before any cell that a spreadsheet would run. A negative number stays a number."""
    text = pa.array(pd.Series(cells).astype("str"), pa.string())
    runs = compute.and_not(
        compute.match_substring_regex(text, _FORMULA), compute.match_substring_regex(text, _SIGNED_NUMBER)
    )
    return compute.if_else(runs, compute.binary_join_element_wise("'", text, ""), text)


def write_predictions(posterior: Posterior, file: DataFile, prob: float, stream: BinaryIO) -> None:
    """The input's cells as they are, then the bands, a chunk at a time."""
    wanted, labels = posterior._origin.basis.columns_in_use(fitting=False)
    noise = [value for value in (posterior.model.weights, posterior.model.noise_sd) if isinstance(value, str)]
    table = open_table(file, wanted + noise)
    require_columns(wanted, table.names)
    used = list(dict.fromkeys(wanted + [name for name in noise if name in table.names]))
    for number, raw in enumerate(table.raw_chunks(range(len(table.names)))):
        bands = posterior.predict(table.typed(raw[used], labels), prob)
        kept = [
            at
            for at, name in enumerate(table.names)
            if name or raw.iloc[:, at].fillna("").ne("").any() or table.is_large
        ]
        added = list(bands.columns)
        while set(added) & set(table.names):
            added = [f"predicted_{name}" for name in added]
        columns = [_as_text(raw.iloc[:, at]) for at in kept] + [
            pa.array(bands[name], from_pandas=True) for name in bands
        ]
        names = _as_text([table.names[at] for at in kept] + added).to_pylist()
        csv.write_csv(pa.Table.from_arrays(columns, names), stream, csv.WriteOptions(include_header=number == 0))
