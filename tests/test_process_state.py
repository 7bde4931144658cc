"""Settings of the whole process are left as they were found, and memory stays that of a block of rows."""

import contextlib
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytensor
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import bayesreg as br
from bayesreg import threads


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.mark.parametrize(
    ("borrow", "state"),
    [
        (threads.one_blas_thread, blas_threads),
        (threads.no_warnings, lambda: list(warnings.filters)),
        (br.plot.style, lambda: mpl.rcParams["figure.dpi"]),
    ],
)
def test_a_setting_that_two_borrow_is_given_back(borrow, state):
    with threadpool_limits(2):
        found, first, second = state(), borrow(), borrow()
        first.__enter__()
        borrowed = state()
        second.__enter__()
        first.__exit__(None, None, None)
        assert state() == borrowed != found
        second.__exit__(None, None, None)
        assert state() == found


def test_two_threads_each_fit_a_large_file(rng, tmp_path):
    pd.DataFrame(rng.normal(size=(150_000, 2)), columns=["x", "y"]).to_csv(tmp_path / "data.csv")
    together = threading.Barrier(2)

    def fit(_):
        together.wait()
        return br.fit(br.Linear("y ~ x"), tmp_path / "data.csv").n

    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        assert set(pool.map(fit, range(12))) == {150_000}
        assert blas_threads() == {2}


def test_two_threads_each_struggle_with_a_curve(rng):
    x = np.linspace(35, 71, 30)
    data = {"x": x, "y": 1.2 * np.exp(0.108 * x) - 100 + rng.normal(size=30)}

    def fit(_):
        with contextlib.suppress(br.InputError, br.ConvergenceError):
            br.mle(br.Nonlinear("y ~ a*exp(-b*x) + c", start={"a": 1, "b": 1, "c": 1}), data)

    fit(0)
    found = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fit, range(8)))
    assert warnings.filters == found


def test_two_threads_each_reconcile_in_single_precision(frame):
    with pytensor.config.change_flags(floatX="float32"), ThreadPoolExecutor(2) as pool:
        reports = pool.map(lambda right: br.reconcile(br.Linear(f"y ~ {right}"), frame, seed=0), ["x", "x + z"])
        assert [report.verdict for report in reports] == ["agree", "agree"]
        assert pytensor.config.floatX == "float32"


def test_residuals_of_a_large_mixture_take_the_memory_of_a_block(rng):
    def peak_bytes(n):
        data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "g": np.arange(n) % 8})
        data["y"] = data.x + data.g / 3 + rng.normal(size=n)
        fit = br.fit(br.Linear("y ~ x + z + (1|g)", coef=br.Normal(0, br.HalfNormal(1))), data)
        tracemalloc.start()
        br.plot.residuals(fit)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(1500) < 1.5 * peak_bytes(300)
