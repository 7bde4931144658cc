"""A line and a parabola, each being fitted by gradient descent."""

import matplotlib.pyplot as plt
import numpy as np
from common import FIGURES, reconciled
from matplotlib.animation import FuncAnimation, PillowWriter

import bayesreg as br


def animate(name, degree, data, step):
    model = br.Linear(f"y ~ poly(x, {degree}, raw=True)")
    trace, exact = br.mle(model, data, via=br.GradientDescent(step)).trace, br.mle(model, data)
    verdict = reconciled(model, data).verdict
    print(f"{name}: {trace.steps} steps, ending {np.abs(trace.x - exact.coef).max():.1e} from the closed form")

    grid = np.linspace(-2, 2, 100)
    last = int(np.argmax(trace.loss < 1.001 * trace.loss[-1]))
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.5), dpi=90)
    left.scatter(data["x"], data["y"], 14, "black", label="data")
    left.plot(grid, exact.predict({"x": grid})["mean"], "--", color="grey", linewidth=1.2, label="closed form")
    (curve,) = left.plot(grid, 0 * grid, color=br.plot.COLORS[1], label=f"descent, γ = {step}")
    left.set(xlabel="x", ylabel="y", title="step 0")
    left.legend(loc="upper left" if degree == 1 else "upper right")
    right.plot(trace.loss[: last + 1])
    (marker,) = right.plot([], [], "o", color=br.plot.COLORS[1])
    right.set(xlabel="step", ylabel="loss, ½RSS", ylim=(0, None), title=f"closed form and PyMC: {verdict}")
    figure.draw_without_rendering()
    figure.set_layout_engine("none")

    def show(at):
        curve.set_ydata(np.polyval(trace.path[at][::-1], grid))
        marker.set_data([at], [trace.loss[at]])
        left.set_title(f"step {at}: loss {trace.loss[at]:.1f}")

    frames = np.unique(np.geomspace(1, last + 1, 40).astype(int)) - 1
    FuncAnimation(figure, show, [*frames, *[last] * 8]).save(FIGURES / f"{name}.gif", PillowWriter(fps=7), dpi=90)


rng, x = np.random.default_rng(3), np.linspace(-2, 2, 30)
with br.plot.style():
    animate("descent_line", 1, {"x": x, "y": 2 + 1.5 * x + rng.normal(0, 0.5, 30)}, 0.002)
    animate("descent_parabola", 2, {"x": x, "y": -2 - x + 1.5 * x**2 + rng.normal(0, 0.5, 30)}, 0.002)
