"""SGD: unbiased noise, one meaning for γ at every batch size, and a way out of a local minimum."""

import matplotlib.pyplot as plt
import numpy as np
from common import reconciled, save

import bayesreg as br

N, rng = 100, np.random.default_rng(8)
# Small columns keep the loss flat enough for γ = 0.1.
X = rng.normal(0, 0.1, (N, 2))
y = X @ [2, -1] + rng.normal(0, 0.05, N)
report = reconciled(br.Linear(intercept=False), (X, y))
batches = []


def squared_error(coef):
    return np.sum((X @ coef - y) ** 2) / 2


def gradient(coef, rows):
    batches.append(rows)
    return (X[rows] @ coef - y[rows]) @ X[rows]


def path(*arguments, steps):
    """The first steps, whether or not they converge."""
    try:
        return br.descend(*arguments, n_rows=N, max_steps=steps).path
    except br.ConvergenceError as error:
        return error.trace.path


start = np.zeros(2)
true = gradient(start, np.arange(N))
noisy = np.array(
    [-path(squared_error, gradient, start, br.SGD(1, batch_size=10, seed=seed), steps=1)[1] for seed in range(1000)]
)
print(f"full gradient {true.round(3)}, mean of {len(noisy)} batch gradients {noisy.mean(axis=0).round(3)}")

batches.clear()
scaled, unscaled = path(squared_error, gradient, start, br.SGD(0.1, batch_size=10, seed=0), steps=40), [start]
for rows in [rows for rows in batches if len(rows) == 10]:
    unscaled.append(unscaled[-1] - 1.0 * gradient(unscaled[-1], rows))
full = path(squared_error, gradient, start, br.GradientDescent(0.1), steps=40)
difference = np.abs(scaled - unscaled).max()
print(f"scaled at γ = 0.1 and unscaled at γ = 1 differ by {difference:.0e}")

# The quartic as a sum over rows, each tilted at random. The tilts cancel in the sum.
quartic, tilts = np.poly1d([1, 7, 5, -17, 3]), rng.normal(0, 150, N)
slope, tilts = quartic.deriv(), tilts - tilts.mean()
sizes, escapes = [2, 3, 5, 10, 20, 100], []
for size in sizes:
    methods = (br.SGD(0.01, size, seed, schedule=lambda t: 1 - t / 200) for seed in range(200))
    ends = [
        path(quartic, lambda x, rows: np.sum(slope(x) + tilts[rows]) / N, 2.0, method, steps=200)[-1]
        for method in methods
    ]
    escapes.append(100 * np.mean(np.abs(np.array(ends) - min(slope.roots)) < 0.5))
    print(f"batch of {size}: {escapes[-1]:g}% of 200 runs end in the global minimum")

blue, orange, green = br.plot.COLORS[:3]
with br.plot.style():
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12.5, 4.2))
    left.scatter(*noisy.T, 9, blue, alpha=0.4, linewidths=0, label="1,000 batches of 10")
    left.plot(
        *true,
        "o",
        color="black",
        markersize=12,
        markerfacecolor="none",
        markeredgewidth=1.5,
        label="full gradient",
    )
    left.plot(*noisy.mean(axis=0), "X", color=orange, markersize=8, label="mean of the batches")
    left.set(xlabel="∂L/∂φ₁", ylabel="∂L/∂φ₂", title="Batch gradients centre on the true one")
    left.set_ylim(bottom=-2.4)
    left.legend(loc="lower left")
    middle.plot(*full.T, color="grey", label="all 100 rows, γ = 0.1")
    middle.plot(*scaled.T, color=blue, linewidth=1.2, label="10 rows times N/|B|, γ = 0.1")
    middle.plot(
        *np.transpose(unscaled),
        "o",
        color=orange,
        markersize=4,
        markerfacecolor="none",
        label="10 rows unscaled, γ = 1",
    )
    middle.set(xlabel="φ₁", ylabel="φ₂", title="One γ at every batch size")
    middle.legend(loc="upper right")
    right.bar_label(right.bar(list(map(str, sizes)), escapes, color=green), fmt="%g%%")
    right.set(
        xlabel="batch size, of 100 rows",
        ylabel="runs that end in the global minimum (%)",
        ylim=(0, 100),
        title="Noise escapes the quartic's local minimum",
    )
    save(figure, "stochastic_descent", report)
