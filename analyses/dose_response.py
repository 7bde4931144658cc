"""An ELISA's dose-response curve: Laplace against NUTS, the EC90, and an unknown read off the curve."""

import matplotlib.pyplot as plt
import numpy as np
from common import DATA, reconciled, save
from scipy import stats

import bayesreg as br

model = br.Nonlinear("density ~ low + (top - low)/(1 + (ec50/conc)**hill)", parameters=["low", "top", "ec50", "hill"])
report = reconciled(model, DATA / "dnase.csv")
posterior, laplace = report.posterior, br.fit(model, DATA / "dnase.csv", correct=False)
print(posterior)
print("uncorrected Laplace against NUTS:", br.check(laplace, report.sampled).verdict)

ec90 = posterior.derive("ec50 * 9**(1/hill)")
reading = 0.8
unknown = posterior.invert(reading, x="conc", replicates=2)
print(f"EC90 {ec90['median']:.1f} (95% {ec90.lower:.1f} to {ec90.upper:.1f}), which is past the largest standard")
print(f"a duplicate reading of {reading} is {unknown['median']:.2f} (95% {unknown.lower:.2f} to {unknown.upper:.2f})")

blue, orange, green, pink = br.plot.COLORS[:4]
with br.plot.style():
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), width_ratios=[3, 2])
    br.plot.bands(posterior, ax=left, prob=0.95, within=(0.04, 130))
    handles = left.get_legend().legend_handles
    at_ec90 = posterior.predict({"conc": [ec90["median"]]})["mean"][0]
    for name, found, height, color in (
        (f"reading of {reading}", unknown, reading, green),
        ("EC90", ec90, at_ec90, pink),
    ):
        label = f"{name}: {found['median']:.3g} (95% {found.lower:.3g} to {found.upper:.3g})"
        left.plot([found["median"]] * 2, [height, -0.1], ":", color=color, linewidth=1.2)
        handles += left.plot(
            [found.lower, found.upper],
            [-0.1, -0.1],
            color=color,
            linewidth=7,
            solid_capstyle="butt",
            label=label,
        )
    left.set(
        xscale="log",
        xlabel="DNase concentration",
        ylabel="optical density",
        title="The standard curve, read both ways",
        xlim=(0.04, 130),
    )
    left.xaxis.set_major_formatter("{x:g}")
    left.legend(handles=handles, loc="upper left")

    br.plot.densities(report, ["ec50"], [right])
    grid = np.linspace(*right.get_xlim(), 200)
    plain, df = laplace.summary().loc["ec50"], laplace.n - 4
    right.plot(grid, stats.t.pdf(grid, df, plain["mean"], plain.sd * (1 - 2 / df) ** 0.5), "k--", linewidth=1.2)
    right.legend(
        [right.patches[0], *right.lines],
        ["NUTS", "Laplace, corrected by weights", "plain Laplace"],
        loc="upper right",
    )
    right.set(xlabel="EC50", title="Weights recover the skew that Laplace misses")
    save(figure, "dose_response", report)
