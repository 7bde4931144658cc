"""Where the analyses read and write."""

import os
from pathlib import Path

import matplotlib.pyplot as plt

import bayesreg as br

DATA = Path(__file__).parent / "data"
FIGURES = Path(os.environ.get("FIGURES", Path(__file__).parent.parent / "figures"))


def reconciled(model, data, draws=1000):
    """Solve the model both ways, print the verdict, and stop unless they agree."""
    report = br.reconcile(model, data, draws, seed=1, progress=False)
    print(f"{model.title}, by {report.posterior.method} and by NUTS: {report.verdict}")
    report.assert_agrees()
    return report


def save(figure, name, *reports):
    """Write the figure, with the verdicts in its corner."""
    if reports:
        verdicts = ", ".join(dict.fromkeys(report.verdict for report in reports))
        figure.supxlabel(f"direct solution and PyMC: {verdicts}", x=0.995, ha="right", fontsize=8, color="#666666")
    figure.savefig(FIGURES / f"{name}.png")
    plt.close(figure)
