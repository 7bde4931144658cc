"""A line by maximum likelihood, which is the line of least squared error."""

import matplotlib.pyplot as plt
import numpy as np
from common import reconciled, save
from scipy import stats

import bayesreg as br

rng = np.random.default_rng(1)
x = np.sort(rng.uniform(0, 10, 25))
y = 1 + 0.8 * x + rng.normal(0, 1, 25)
model = br.Linear("y ~ x")
line, report = br.mle(model, {"x": x, "y": y}), reconciled(model, {"x": x, "y": y})
print(line)

intercept, slope = line.coef
slopes = np.linspace(0.55, 1.05, 501)
errors = y - y.mean() - slopes[:, None] * (x - x.mean())
squared, likelihood = (errors**2).mean(axis=1), stats.norm.pdf(errors, 0, line.sigma).prod(axis=1)
print(
    f"least squared error at {slopes[squared.argmin()]:.3f}, greatest likelihood at {slopes[likelihood.argmax()]:.3f}"
)

blue, orange = br.plot.COLORS[:2]
with br.plot.style():
    figure, axes = plt.subplot_mosaic("abc;abd", figsize=(11.5, 4.2))
    grid, heights = np.linspace(0, 10, 200), np.linspace(-2.5, 12.5, 200)
    axes["a"].vlines(x, y, intercept + slope * x, orange, linewidth=1.2, label="residuals")
    beam = axes["b"].pcolormesh(
        grid,
        heights,
        stats.norm.pdf(heights[:, None], intercept + slope * grid, line.sigma),
        cmap="Blues",
        vmax=0.65,
    )
    figure.colorbar(beam, ax=axes["b"], label="p(y | x)").ax.set_ylim(0, beam.get_array().max())
    for name in "ab":
        axes[name].plot(grid, intercept + slope * grid, color=blue, label=f"y = {intercept:.2f} + {slope:.2f}x")
        axes[name].scatter(x, y, 16, "black", zorder=3, label="data")
        axes[name].set(xlabel="x", ylabel="y", xlim=(0, 10), ylim=(-2.5, 12.5))
    axes["a"].legend(loc="upper left")
    axes["a"].set_title("The residuals")
    axes["b"].set_title(f"The beam of p(y | x), σ = {line.sigma:.2f}")
    axes["c"].plot(slopes, squared, color=orange)
    axes["c"].set(ylabel="mean squared error", title=f"One optimum, at slope {slope:.2f}", xticklabels=[])
    axes["d"].plot(slopes, likelihood / likelihood.max(), color=blue)
    axes["d"].set(xlabel="slope", ylabel="relative likelihood")
    for name in "cd":
        axes[name].axvline(slope, color="grey", linestyle=":")
    save(figure, "maximum_likelihood", report)
