"""Mauna Loa's CO₂: a trend and seasons, and how two forecasts fare on years that they never saw."""

import matplotlib.pyplot as plt
import pandas as pd
from common import DATA, reconciled, save

import bayesreg as br

weeks = br.DataFile(DATA / "co2.csv").read().dropna()
is_past = weeks.date < pd.Timestamp("1992-01-01")
seasons = " + ".join(f"{wave}({k}*pi*years(date))" for k in (2, 4) for wave in ("sin", "cos"))
rigid = br.fit(br.Linear(f"co2 ~ poly(years(date), 2) + {seasons}"), weeks[is_past])
report = reconciled(br.Linear(f"co2 ~ s(date) + {seasons}", correlation=br.AR1("date")), weeks[is_past], draws=500)
print(report.posterior)

blue, orange = br.plot.COLORS[:2]
fits = {"A quadratic trend, independent errors": rigid, "A smooth trend, AR(1) errors": report.posterior}
with br.plot.style():
    figure, axes = plt.subplots(2, 2, figsize=(11, 6.6), sharex=True, sharey="row", height_ratios=[3, 2])
    for (top, bottom), (title, fit) in zip(axes.T, fits.items()):
        bands = fit.predict(weeks)
        inside = weeks.co2.between(bands.obs_lower, bands.obs_upper)
        fitted, held_out = inside[is_past].mean(), inside[~is_past].mean()
        print(f"{title}: the 95% band holds {fitted:.0%} of the fitted weeks and {held_out:.0%} of the held-out weeks")
        for ax, centre in ((top, 0), (bottom, bands["mean"])):
            lower, upper = bands.obs_lower - centre, bands.obs_upper - centre
            ax.fill_between(weeks.date, lower, upper, color=blue, alpha=0.3, linewidth=0, label="new observation, 95%")
            for chosen, color, label in ((is_past, "black", "fitted"), (~is_past, orange, "held out")):
                label = f"{label}: {inside[chosen].mean():.0%} inside the band"
                ax.scatter(weeks.date[chosen], (weeks.co2 - centre)[chosen], 2, color, linewidths=0, label=label)
        top.set_title(title)
        top.legend(loc="upper left", markerscale=4)
        bottom.set(xlabel="year", ylim=(-8, 8))
    axes[0, 0].set_ylabel("CO₂ (ppm)")
    axes[1, 0].set_ylabel("observed − predicted (ppm)")
    save(figure, "co2_forecast", report)
