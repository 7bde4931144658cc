"""The outcome of a reconciliation."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg.api.posterior import Posterior
from bayesreg.reconciliation.comparison import SEVERITY, Comparison
from bayesreg.results.tables import Page

_MOST_FINDINGS = 5
# What the failure of each comparison means. For any other, the draws do not follow the posterior.
_MEANINGS = {
    **dict.fromkeys(("log density", "constant", "compressed density"), "The two sides are different models."),
    **dict.fromkeys(("MLE", "MAP"), "The two sides find different optima."),
    **dict.fromkeys(("summary", "cov", "predict"), "A printed result does not follow from the direct posterior."),
    **dict.fromkeys(("evidence score", "evidence peak"), 'The "evidence" values do not maximise the evidence.'),
    "counts": "The two sides give different quantiles for a count.",
    **dict.fromkeys(("log evidence", "loo"), "The two sides score the model differently."),
}


@dataclass(repr=False, eq=False)
class Report(Page):
    """Whether the direct answer and another agree.

    Attributes
    ----------
    verdict : "agree", "disagree" or "inconclusive"
    table : DataFrame
        One row for each comparison: the `direct` value, the `twin`'s, their `distance`, what is `allowed`,
        and its `status`, which is "ok", "failed", "unresolved" or "skipped". The `note` explains any but "ok".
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
        severity = self.table.status.map(SEVERITY.index)
        table = self.table.assign(ratio=(self.table.distance / self.table.allowed).fillna(-1))
        ranked = table.iloc[np.lexsort([table.ratio, severity])]
        last = ranked.drop_duplicates("comparison", keep="last").set_index("comparison", drop=False)
        counts = table.groupby("comparison", sort=False).size()
        return last.loc[counts.index].assign(count=counts).reset_index(drop=True)

    def page(self) -> tuple[str, list[str], list[list[str]], list[str]]:
        cells = [["comparison", "count", "worst", "distance", "allowed", "status"]]
        for row in self.worst.to_dict("records"):
            numbers = ["", "", "", ""]
            if not np.isnan(row["allowed"]):
                numbers = [str(row["count"]), row["quantity"], f"{row['distance']:.2g}", f"{row['allowed']:.2g}"]
            cells.append([row["comparison"], *numbers, row["status"]])
        return f"Verdict: {self.verdict}", [], cells, self.reasons


def _meaning(kind: str, posterior: Posterior, comparisons: list[Comparison]) -> str:
    if kind in _MEANINGS:
        return _MEANINGS[kind]
    if posterior.method not in ("laplace", "importance"):
        return "The draws do not follow the direct posterior."
    if any(other.comparison == "log density" and other.status == "ok" for other in comparisons):
        return "The two sides are the same model, but the approximation is poor here: use br.sample."
    return "Either the approximation is poor here, or the draws are of another model."


def _findings(posterior: Posterior, comparisons: list[Comparison]) -> list[str]:
    """What the first failure means, and the worst findings of that kind. The later kinds mostly follow from it."""
    failed = [comparison for comparison in comparisons if comparison.status == "failed"]
    kinds = dict.fromkeys(comparison.comparison for comparison in failed)
    meanings = {kind: _meaning(kind, posterior, comparisons) for kind in kinds}
    first = meanings[failed[0].comparison]
    alike = [comparison for comparison in failed if meanings[comparison.comparison] == first]
    alike.sort(
        key=lambda own: (list(meanings).index(own.comparison), -np.nan_to_num(own.distance / own.allowed, nan=np.inf))
    )
    notes = list(dict.fromkeys(comparison.note for comparison in alike if comparison.note))
    total = f"In all, {len(failed):,} of {len(comparisons):,} comparisons failed, in {', '.join(meanings)}."
    return [first, *notes[:_MOST_FINDINGS], total]


def conclude(
    posterior: Posterior,
    draws: dict[str, np.ndarray],
    comparisons: list[Comparison],
    problems: list[str],
    notes: Iterable[str] = (),
) -> Report:
    """`comparisons` run from causes to their effects. Draws that have `problems` cannot show agreement."""
    statuses = [comparison.status for comparison in comparisons]
    doubts = [*problems, *dict.fromkeys(c.note for c in comparisons if c.status == "unresolved")]
    if "failed" in statuses:
        verdict, reasons = "disagree", [*_findings(posterior, comparisons), *problems]
    elif doubts:
        verdict, reasons = "inconclusive", doubts
    else:
        verdict, reasons = "agree", [f"All {statuses.count('ok'):,} comparisons are within what is allowed."]
    skipped = [
        f"{c.comparison} is skipped{c.quantity and f' in {c.quantity}'}. {c.note}"
        for c in comparisons
        if c.status == "skipped"
    ]
    return Report(verdict, pd.DataFrame(comparisons), [*reasons, *notes, *skipped], posterior, draws)
