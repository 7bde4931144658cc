"""The predictive band knows where data is sparse, and the posterior narrows as points arrive."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import reconciled, save

import bayesreg as br

rng = np.random.default_rng(5)
x = np.concatenate([rng.uniform(-3, -1.3, 14), rng.uniform(1.3, 3, 14)])
gap = {"x": x, "y": np.sin(x) + rng.normal(0, 0.15, 28)}
model = br.Linear("y ~ poly(x, 6)")
report, estimate = reconciled(model, gap), br.mle(model, gap)

with br.plot.style():
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), sharey=True)
    grid = {"x": np.linspace(x.min(), x.max(), 200)}
    certain, doubtful = estimate.predict(grid), report.posterior.predict(grid)
    left.scatter(x, gap["y"], 18, "black", zorder=3, label="data")
    left.fill_between(grid["x"], certain.obs_lower, certain.obs_upper, alpha=0.2, label="new observation, 95%")
    left.plot(grid["x"], certain["mean"], color=br.plot.COLORS[1], linewidth=1.3, label="mean")
    left.set(
        xlabel="x",
        ylabel="y",
        title=f"MLE: {(certain.obs_upper - certain.obs_lower).max():.2f} wide everywhere",
    )
    left.legend(loc="upper left")
    width = doubtful.obs_upper - doubtful.obs_lower
    br.plot.bands(report.posterior, ax=right, prob=0.95).set_title(
        f"Posterior: {width.min():.2f} wide among the data, {width.max():.2f} in the gap"
    )
    print(left.get_title("left"), right.get_title("left"), sep="\n")
    save(figure, "sparse_data", report)

stream = pd.DataFrame({"x": rng.uniform(-1, 1, 50)})
stream["y"] = -0.3 + 0.9 * stream.x + rng.normal(0, 0.3, 50)
model = br.Linear("y ~ x", coef=br.Normal(0, 1), intercept=br.Normal(0, 1), sigma=0.3)
posterior = br.fit(model, stream[:2])

with br.plot.style():
    figure, axes = plt.subplots(1, 4, figsize=(12, 3.6), sharey=True)
    br.plot.curves(posterior, ax=axes[0], prior=True, within=(-1, 1)).set(
        title="The prior: slope sd 1", ylim=(-2.5, 2.5)
    )
    axes[0].collections[0].remove()
    axes[0].get_legend().remove()
    for ax, n in zip(axes[1:], (2, 10, 50)):
        posterior = posterior.update(stream[posterior.n : n]) if n > posterior.n else posterior
        br.plot.curves(posterior, ax=ax, within=(-1, 1), data=stream[:n])
        ax.set(title=f"{n} points: slope sd {posterior.summary().loc['x', 'sd']:.2f}", ylabel="")
        ax.legend(loc="upper left").set_visible(n == 50)
        print(ax.get_title("left"))
    save(figure, "learning", reconciled(model, stream))
