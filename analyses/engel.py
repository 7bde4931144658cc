"""Engel's law: food spending grows more slowly than income."""

from common import DATA, save

import bayesreg as br

report = br.reconcile(br.Linear("log(foodexp) ~ log(income)"), DATA / "engel.csv", seed=1)
print(report.posterior, report, sep="\n\n")
report.assert_agrees()

slope = report.posterior.summary().loc["log(income)"]
with br.plot.style():
    ax = br.plot.bands(report.posterior)
    ax.set(xscale="log", xlabel="household income (francs)", ylabel="log of food expenditure (francs)")
    ax.set_xticks([400, 700, 1000, 2000, 4000], [400, 700, 1000, 2000, 4000])
    ax.minorticks_off()
    ax.set_title(
        f"Income elasticity of food spending: {slope['mean']:.2f} (95% interval {slope.lower:.2f} to {slope.upper:.2f})"
    )
    save(ax.figure, "engel", report)
