"""Chunks, large files and Dask give the in-memory fit."""

import os
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from oracles import assert_same_fit

import bayesreg as br
from bayesreg.data import dataset, transforms

MODELS = [
    br.Linear("y ~ scale(x) * c + center(z)", weights="w", missing="drop"),
    br.Linear("y ~ poly(x, 3) + bs(z, df=6) + cr(w, df=4, constraints='center')", missing="drop"),
    br.Linear("y ~ x + c + (1|g)", coef=br.Normal(0, 2), weights="w", missing="drop"),
]


@pytest.fixture
def table(frame):
    """Level `a` of c, which sorts first, and group `new` come only in the last rows."""
    late = frame.index >= 55
    return frame.assign(
        c=frame.c.mask(late, "a"),
        g=frame.g.mask(frame.index >= 57, "new"),
        x=frame.x.mask(frame.index.isin([20, 21])),
        z=frame.z.round(1),
    )


@pytest.fixture
def pieces(table):
    return [table[start:stop] for start, stop in ((0, 0), (0, 20), (20, 22), (22, 22), (22, 23), (23, 50), (50, 60))]


@pytest.mark.parametrize("model", MODELS)
def test_lists_and_dask(table, pieces, model, monkeypatch):
    expected = br.fit(model, table)
    monkeypatch.setattr(transforms, "_DISTINCT_AT_ONCE", 25)
    for data in (pieces, dd.from_map(lambda at: pieces[at], range(7), meta=table)):
        fit = br.fit(model, data)
        assert_same_fit(fit, expected)
        assert fit.dropped == 2
        assert_allclose(fit.predict(table), expected.predict(table), 1e-9, 1e-10)
    assert_allclose(br.mle(model, pieces).coef, br.mle(model, table).coef, 1e-9)
    assert fit.loo(table).elpd == pytest.approx(expected.loo().elpd)
    with pytest.raises(br.InputError, match="data="):
        fit.loo()


@pytest.mark.parametrize("model", MODELS)
def test_large_files_and_wide_designs(table, tmp_path, monkeypatch, in_tiny_chunks, model):
    expected = br.fit(model, table)
    table.to_parquet(tmp_path / "a.parquet", row_group_size=7)
    table.to_csv(tmp_path / "a.csv")
    in_tiny_chunks()
    monkeypatch.setattr(dataset, "_CELLS_AT_ONCE", 0)
    for data in (tmp_path / "a.parquet", tmp_path / "a.csv", table):
        assert_same_fit(br.fit(model, data), expected)


def test_an_iterator_says_what_to_fix(table, pieces):
    for right, message in (
        ("scale(z)", r"scale\(z\) depends on all the rows.*center="),
        ("c", r"level 'a'.*levels="),
    ):
        with pytest.raises(br.InputError, match=message):
            br.fit(br.Linear(f"y ~ {right}"), iter(pieces))
    model = br.Linear(
        "y ~ scale(z, center=1, scale=2) + C(c, levels=['a', 'p', 'q', 'r'])"
        " + bs(w, knots=[1], lower_bound=0.5, upper_bound=2) + (1|g)"
    )
    assert_same_fit(br.fit(model, iter(pieces)), br.fit(model, table))
    curve = br.Nonlinear("rise ~ a*(1 - exp(-k*t))", start={"a": 1, "k": 1})
    assert_same_fit(br.fit(curve, iter(pieces)), br.fit(curve, table))


def test_a_stream_takes_bounded_memory(rng):
    def chunks():
        for _ in range(300):
            x = rng.normal(size=10_000)
            yield {"x": x, "y": 2 * x + rng.normal(size=10_000)}

    tracemalloc.start()
    fit = br.fit(br.Linear("y ~ x"), chunks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6 and fit.n == 3_000_000 and fit.coef["x"] == pytest.approx(2, abs=0.003)


def test_a_cluster_that_loses_a_worker(table, pieces, tmp_path):
    marker, reads = tmp_path / "died", tmp_path / "reads"

    def partition(at):
        with reads.open("a") as log:
            log.write(f"{os.getpid()}\n")
        # The twelfth read is in the midst of the fit's passes.
        if len(reads.read_text().split()) >= 12 and not marker.exists():
            marker.touch()
            os._exit(1)
        return pieces[at]

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(processes=True, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options) as cluster,
        Client(cluster),
    ):
        fit = br.fit(MODELS[2], dd.from_map(partition, range(7), meta=table))
    assert marker.exists() and str(os.getpid()) not in reads.read_text().split()
    assert_same_fit(fit, br.fit(MODELS[2], table))


def test_an_array_is_not_copied(rng):
    X = rng.normal(size=(400_000, 20))
    y = X.sum(axis=1) + rng.normal(size=len(X))
    for data in ((X, y), (np.asfortranarray(X + 100), y), (pd.DataFrame(X), y)):
        tracemalloc.start()
        br.fit(br.Linear(), data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < X.nbytes / 8
