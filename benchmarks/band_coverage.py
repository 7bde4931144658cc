"""Simulations of how often 95% bands hold the truth. Each gives that by quantity, for our model and for a plain one."""

import numpy as np
import pandas as pd
from scipy import signal

import bayesreg as br

CURVES = {
    "a smooth, two bumps": lambda x: 0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10,
    "a smooth, one wave": lambda x: 2 * np.sin(2 * np.pi * x),
    "a smooth, truly straight": lambda x: 2 * x,
}


def growing_noise(seed, n=100):
    """The sd is x/10, for x from 1 to 10."""
    rng, x, ends = np.random.default_rng(seed), np.linspace(1, 10, n), np.array([1.0, 10])
    data, new_y = pd.DataFrame({"x": x, "y": 2 * x + rng.normal(0, x / 10)}), 2 * ends + rng.normal(0, ends / 10)
    found = {}
    for model in (br.Linear("y ~ x", sigma="~ log(x)"), br.Linear("y ~ x")):
        bands = br.fit(model, data).predict({"x": ends})
        for band, subject, truth in (("mean", "the mean", 2 * ends), ("obs", "a new row", new_y)):
            inside = (bands[f"{band}_lower"] < truth) & (truth < bands[f"{band}_upper"])
            for end, own in zip(("quiet", "noisy"), inside):
                found.setdefault(f"noise that grows tenfold, {subject} at the {end} end", []).append(own)
    return found


def serial_errors(seed, n=200, rho=0.8):
    shocks = np.random.default_rng(seed).normal(size=n + 1)
    shocks[0] /= np.sqrt(1 - rho**2)
    series = pd.DataFrame({"t": np.arange(n + 1), "y": np.arange(n + 1) / 50 + signal.lfilter([1], [1, -rho], shocks)})
    slope, ahead = [], []
    for model in (br.Linear("y ~ t", correlation=br.AR1("t")), br.Linear("y ~ t")):
        fit = br.fit(model, series[:n])
        summary, band = fit.summary().loc["t"], fit.predict(series[n:]).iloc[0]
        slope.append(summary.lower < 1 / 50 < summary.upper)
        ahead.append(band.obs_lower < series.y[n] < band.obs_upper)
    return {"rho = 0.8, the slope": slope, "rho = 0.8, the next row": ahead}


def along_a_smooth(seed, n=200):
    rng, found = np.random.default_rng(seed), {}
    for name, curve in CURVES.items():
        x = rng.random(n)
        data = pd.DataFrame({"x": x, "y": curve(x) + rng.normal(size=n)})
        for formula in ("y ~ s(x)", "y ~ x"):
            bands = br.fit(br.Linear(formula), data).predict(data[:50])
            inside = (bands.mean_lower < curve(x[:50])) & (curve(x[:50]) < bands.mean_upper)
            found.setdefault(f"{name}, the mean along it", []).append(inside.mean())
    return found
