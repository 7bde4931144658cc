"""One row of a report."""

import math
from typing import Literal, NamedTuple

type Status = Literal["ok", "failed", "unresolved", "skipped"]
# From the least serious to the most.
SEVERITY = ("skipped", "ok", "unresolved", "failed")


class Comparison(NamedTuple):
    """One check of a `quantity`. Level 1 needs no draws, and level 2 rests on them.

    The `status` is "skipped" if there is nothing to compare, and "unresolved" if there is and it could not be
    settled. The `note` says why, or for a failure what was found.
    """

    level: int
    comparison: str
    quantity: str
    direct: float = math.nan
    twin: float = math.nan
    distance: float = math.nan
    allowed: float = math.nan
    note: str = ""
    status: Status = "ok"

    def judged(self, finding: str) -> "Comparison":
        """Failed, with the `finding` as its note, unless the distance is allowed."""
        if self.distance <= self.allowed:
            return self
        return self._replace(status="failed", note=finding)

    def doubted_past(self, meaningful: float, cause: str) -> "Comparison":
        """Unresolved, if it passed only because the allowance has grown past what is `meaningful`."""
        if self.status == "ok" and self.distance > meaningful:
            return self.unresolved(cause)
        return self

    def unresolved(self, cause: str) -> "Comparison":
        return self._replace(status="unresolved", note=cause)

    def skipped(self, cause: str) -> "Comparison":
        return self._replace(status="skipped", note=cause)


def high_or_low(gap: float) -> str:
    if math.isnan(gap):
        return "wrong"
    return "too high" if gap > 0 else "too low"


def first_sentence(error: Exception) -> str:
    return str(error).split(". ")[0].rstrip(".") + "."
