"""A narrow valley: what momentum is for, and what the step size does."""

import matplotlib.pyplot as plt
import numpy as np
from common import save

import bayesreg as br

CURVATURE = np.array([[2.0, 1.0], [1.0, 20.0]])
SLOPE = np.array([5.0, 3.0])
LIMIT = 2 / np.linalg.eigvalsh(CURVATURE).max()
LEAST = -SLOPE @ np.linalg.solve(CURVATURE, SLOPE) / 2
WINDOW = [(-3.6, 3.4), (-1.8, 1.8)]


def run(method):
    try:
        return br.descend(
            lambda x: x @ CURVATURE @ x / 2 - SLOPE @ x, lambda x: CURVATURE @ x - SLOPE, [-3, -1], method
        )
    except br.ConvergenceError as error:
        return error.trace


def outcome(trace):
    return f"{trace.steps} steps" if trace.converged else trace.reason


with br.plot.style():
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True)
    for ax, (name, method) in zip(
        axes,
        {
            "Plain descent, γ = 0.095": br.GradientDescent(0.095),
            "Momentum, γ = 0.05, α = 0.45": br.Momentum(0.05, 0.45),
        }.items(),
    ):
        trace = run(method)
        br.plot.descent(trace, ax, within=WINDOW).set_title(f"{name}: {outcome(trace)}")
        print(ax.get_title("left"))
    save(figure, "momentum")

    figure, axes = plt.subplot_mosaic("abe;cde", figsize=(12, 5.6), width_ratios=[1, 1, 1.15])
    methods = {
        "too small, γ = 0.01": br.GradientDescent(0.01),
        "right, γ = 0.08": br.GradientDescent(0.08),
        "too large, γ = 0.103": br.GradientDescent(0.103),
        "adaptive, from γ = 0.01": br.AdaptiveStep(0.01),
    }
    for key, color, (name, method) in zip("abcd", br.plot.COLORS, methods.items()):
        trace = run(method)
        br.plot.descent(trace, axes[key], within=WINDOW, color=color).set_title(f"{name}: {outcome(trace)}")
        br.plot.loss(trace, axes["e"], name, minimum=LEAST)
        print(axes[key].get_title("left"))
    axes["e"].set(xlim=(0, 80), ylim=(1e-10, 1e4), title=f"Stable below γ = 2/curvature = {LIMIT:.4f}")
    axes["e"].legend(loc="lower left")
    save(figure, "step_sizes")
