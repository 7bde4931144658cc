"""Runs every benchmark and rewrites the tables in docs/performance.md. Name some to run those alone and only print."""

import sys

import curves
import direct
import families
import groups
import matplotlib.pyplot as plt
import sampling
import smooths
from harness import ROOT, duration, rewrite
from streaming import streams

import bayesreg as br

SUITES = [
    *(
        direct.evidence,
        direct.blas_limit,
        direct.formulas,
        direct.predictions,
        direct.estimator,
    ),
    *(curves.against_lmfit, curves.against_pymc, curves.unknowns),
    *(direct.files, direct.command_line, groups.against_lme4, groups.many_groups),
    *(smooths.against_mgcv, smooths.against_pygam, smooths.against_nlme, smooths.against_arima),
    *(families.logistic_against_bambi, families.against_glm, families.against_glmer),
    *(sampling.slopes_against_bambi, sampling.against_bambi, sampling.long_data),
]


def draw(results):
    with br.plot.style():
        figure, ax = plt.subplots(figsize=(9.5, 0.27 * len(results) + 1))
        rows = range(len(results))
        ax.hlines(rows, 1, [r.speedup for r in results], "#cccccc")
        ax.scatter(
            [r.speedup for r in results],
            rows,
            color=[br.plot.COLORS[not r.is_met] for r in results],
            zorder=3,
        )
        ax.scatter(
            [r.target or float("nan") for r in results],
            rows,
            marker="|",
            color="black",
            s=110,
            label="target",
            zorder=4,
        )
        for label, color in zip(("measured", "target missed"), br.plot.COLORS):
            ax.scatter([], [], color=color, label=label)
        ax.axvline(1, color="black", linewidth=0.8)
        ax.set_yticks(rows, [f"{r.job}, against {r.peer}".replace("`", "") for r in results], fontsize=8)
        ax.set(xscale="log", xlabel="the other's time / our time", ylim=(len(results) - 0.5, -0.5))
        ax.xaxis.set_major_formatter("{x:g}×")
        ax.legend(loc="upper right")
        figure.savefig(ROOT / "figures" / "benchmark.png")


def main(chosen):
    results, streamed = [], []
    for suite in SUITES:
        for result in suite() if not chosen or suite.__name__ in chosen else ():
            results.append(result)
            print(" | ".join(result.cells()), flush=True)
    for kind, rows, took, peak in streams() if not chosen or "streams" in chosen else ():
        streamed.append([kind, f"{rows:,}", duration(took), f"{1e9 * took / rows:.0f}", f"{peak:.0f}"])
        print(" | ".join(streamed[-1]), flush=True)
    if not chosen:
        heading = ["Job", "Beside", "Ours", "Theirs", "We are", "Target", "Peak MB, ours / theirs"]
        rewrite("performance.md", "races", [heading, *(result.cells() for result in results)])
        rewrite("performance.md", "streams", [["Source", "Rows", "Time", "ns a row", "Peak MB"], *streamed])
        draw(results)


if __name__ == "__main__":
    main(sys.argv[1:])
