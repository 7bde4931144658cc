"""The outcome of a reconciliation."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.api.posterior import Posterior
from bayesreg.results.tables import Page


class Comparison(NamedTuple):
    """One check. At level 2 the values are of normal scores, and the distance is in Monte Carlo errors."""

    level: int
    comparison: str
    quantity: str
    direct: float = math.nan
    twin: float = math.nan
    distance: float = math.nan
    allowed: float = math.nan
    note: str = ""

    @property
    def status(self) -> str:
        return "skipped" if self.note else "ok" if self.distance <= self.allowed else "failed"


@dataclass(repr=False, eq=False)
class Report(Page):
    """Whether the direct answer and another agree.

    Attributes
    ----------
    verdict : "agree", "disagree" or "inconclusive"
    table : DataFrame
        One row for each comparison: the `direct` value, the `twin`'s, their `distance`, what is `allowed`,
        and its `status`.
    reasons : list of str
    posterior : Posterior
        The direct answer.
    draws : dict
        The draws that were checked, by name, each of shape (chain, draw).
    sampled : Posterior or None
        From `reconcile`, PyMC's answer.
    """

    verdict: str
    table: pd.DataFrame
    reasons: list[str]
    posterior: Posterior
    draws: dict[str, np.ndarray]
    sampled: Posterior | None = None

    def assert_agrees(self) -> None:
        """Raise AssertionError, with this report as its message, unless the verdict is "agree"."""
        if self.verdict != "agree":
            raise AssertionError(repr(self))

    @property
    def worst(self) -> pd.DataFrame:
        """For each kind of comparison, how many were made, and the one that came nearest to failing."""
        table = self.table.assign(ratio=(self.table.distance / self.table.allowed).fillna(-1))
        groups = table.groupby("comparison", sort=False)
        return table.loc[groups.ratio.idxmax()].assign(count=groups.size().to_numpy())

    def page(self) -> tuple[str, list[str], list[list[str]], list[str]]:
        cells = [["comparison", "count", "worst", "distance", "allowed", "status"]]
        for row in self.worst.to_dict("records"):
            numbers = (
                ["", "", "", ""]
                if row["note"]
                else [str(row["count"]), row["quantity"], f"{row['distance']:.2g}", f"{row['allowed']:.2g}"]
            )
            cells.append([row["comparison"], *numbers, row["status"]])
        return f"Verdict: {self.verdict}", [], cells, self.reasons


def _failures(comparisons: list[Comparison], level: int) -> list[str]:
    failed = [c for c in comparisons if c.level == level and c.status == "failed"]
    failed.sort(key=lambda c: -np.nan_to_num(c.distance / c.allowed, nan=np.inf))
    lines = [
        f"{c.comparison} of {c.quantity}: off by {c.distance:.3g}, where {c.allowed:.3g} is allowed."
        for c in failed[:5]
    ]
    return lines + [f"{len(failed) - 5} more comparisons failed."] * (len(failed) > 5)


def conclude(
    posterior: Posterior,
    draws: dict[str, np.ndarray],
    comparisons: list[Comparison],
    problems: list[str],
    notes: Iterable[str] = (),
) -> Report:
    """`problems` are those of the draws, which then prove nothing either way."""
    exact, sampled = _failures(comparisons, 1), _failures(comparisons, 2)
    if exact:
        verdict, reasons = "disagree", ["The two sides are different models.", *exact]
    elif problems:
        verdict, reasons = "inconclusive", problems
    elif sampled:
        cause = "The draws do not follow the direct posterior."
        if posterior.method in ("laplace", "importance"):
            same = any(comparison.level == 1 for comparison in comparisons)
            cause = (
                "The two sides are the same model, but the approximation is poor here: use br.sample."
                if same
                else "Either the approximation is poor here, or the draws are of another model."
            )
        verdict, reasons = "disagree", [cause, *sampled]
    else:
        verdict, reasons = (
            "agree",
            [f"All {sum(not c.note for c in comparisons)} comparisons are within what is allowed."],
        )
    table = pd.DataFrame(comparisons).assign(status=[comparison.status for comparison in comparisons])
    skipped = [f"{c.comparison} is skipped. {c.note}" for c in comparisons if c.note]
    return Report(verdict, table, [*reasons, *notes, *skipped], posterior, draws)
