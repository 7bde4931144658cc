"""How much of its basis each smooth uses."""

from collections.abc import Iterator

import numpy as np

from bayesreg.direct.solvers.components import Components
from bayesreg.model.smooths import MAX_KNOTS, SmoothDesign

# With more than this share of its columns in use, the knots and not the prior set how smooth a curve is.
_PRESSING = 0.9


def curved_degrees_of_freedom(components: Components, weights: np.ndarray, smooth: SmoothDesign) -> float:
    """Σ (1 − posterior variance/prior variance) over the smooth's coefficients, averaged over θ."""
    form = components.form
    columns = form.first_slope + np.arange(smooth.span.start, smooth.span.stop)
    variances = components.moments(form.coefficients.take(columns))[1]
    shares = variances.sum(axis=0) * np.exp(-2 * components.theta.log_sds[smooth.sd_name])
    return max(float(smooth.size - shares @ weights), 0.0)


def smooth_notes(components: Components, weights: np.ndarray) -> Iterator[str]:
    form = components.form
    for smooth in form.model.smooths:
        curved, k = curved_degrees_of_freedom(components, weights, smooth), smooth.size + 2
        if curved < 0.005:
            yield f"{smooth.title} is {'flat' if smooth.smooth.period else 'a straight line'}."
            continue
        line = 0 if smooth.smooth.period else 1
        note = f"{smooth.title} uses {curved + line:.1f} of its {smooth.size + line} degrees of freedom."
        # Half of the spare rows are left to learn σ from.
        larger = min(2 * k, MAX_KNOTS, k + (form.summary.n - len(form.model.names)) // (2 * len(form.model.smooths)))
        if curved > _PRESSING * smooth.size and smooth.has_room_for_knots and k < larger:
            note += f" It presses against k = {k}, and may be too stiff. Fit again with k={larger}."
        yield note
