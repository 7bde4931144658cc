"""Timing, peak memory and the table of results."""

import gc
import re
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parent.parent


@dataclass
class Result:
    """`target` is the least acceptable speed-up; below 1, it allows us to be that much slower."""

    job: str
    peer: str
    ours: float
    theirs: float
    target: float | None = None
    our_megabytes: float | None = None
    their_megabytes: float | None = None

    @property
    def speedup(self):
        return self.theirs / self.ours

    @property
    def is_met(self):
        return self.target is None or self.speedup >= self.target

    def cells(self):
        target = (
            "" if self.target is None else f"{self.target:g}×" if self.target >= 1 else f"within {1 / self.target:.2g}×"
        )
        memory = (
            "" if self.our_megabytes is None else f"{megabytes(self.our_megabytes)} / {megabytes(self.their_megabytes)}"
        )
        ratio = (
            f"{self.speedup:,.{1 if self.speedup < 20 else 0}f}× faster"
            if self.speedup >= 1
            else f"{1 / self.speedup:.1f}× slower"
        )
        return [
            self.job,
            self.peer,
            duration(self.ours),
            duration(self.theirs),
            ratio,
            target + " **missed**" * (not self.is_met),
            memory,
        ]


def megabytes(value):
    return f"{value:,.{1 if value < 10 else 0}f}"


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def typical_seconds(run, budget=1.5):
    """The median of at least three runs, or of as many as fit in the budget."""
    gc.collect()
    time.sleep(0.3)  # BLAS threads spin for a while after the other side's last call.
    times = []
    while len(times) < 3 or (sum(times) < budget and len(times) < 500):
        times.append(seconds(run))
    return float(np.median(times))


def peak_megabytes(run):
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def race(job, peer, ours: Callable, theirs: Callable, target=None, tolerance=1e-7):
    """Both return the same numbers, which must match to `tolerance` of the largest before anything is timed."""
    mine, other = np.asarray(ours(), dtype=float), np.asarray(theirs(), dtype=float)
    if tolerance is not None:
        np.testing.assert_allclose(mine, other, rtol=0, atol=tolerance * np.abs(other).max(), err_msg=job)
    del mine, other
    return Result(
        job,
        peer,
        typical_seconds(ours),
        typical_seconds(theirs),
        target,
        peak_megabytes(ours),
        peak_megabytes(theirs),
    )


def has_r_package(name):
    command = ["Rscript", "-e", f"library({name})"]
    if shutil.which("Rscript") and subprocess.run(command, capture_output=True, check=False).returncode == 0:
        return True
    print(f"Skipped the rows against {name}, since R with it is not installed. On Debian it is r-cran-{name}.")
    return False


def in_r(package, frame, fit, numbers, factors=""):
    """The seconds that the call `fit` on `data` takes inside R, and what the call `numbers` on `fit` gives."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "data.csv"), index=False)
        script = Path(__file__).with_name("timed.R")
        seconds, *found = map(
            float, subprocess.check_output(["Rscript", script, package, path, factors, fit, numbers]).split()
        )
    return seconds, np.array(found)


def arrays(n, p, seed=0, correlation=0.0, offset=0.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    if correlation:
        X = (1 - correlation) ** 0.5 * X + correlation**0.5 * rng.standard_normal((n, 1))
    y = 1 + X @ rng.standard_normal(p) + rng.standard_normal(n)
    return X + offset if offset else X, y


def table(n, p, seed=0):
    """A frame, and the formula that uses all of it."""
    X, y = arrays(n, p, seed)
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(p)]).assign(y=y)
    return frame, "y ~ " + " + ".join(frame.columns[:-1])


def markdown(rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def rewrite(page, marker, rows):
    """Replace the table between a pair of comments in a page of the docs."""
    path, pattern = ROOT / "docs" / page, rf"(?s)(<!-- {marker} -->\n).*?(<!-- /{marker} -->)"
    path.write_text(re.sub(pattern, lambda m: f"{m[1]}{markdown(rows)}\n{m[2]}", path.read_text("utf-8")), "utf-8")
