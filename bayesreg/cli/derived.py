"""The table of the expressions that --derive names."""

from collections.abc import Sequence

import pandas as pd

from bayesreg.api.posterior import Posterior
from bayesreg.results.tables import summary_cells


def derived_table(posterior: Posterior, expressions: Sequence[str], prob: float) -> pd.DataFrame:
    return pd.DataFrame([posterior.derive(text, prob) for text in expressions])


def derived_cells(posterior: Posterior, expressions: Sequence[str], prob: float) -> list[list[str]]:
    """A heading and a row for each, or nothing."""
    if not expressions:
        return []
    table = derived_table(posterior, expressions, prob)
    last = [table.columns[-1], *(f"{share:.3f}" for share in table.iloc[:, -1])]
    return [[*row, cell] for row, cell in zip(summary_cells(table.iloc[:, :-1], prob), last)]
