"""Powers of x, or a second input, only add columns: the model is still linear in its coefficients."""

import matplotlib.pyplot as plt
import numpy as np
from common import reconciled, save

import bayesreg as br

rng = np.random.default_rng(2)
x = np.linspace(-3, 3, 30)
curved = {"x": x, "y": 0.4 * x**3 - 0.6 * x**2 - 1.5 * x + rng.normal(0, 1, 30)}
flat = {"x1": rng.uniform(0, 4, 40), "x2": rng.uniform(0, 4, 40)}
flat["y"] = 1 + 1.5 * flat["x1"] - flat["x2"] + rng.normal(0, 0.7, 40)
reports = []

with br.plot.style():
    figure = plt.figure(figsize=(10.5, 4.6))
    left, right = figure.add_subplot(121), figure.add_subplot(122, projection="3d")
    grid = np.linspace(-3, 3, 200)
    for degree, dashes in ((1, ":"), (2, "--"), (3, "-")):
        model = br.Linear(f"y ~ poly(x, {degree}, raw=True)")
        fit = br.mle(model, curved)
        reports.append(reconciled(model, curved))
        print(f"degree {degree}: σ = {fit.sigma:.2f}")
        left.plot(grid, fit.predict({"x": grid})["mean"], dashes, label=f"degree {degree}: σ = {fit.sigma:.2f}")
    left.scatter(x, curved["y"], 16, "black", label="data")
    left.set(xlabel="x", ylabel="y", title="A line against polynomials")
    left.legend(loc="lower right")

    model = br.Linear("y ~ x1 + x2")
    plane = br.mle(model, flat)
    reports.append(reconciled(model, flat))
    print(plane)
    a, b, c = plane.coef
    x1, x2 = np.meshgrid(np.linspace(0, 4, 9), np.linspace(0, 4, 9))
    right.plot_surface(
        x1,
        x2,
        a + b * x1 + c * x2,
        color=br.plot.COLORS[5],
        alpha=0.3,
        edgecolor=br.plot.COLORS[0],
        linewidth=0.3,
        shade=False,
    )
    for u, v, seen, fitted in zip(*flat.values(), plane.predict(flat)["mean"]):
        right.plot([u, u], [v, v], [seen, fitted], color=br.plot.COLORS[1], linewidth=1.2)
    right.scatter(*flat.values(), s=12, color="black", depthshade=False)
    right.set(xlabel="x1", ylabel="x2", zlabel="y", xticks=range(5), yticks=range(5))
    right.set_title(f"A plane: y = {a:.2f} + {b:.2f}·x1 − {-c:.2f}·x2")
    right.yaxis.labelpad = 10
    right.view_init(18, -115)
    right.set_box_aspect(None, zoom=1)
    save(figure, "polynomials_and_plane", *reports)
