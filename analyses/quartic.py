"""Descent finds the minimum of whichever basin it starts in."""

import numpy as np
from common import save

import bayesreg as br

loss = np.poly1d([1, 7, 5, -17, 3])
with br.plot.style():
    ax = None
    for start, kind in ((-6, "global"), (2, "local")):
        trace = br.descend(loss, loss.deriv(), start, br.GradientDescent(0.003))
        label = f"from {start}: the {kind} minimum, L({trace.x:.4f}) = {trace.loss[-1]:.2f}".replace("-", "−")
        ax = br.plot.descent(trace, ax, label, within=(-6.3, 2.3))
        print(label)
    ax.set_title("L(θ) = θ⁴ + 7θ³ + 5θ² − 17θ + 3, from two starts (squares)")
    ax.legend(loc="upper center")
    save(ax.figure, "quartic")
