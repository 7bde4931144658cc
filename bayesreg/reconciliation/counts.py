"""Level 2: the whole-number quantiles that the twin prints, against the direct CDF."""

from collections.abc import Iterator

import numpy as np

from bayesreg.arguments import percent
from bayesreg.reconciliation.comparison import Comparison, high_or_low
from bayesreg.reconciliation.quantities import Quantities
from bayesreg.reconciliation.statistical import allowed_errors
from bayesreg.results.route import cdf_of


def whole_quantiles(quantities: Quantities, effective: float, route_error: float) -> Iterator[Comparison]:
    """Two right answers may differ by a whole count, so the gap is that from `prob` to the CDF's step at the count."""
    errors = float(allowed_errors(effective, 100)) * np.hypot(effective**-0.5, route_error)
    for prob, counts in quantities.twin_counts.items():
        steps = cdf_of(quantities.marginals(), np.column_stack([np.ceil(counts) - 1, np.floor(counts)]))
        gaps, allowed = np.clip(prob, *steps.T) - prob, errors * np.sqrt(prob * (1 - prob))
        for name, direct, twin, gap in zip(quantities.names, quantities.quantiles[prob], counts, gaps):
            subject = f"{percent(prob)} quantile of {name}"
            yield Comparison(2, "counts", subject, direct, twin, abs(gap), allowed).judged(
                f"From the draws, the {subject} is {twin:g}, which is {high_or_low(gap)}: it should be {direct:g}."
            )
