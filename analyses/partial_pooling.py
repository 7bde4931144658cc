"""Grunfeld's firms: five noisy years each say little, so partial pooling pulls each towards the rest."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import DATA, reconciled, save

import bayesreg as br

firms = pd.read_csv(DATA / "grunfeld.csv")
firms["growth"] = 100 * np.log(firms.invest).groupby(firms.firm).diff()
recent = firms[firms.year >= 1950]
models = {
    "complete pooling": br.Linear("growth ~ 1"),
    "no pooling": br.Linear("growth ~ (1|firm)", group_sd=br.Flat()),
    "partial pooling": br.Linear("growth ~ (1|firm)"),
}
reports = {name: reconciled(model, recent) for name, model in models.items()}
fits = {name: report.posterior for name, report in reports.items()}
table = br.compare(fits)
print(fits["partial pooling"], table[["elpd", "elpd_diff", "dse"]].round(1), sep="\n")

names = recent.groupby("firm").growth.mean().sort_values().index
bands = {
    name: fit.predict({"firm": [*names, "a new firm"][: len(names) + (name != "no pooling")]})
    for name, fit in fits.items()
}
shrinkage = 1 - bands["partial pooling"]["mean"][:-1].std() / bands["no pooling"]["mean"].std()
print(f"partial pooling shrinks the spread of the firms' means by {shrinkage:.0%}")

with br.plot.style():
    figure, (left, right) = plt.subplots(1, 2, figsize=(11.5, 5), width_ratios=[3, 2])
    left.axvline(bands["complete pooling"]["mean"][0], color="grey", linestyle=":", label="complete pooling")
    for name, shift, marker, color in (
        ("no pooling", -0.16, "s", br.plot.COLORS[1]),
        ("partial pooling", 0.16, "o", br.plot.COLORS[0]),
    ):
        band = bands[name]
        left.errorbar(
            band["mean"],
            band.index + shift,
            xerr=[band["mean"] - band.mean_lower, band.mean_upper - band["mean"]],
            fmt=marker,
            color=color,
            markersize=4,
            linewidth=1.2,
            label=f"{name}, 95%",
        )
    left.set_yticks(range(len(names) + 1), [*names, "a new firm"])
    left.set(
        xlabel="mean growth of investment, 1950–54 (% a year)",
        title=f"Partial pooling shrinks the firms' spread by {shrinkage:.0%}",
    )
    left.set_ylim(len(names) + 0.6, -1.6)
    left.legend(loc="upper center", ncols=3, frameon=True, framealpha=1, edgecolor="white")
    br.plot.comparison(table, right).set_title("Predicting a year that is left out")
    save(figure, "partial_pooling", *reports.values())
