"""Mauna Loa's CO₂: a trend and seasons, and how the forecast fares on years that it never saw."""

import matplotlib.pyplot as plt
import pandas as pd
from common import DATA, reconciled, save

import bayesreg as br

weeks = br.DataFile(DATA / "co2.csv").read().dropna()
is_past = weeks.date < pd.Timestamp("1992-01-01")
seasons = " + ".join(f"{wave}({k}*pi*years(date))" for k in (2, 4) for wave in ("sin", "cos"))
report = reconciled(br.Linear(f"co2 ~ poly(years(date), 2) + {seasons}"), weeks[is_past])
print(report.posterior)

bands = report.posterior.predict(weeks)
errors, inside = weeks.co2 - bands["mean"], weeks.co2.between(bands.obs_lower, bands.obs_upper)
fitted, held_out = inside[is_past].mean(), inside[~is_past].mean()
correlation = errors[is_past].autocorr()
print(f"the 95% band holds {fitted:.0%} of the fitted weeks and {held_out:.0%} of the held-out weeks")
print(f"the model takes the weeks as independent, but successive residuals correlate at {correlation:.2f}")

blue, orange = br.plot.COLORS[:2]
with br.plot.style():
    figure, (top, bottom) = plt.subplots(2, figsize=(10, 6.4), sharex=True, height_ratios=[3, 2])
    for ax, centre in ((top, 0), (bottom, bands["mean"])):
        ax.fill_between(
            weeks.date,
            bands.obs_lower - centre,
            bands.obs_upper - centre,
            color=blue,
            alpha=0.3,
            linewidth=0,
            label="new observation, 95%",
        )
        for chosen, color, label in ((is_past, "black", "fitted"), (~is_past, orange, "held out")):
            ax.scatter(
                weeks.date[chosen],
                (weeks.co2 - centre)[chosen],
                2,
                color,
                linewidths=0,
                label=f"{label}: {inside[chosen].mean():.0%} inside the band",
            )
    top.set(ylabel="CO₂ (ppm)", title="A quadratic trend with two harmonics, fitted up to 1991")
    top.legend(loc="upper left", markerscale=4)
    bottom.set(
        xlabel="year",
        ylabel="observed − predicted (ppm)",
        title=f"The trend overshoots, and successive weeks' errors correlate at {correlation:.2f}",
    )
    save(figure, "co2_forecast", report)
