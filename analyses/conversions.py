"""An A/B test of a checkout page. The visits are simulated, so the truth is known: B raises the odds by a quarter."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import reconciled, save
from scipy import special

import bayesreg as br

rng = np.random.default_rng(3)
days = pd.DataFrame({"day": np.repeat(np.arange(1, 15), 2), "page": ["A", "B"] * 14, "visits": rng.poisson(450, 28)})
log_odds = special.logit(0.04) + np.log(1.25) * (days.page == "B") + np.repeat(rng.normal(0, 0.25, 14), 2)
days["orders"] = rng.binomial(days.visits, special.expit(log_odds))

# Some days are better than others for both pages, so each day has an effect of its own.
report = reconciled(br.Linear("orders ~ page + (1|day)", family="binomial", trials="visits"), days)
posterior = report.posterior
print(posterior)
print(posterior.predict({"page": ["A", "B"]}, groups=False))
gain = posterior.derive("100*(expit(Intercept + page[T.B]) - expit(Intercept))")
print(f"On a typical day B gains {gain['mean']:.2f} orders in 100 visits ({gain.lower:.2f} to {gain.upper:.2f}).")
print(f"The probability that B is the better page is {gain['P(> 0)']:.3f}.")

draws = posterior.draws(20_000, seed=0)
with br.plot.style():
    figure, (left, right) = plt.subplots(1, 2, figsize=(10.5, 4))
    br.plot.bands(posterior, "page", left, groups=False)
    left.set_title("The share of visits that end in an order, on a typical day")
    right.hist(np.exp(draws["page[T.B]"]), 60, density=True, color=br.plot.COLORS[0], alpha=0.6, label="posterior")
    right.axvline(1, color="#8a8a8a", linewidth=1, label="no difference")
    right.axvline(1.25, color=br.plot.COLORS[1], label="the truth")
    right.set(xlabel="odds of an order on B, over those on A", ylabel="density")
    right.set_title(f"B is better with probability {gain['P(> 0)']:.3f}")
    right.legend()
    save(figure, "conversions", report)
