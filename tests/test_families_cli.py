"""Families, links, trials and censoring on the command line and in the report."""

import html
import io
import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.cli import run
from bayesreg.cli.words import model_in_words


@pytest.fixture
def data(frame, rng):
    n = rng.integers(5, 12, len(frame))
    k = rng.binomial(n, 1 / (1 + np.exp(-frame.x)))
    cells = np.where(frame.y < -1, "<-1", frame.y.round(3).astype(str))
    return frame.assign(n=n, k=k, rest=n - k, low=-frame.w, cells=cells, said=np.where(k > n / 2, "yes", "no"))


@pytest.fixture
def call(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data.to_csv("data.csv", index=False)
    return lambda line: (run(shlex.split(line)), *capsys.readouterr())


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("'said ~ x' --family bernoulli --link probit", {"family": "bernoulli", "link": "probit"}),
        ("'k ~ x' --family binomial --trials 'k + rest'", {"family": "binomial", "trials": "n"}),
        ("'k ~ x' --family binomial --trials 12", {"family": "binomial", "trials": 12}),
        ("'y ~ x' --family student --prior nu=4", {"family": "student", "priors": {"nu": 4}}),
        ("'y ~ x' --censored -1.5 none", {"censored": (-1.5, None)}),
        ("'y ~ x' --censored None 3", {"censored": (None, 3)}),
        ("'y ~ x' --censored low inf", {"censored": ("low", None)}),
    ],
)
def test_options_give_the_model_that_python_does(call, data, line, arguments):
    status, out, _ = call(f"fit data.csv {line} --json")
    expected = br.fit(br.Linear(shlex.split(line)[0], **arguments), data).summary()
    assert status == 0
    assert_allclose(pd.DataFrame(json.loads(out)["summary"]).T, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("'k ~ x' --family poison", "Did you mean 'poisson'"),
        ("'k ~ x' --family binomial --trials 2.5", "trials must be"),
        ("'y ~ x' --censored 0,5 none", "no column '0,5'"),
        ("'y ~ x' --censored 0.5", "requires 2 arguments"),
        ("'cells ~ x' --family gamma", "cannot be censored"),
        ("'cbind(k, rest) ~ x' --family binomial", 'family="binomial", trials="k + '),
    ],
)
def test_bad_options(call, line, message):
    status, _, error = call(f"fit data.csv {line}")
    assert status == 2 and message in error


def test_predict_takes_trials_and_a_scale(call, data):
    call("fit data.csv 'k ~ x' --family binomial --trials n --save fit")
    data[["x"]][:5].to_csv("bare.csv", index=False)

    def predicted(line):
        status, out, error = call(f"predict fit {line}")
        assert status == 0
        return pd.read_csv(io.StringIO(out))[:5], error

    (own, error), bare, many = predicted("data.csv"), predicted("bare.csv")[0], predicted("bare.csv --trials 5000")[0]
    assert (own.obs_upper <= own.n).all() and own.obs_upper.max() > 1 and "chance of success" in error
    assert "obs_upper" not in bare
    assert_allclose(many.obs_upper / 5000, bare.mean_upper, atol=0.01)
    assert_allclose(predicted("data.csv --trials '5000 + 0*n'")[0].obs_upper, many.obs_upper)
    link, error = predicted("bare.csv --scale link")
    assert_allclose(1 / (1 + np.exp(-link.mean_lower)), bare.mean_lower, atol=1e-4)
    assert "log odds" in error


@pytest.mark.parametrize(
    ("model", "said", "unsaid"),
    [
        (br.Linear("said ~ x", family="bernoulli"), ["said is 'yes'", "The log odds of success is"], "noise"),
        (br.Linear("k ~ x", family="negative_binomial"), ["The log of the mean of k is", "the shape"], "noise"),
        (br.Linear("y ~ x", family="student", priors={"nu": 4}), ["Student-t noise", "fixed at 4"], "noise sd"),
        (br.Linear("cells ~ x"), ["normal noise", "marked with < or >"], "weak"),
    ],
)
def test_the_model_in_words(data, model, said, unsaid):
    words = " ".join(model_in_words(br.fit(model, data)))
    assert all(own in words for own in said) and unsaid not in words


def test_a_report_has_its_plots_and_a_command_that_makes_it_again(call, tmp_path):
    assert call("report data.csv 'y ~ x' --censored -1 none --seed 1")[0] == 0
    page = html.unescape((tmp_path / "report.html").read_text())
    assert page.count("<svg") == 5 and "at or below -1 is censored" in page and "quantile residual</text>" in page
    assert (
        re.search("<pre>(bayesreg .*)</pre>", page)[1] == "bayesreg report data.csv 'y ~ x' --censored -1 none --seed 1"
    )
