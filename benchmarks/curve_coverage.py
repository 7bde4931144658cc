"""Simulations of ordinary laboratory designs: how often a fit with no start or prior answers, and holds the truth."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import bayesreg as br
from bayesreg.model.expression import evaluate, parse


class Design(NamedTuple):
    curve: str
    truth: dict[str, float]
    x: np.ndarray
    noise_sd: float

    def mean(self, x):
        return evaluate(parse(self.curve), self.truth | {"x": x})

    def simulated(self, seed):
        noise = np.random.default_rng(seed).normal(0, self.noise_sd, len(self.x))
        return pd.DataFrame({"x": self.x, "y": self.mean(self.x) + noise})

    def model(self, **arguments):
        return br.Nonlinear(f"y ~ {self.curve}", parameters=list(self.truth), **arguments)


LOGISTIC, DOSES = "lo + (hi - lo)/(1 + (ec50/x)**h)", np.geomspace(0.01, 100, 8)
RISE = {"lo": 5, "hi": 105, "ec50": 1.3, "h": 1.2}
AFTER_A_BOLUS = np.array([0.25, 0.5, 0.75, 1, 1.25, 2, 3, 4, 5, 6, 8])
AFTER_A_TABLET = np.array([0, 0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])
DESIGNS = {
    "logistic, 8 doses × 2, noise 10%": Design(LOGISTIC, RISE, DOSES.repeat(2), 10),
    "logistic, 10 doses × 1, noise 5%": Design(LOGISTIC, RISE, np.geomspace(0.01, 100, 10), 5),
    "logistic that stops short of its top": Design(LOGISTIC, RISE | {"ec50": 30}, DOSES.repeat(2), 5),
    "logistic in the log dose": Design(
        "lo + (hi - lo)/(1 + 10**(h*(mid - x)))",
        {"lo": 0, "hi": 1, "mid": -6.8, "h": 1},
        np.arange(-9, -4.9, 0.5),
        0.06,
    ),
    "two exponentials, as in Indometh": Design(
        "a*exp(-k1*x) + b*exp(-k2*x)", {"a": 0.5, "k1": 0.3, "b": 2.8, "k2": 2.4}, AFTER_A_BOLUS, 0.05
    ),
    "one compartment, as in Theoph": Design(
        "4.5*ka/(V*(ka - ke))*(exp(-ke*x) - exp(-ka*x))", {"ke": 0.085, "ka": 1.5, "V": 0.48}, AFTER_A_TABLET, 0.7
    ),
    "Michaelis-Menten, 6 rows": Design("top*x/(K + x)", {"top": 10, "K": 3}, np.array([0.25, 0.5, 1, 2, 4, 8]), 0.5),
    "growth, with x from 35 to 71": Design(
        "a*exp(-b*x) + c", {"a": 1.2, "b": -0.108, "c": -100}, np.linspace(35, 71, 19), 50
    ),
    "a sine with its phase": Design("a*sin(w*x + p)", {"a": 5, "w": 2, "p": 0.5}, np.linspace(0, 20, 200), 0.5),
    "a slow sine": Design("A*sin(b*x) + c", {"A": 3, "b": 0.1257, "c": 1}, np.linspace(0, 100, 50), 0.5),
    "a faint peak": Design(
        "c + a*exp(-(x - mid)**2/(2*w**2))", {"c": 1, "a": 2, "mid": 412, "w": 4}, np.linspace(380, 450, 36), 0.4
    ),
}


def holds_the_truth(name, seed):
    """For each parameter, whether its 95% interval does. None if the fit was refused."""
    design = DESIGNS[name]
    try:
        summary = br.fit(design.model(), design.simulated(seed)).summary().loc[list(design.truth)]
    except (br.InputError, br.ConvergenceError):
        return None
    return ((summary.lower < pd.Series(design.truth)) & (pd.Series(design.truth) < summary.upper)).to_numpy()


def proportional_assay(seed, cv=0.05):
    """Whether the 95% band holds a new reading at the lowest dose and at the highest, with Proportional and without."""
    design, rng = (
        Design(LOGISTIC, {"lo": 0.05, "hi": 2.5, "ec50": 1.3, "h": 1.2}, DOSES.repeat(3), 0),
        np.random.default_rng(seed),
    )
    data = {"x": design.x, "y": design.mean(design.x) * rng.normal(1, cv, len(design.x))}
    new_y, found = design.mean(DOSES[[0, -1], None]) * rng.normal(1, cv, (2, 100)), []
    for model in (design.model(sigma=br.Proportional()), design.model()):
        bands = br.fit(model, data).predict({"x": DOSES[[0, -1]]})
        found.append(
            ((bands[["obs_lower"]].to_numpy() < new_y) & (new_y < bands[["obs_upper"]].to_numpy())).mean(axis=1)
        )
    return found
