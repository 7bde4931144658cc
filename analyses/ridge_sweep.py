"""Ten points, degree nine, and λ = σ²/α² from overfitting to underfitting."""

import matplotlib.pyplot as plt
import numpy as np
from common import reconciled, save

import bayesreg as br

SIGMA = 0.25
rng = np.random.default_rng(4)
train, test = (
    {"x": x, "y": np.sin(np.pi * x) + rng.normal(0, SIGMA, len(x))}
    for x in (np.linspace(-1, 1, 10), np.linspace(-1, 1, 500))
)


def ridge(penalty):
    prior = br.Normal(0, SIGMA / penalty**0.5)
    return br.Linear("y ~ poly(x, 9, raw=True)", coef=prior, intercept=prior, sigma=SIGMA)


def error(fit, data):
    return np.sqrt(np.mean((fit.predict(data)["mean"] - data["y"]) ** 2))


penalties = np.geomspace(1e-9, 1e2, 89)
fits = [br.find_map(ridge(penalty), train) for penalty in penalties]
train_error, test_error = ([error(fit, data) for fit in fits] for data in (train, test))
best = penalties[np.argmin(test_error)]
shown, reports = {"overfit": 1e-9, "best on test data": best, "underfit": 10}, []

with br.plot.style():
    figure, axes = plt.subplot_mosaic("abc;ddd", figsize=(10.5, 6.4))
    for ax, (label, penalty) in zip(map(axes.get, "abc"), shown.items()):
        closed, twin = (br.find_map(ridge(penalty), train, via) for via in (None, "pymc"))
        reports.append(reconciled(ridge(penalty), train))
        gap = (closed.coef - twin.coef).abs().max()
        print(f"λ = {penalty:.2g}: test error {error(closed, test):.3f}, the MAPs differ by {gap:.1e}")
        ax.plot(test["x"], np.sin(np.pi * test["x"]), ":", color="grey", label="truth")
        ax.plot(test["x"], closed.predict(test)["mean"], label="closed-form MAP")
        ax.plot(
            test["x"][::14],
            twin.predict(test)["mean"][::14],
            "o",
            markersize=4,
            markerfacecolor="none",
            label="PyMC's MAP",
        )
        ax.scatter(train["x"], train["y"], 18, "black", zorder=3, label="training data")
        ax.set(xlabel="x", ylabel="y", ylim=(-2.9, 2.9), title=f"λ = {penalty:.2g}: {label}")
        axes["d"].axvline(penalty, color="grey", linewidth=0.7)
    axes["c"].legend(loc="upper left")
    axes["d"].plot(penalties, train_error, "--", color=br.plot.COLORS[2], label="training")
    axes["d"].plot(
        penalties,
        test_error,
        color=br.plot.COLORS[3],
        label=f"test: least {min(test_error):.2f}, where the noise sd is {SIGMA}",
    )
    axes["d"].set(xscale="log", xlabel="λ = σ²/α²", ylabel="root mean squared error", ylim=(0, 1.3 * max(test_error)))
    axes["d"].legend(loc="upper left", bbox_to_anchor=(0.07, 1))
    save(figure, "ridge_sweep", *reports)
