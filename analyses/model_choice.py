"""A polynomial's degree and its λ, chosen by the evidence and by exact leave-one-out."""

import matplotlib.pyplot as plt
import numpy as np
from common import reconciled, save

import bayesreg as br

rng = np.random.default_rng(11)
x = np.linspace(-1, 1, 40)
data = {"x": x, "y": 4 * x**3 - 2 * x + x**2 + rng.normal(0, 0.3, 40)}


def polynomial(degree, penalty=None):
    sd = br.HalfCauchy(10) if penalty is None else penalty**-0.5
    return br.Linear(f"y ~ poly(x, {degree}, raw=True)", coef=br.Normal(0, sd, relative=True))


degrees, penalties = np.arange(1, 11), np.geomspace(1e-6, 10, 43)
by_degree = [br.fit(polynomial(degree), data) for degree in degrees]
by_penalty = [br.fit(polynomial(9, penalty), data) for penalty in penalties]
print(
    br.compare({f"degree {degree}": fit for degree, fit in zip(degrees, by_degree)})[
        ["elpd", "dse", "log_evidence"]
    ].round(1)
)
tuned = reconciled(br.Linear("y ~ poly(x, 9, raw=True)", coef=br.Normal(0, "evidence", relative=True)), data)
print(f'"evidence" chooses λ = {tuned.posterior.summary().loc["coef_sd", "mean"] ** -2:.2g}')
best = reconciled(max(by_degree, key=lambda fit: fit.log_evidence).model, data)

with br.plot.style():
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12.5, 4))
    for ax, name, values, fits in (
        (left, "degree", degrees, by_degree),
        (middle, "λ", penalties, by_penalty),
    ):
        for label, line, scores in (
            ("log evidence", "-", [fit.log_evidence for fit in fits]),
            ("LOO elpd", "--", [fit.loo().elpd for fit in fits]),
        ):
            choice = values[np.argmax(scores)]
            ax.plot(
                values,
                np.array(scores) - max(scores),
                line,
                marker="o",
                markevery=[int(np.argmax(scores))],
                label=f"{label}: best at {name} = {choice:.2g}",
            )
        ax.set_ylabel("score minus its best")
        ax.set_ylim(bottom=1.25 * ax.get_ylim()[0])
        ax.legend(loc="lower center")
    left.set(xlabel="degree", xticks=degrees, title="The degree, with λ integrated out")
    middle.set(xlabel="λ", xscale="log", title="The penalty, at degree 9")
    br.plot.bands(best.posterior, ax=right, prob=0.95).set_title(
        f"The evidence's choice: degree {len(best.posterior.coef) - 1}"
    )
    save(figure, "model_choice", tuned, best)
