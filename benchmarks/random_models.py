"""Varied correct models with their data, each made from a seed."""

import numpy as np
import pandas as pd

import bayesreg as br

FORMULAS = (
    *("y ~ x", "y ~ x + z", "y ~ x + z + t", "y ~ 0 + x + z", "y ~ x*z", "y ~ x + c", "y ~ poly(t, 3)"),
    *("y ~ t + I(t**2)", "y ~ bs(t, df=5)", "y ~ 1 + (1|g)", "y ~ x + (1|g)", "y ~ x + z + (1|g)"),
)
# The right side, the true parameters, and the priors.
CURVES = (
    ("a*(1 - exp(-k*t))", {"a": 5, "k": 0.5}, {}),
    ("a*t/(k + t)", {"a": 8, "k": 2}, {"k": br.LogNormal(0.5, 1)}),
    (
        "b + a*exp(-k*t)",
        {"b": 1, "a": 6, "k": 0.4},
        {"a": br.Normal(5, 5), "b": br.Normal(0, 5), "k": br.HalfNormal(1)},
    ),
    ("a/(1 + (e/t)**h)", {"a": 5, "e": 3, "h": 2}, {"e": br.LogNormal(1, 1), "h": br.Uniform(0.5, 5)}),
)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def scale_prior(rng, unit):
    """A proper prior whose scale is within a factor of about five of `unit`."""
    size = unit * np.exp(0.8 * rng.normal())
    return pick(
        rng,
        br.HalfNormal(2 * size),
        br.HalfCauchy(size),
        br.HalfStudentT(3, size),
        br.Exponential(1 / size),
        br.LogNormal(np.log(size), 1),
        br.InvGammaVariance(2, size**2),
    )


def table(rng, n):
    columns = {"x": rng.normal(size=n), "t": rng.uniform(0.1, 10, n), "w": np.exp(0.5 * rng.normal(size=n))}
    columns["z"] = pick(rng, 0, 0.5, 3) * columns["x"] + rng.normal(size=n)
    columns["c"] = np.array(list("pqr"))[rng.permutation(n) % 3]
    columns["g"] = rng.permutation(n) % min(pick(rng, 3, 5, 8, 20), n // 2)
    return pd.DataFrame(columns)


def linear(seed, sizes=(12, 20, 40, 100, 400, 2000), offsets=(0, 0, 0, 100, 1e6)):
    rng = np.random.default_rng(seed)
    n, formula, unit = pick(rng, *sizes), pick(rng, *FORMULAS), pick(rng, 1, 1, 1e-4, 1e5)
    data, arguments = table(rng, n), {}
    noise = pick(rng, "plain", "plain", "weights", "noise_sd")
    mean = pick(rng, 0, 0.3, 2) * (data.x - 0.5 * data.z + 0.2 * data.t)
    mean += pick(rng, 0, 0.5, 3) * rng.normal(size=20)[data.g] * ("|" in formula)
    data["s"] = unit / np.sqrt(data.w if noise != "plain" else 1)
    data["y"] = unit * mean + data.s * rng.normal(size=n)
    if noise == "noise_sd":
        arguments["noise_sd"] = "s"
    else:
        arguments["weights"] = "w" if noise == "weights" else None
        arguments["sigma"] = pick(
            rng, br.Jeffreys(), br.Jeffreys(), br.HalfFlat(), unit, "evidence", scale_prior(rng, unit)
        )
    if not formula.startswith("y ~ 1"):
        relative = br.Normal(0, 3, relative=noise != "noise_sd") if noise != "noise_sd" else br.Flat()
        learned, chosen = br.Normal(0, scale_prior(rng, unit)), br.Normal(0, "evidence")
        arguments["coef"] = pick(rng, br.Flat(), br.Normal(0.5 * unit, 2 * unit), relative, learned, chosen)
    if "x + z" in formula and rng.random() < 0.3:
        correlated = br.Normal([0, unit], cov=unit**2 * np.array([[4, 1], [1, 2]]))
        arguments["coef"] = pick(rng, {("z", "x"): correlated}, {"z": br.Normal(0, scale_prior(rng, unit))})
    if "|" in formula:
        arguments["group_sd"] = pick(rng, None, None, unit, "evidence", br.Flat(), scale_prior(rng, unit))
    if "0 +" not in formula:
        offset = unit * pick(rng, *offsets)
        data["y"] += offset
        if arguments.get("group_sd") != br.Flat() and rng.random() < 0.3:
            arguments["intercept"] = br.Normal(offset, 10 * unit)
    return br.Linear(formula, **arguments), data


def curve(seed):
    rng = np.random.default_rng(seed)
    data, (right, truth, priors) = table(rng, pick(rng, 20, 40, 150)), pick(rng, *CURVES)
    noise_sd, is_weighted = pick(rng, 0.03, 0.1, 0.3), rng.random() < 0.3
    mean = data.assign(**truth).eval(right)
    data["y"] = mean + noise_sd * rng.normal(size=len(data)) / np.sqrt(data.w if is_weighted else 1)
    sigma = pick(rng, br.Jeffreys(), br.HalfNormal(1))
    return br.Nonlinear(
        f"y ~ {right}", start=truth, priors=priors, sigma=sigma, weights="w" if is_weighted else None
    ), data


def varied(seed):
    """One in six is a curve."""
    return curve(seed) if seed % 6 == 5 else linear(seed)


def with_outliers(seed):
    """A linear model, its data, and the rows that were moved by up to 100 sd. Many priors conflict with the data."""
    rng = np.random.default_rng(seed)
    n, right = pick(rng, 12, 25, 60, 150, 200), pick(rng, "x", "x + z", "x*z + t", "x + z + (1|g)", "1 + (1|g)")
    data = table(rng, n)
    data.loc[0, "x"] *= pick(rng, 1, 1, 10, 300)
    effects = pick(rng, 0, 3, 50) * rng.normal(size=20)[data.g] * ("|" in right)
    data["y"] = pick(rng, 0, 3, 30, 300) * data.x * ("x" in right) + effects + rng.normal(size=n)
    outliers = rng.choice(n, pick(rng, 1, 1, 2, 4), replace=False)
    data.loc[outliers, "y"] += rng.choice([-1, 1], len(outliers)) * 100 ** rng.uniform(0.25, 1, len(outliers))

    def any_scale():
        return scale_prior(rng, 10 ** rng.uniform(-1.5, 1.5))

    fixed, relative = br.Normal(0, 10 ** rng.uniform(-1, 1)), br.Normal(0, 3, relative=True)
    model = br.Linear(
        f"y ~ {right}",
        coef=pick(rng, br.Normal(0, 10), fixed, relative, br.Normal(0, any_scale())),
        intercept=pick(rng, br.Flat(), br.Flat(), br.Normal(0, 5), br.Normal(30, 1)),
        sigma=pick(rng, br.Jeffreys(), br.Jeffreys(), 1.0, any_scale(), any_scale()),
        group_sd=pick(rng, 1.0, any_scale(), any_scale()) if "|" in right else None,
        weights=pick(rng, None, None, "w"),
    )
    return model, data, outliers
