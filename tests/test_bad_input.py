"""Each mistake gets an InputError that names its cause."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

LINE = br.Linear("y ~ x")

MISTAKES = {
    "no rows": lambda d: br.fit(LINE, d[:0]),
    "no rows to fit": lambda d: br.fit(br.Linear(), (np.empty((0, 2)), [])),
    "every row has a missing": lambda d: br.fit(br.Linear("y ~ x", missing="drop"), d.assign(x=np.nan)),
    "'x' is infinite in row 3": lambda d: br.fit(LINE, d.assign(x=d.x.mask(d.index == 3, np.inf))),
    "'x1' in row 2": lambda d: br.fit(
        br.Linear(), (np.where(np.arange(120).reshape(60, 2) == 5, np.nan, d[["x", "z"]]), d.y)
    ),
    r"log\(x\) is nan in rows": lambda d: br.fit(br.Linear("y ~ log(x)"), d),
    "overflow": lambda d: br.fit(LINE, d.assign(x=d.x * 1e200)),
    "underflow": lambda d: br.fit(LINE, d.assign(x=d.x * 1e-170)),
    "digits as text": lambda d: br.fit(LINE, d.assign(x=d.index.astype(str))),
    "differ in length": lambda d: br.fit(LINE, {"x": [1, 2, 3], "y": [1, 2]}),
    "X has 60 rows, and y has 59": lambda d: br.fit(br.Linear(), (d.x, d.y[1:])),
    "different orders": lambda d: br.fit(br.Linear(), (d[["x"]], d.y[::-1])),
    "2 columns named 'x'": lambda d: br.fit(LINE, pd.concat([d, d.x], axis=1)),
    "Did you mean 'rise'": lambda d: br.fit(br.Linear("y ~ rize"), d),
    "Did you mean 'sqrt'": lambda d: br.Linear("y ~ sqtr(x)"),
    "'c' has .* not a plain number": lambda d: br.fit(br.Linear("c ~ x"), d),
    "'12 kg' in row 7": lambda d: br.fit(LINE, d.assign(x=d.x.astype(object).mask(d.index == 7, "12 kg"))),
    "weights must be positive.*row 0": lambda d: br.fit(br.Linear("y ~ x", weights="t"), d.assign(t=d.t - 0.1)),
    "noise_sd must be positive": lambda d: br.fit(br.Linear("y ~ x", noise_sd="z"), d),
    "weights has 2 values": lambda d: br.fit(br.Linear("y ~ x", weights=[1, 2]), d),
    "sigma must be positive": lambda d: br.Linear("y ~ x", sigma=0),
    "sd must be positive": lambda d: br.Normal(0, -1),
    "positive definite": lambda d: br.Normal(0, cov=[[1, 2], [2, 1]]),
    "neither sigma nor weights": lambda d: br.Linear("y ~ x", sigma=1, noise_sd="w"),
    "has length 2, but it covers 1": lambda d: br.fit(br.Linear("y ~ x", coef=br.Normal(0, [1, 2])), d),
    "prior for 'q'": lambda d: br.fit(br.Linear("y ~ x", coef={"q": br.Normal(0, 1)}), d),
    "For 95%, write 0.95": lambda d: br.fit(LINE, d).predict(d, 95),
    "sd is zero": lambda d: br.fit(br.Linear("y ~ scale(x)"), d.assign(x=0.1)),
    "needs 4 distinct values": lambda d: br.fit(br.Linear("y ~ poly(x, 3)"), d.assign(x=d.index % 3)),
    "past the fitted range": lambda d: br.fit(br.Linear("y ~ bs(t, df=4)"), d).predict({"t": [11]}),
    "brackets of its own": lambda d: br.Linear("y ~ x + 1|g"),
    "after the bar comes a column": lambda d: br.Linear("y ~ (1|g + c)"),
    "added in brackets": lambda d: br.Linear("y ~ x + 1|g"),
    "via must be": lambda d: br.mle(LINE, d, "stan"),
    "The model must be": lambda d: br.fit("y ~ x", d),
    r"the pair \(X, y\)": lambda d: br.fit(br.Linear(), d),
    "leave the formula out": lambda d: br.fit(LINE, (d.x, d.y)),
    "improper prior: Flat.. on 'x'": lambda d: br.fit(LINE, d).log_evidence,
    "No such file": lambda d: br.fit(LINE, "absent.csv"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(frame, message):
    with pytest.raises(br.InputError, match=message):
        MISTAKES[message](frame)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("id", r"200,000 levels.*\(1\|id\)"),
        ("C(k):C(m)", "columns, and the limit is 5,000"),
        ("poly(x, 10**9)", "is 1,000,000,000, and the limit is 50"),
        ("bs(x, df=10**7)", "limit is 5,000"),
        ("I(x * 9**9**9)", "not a finite number"),
        ("*".join(f"v{i}" for i in range(40)), "limit is"),
        ("(" + "+".join(f"v{i}" for i in range(100)) + ")**9", "terms, and the limit"),
        ("(" * 500 + "x" + ")" * 500, "nests more than"),
        ("I(" + "-" * 5000 + "x)", "nests more than"),
        ("x+" * 60_000 + "x", "characters, and the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_limits_refuse_before_allocating(right, message):
    rows = np.arange(200_000)
    data = pd.DataFrame(
        {"y": rows, "x": rows, "k": rows % 1000, "m": rows // 200, "id": "user" + pd.Series(rows).astype(str)}
    )
    tracemalloc.start()
    with pytest.raises(br.InputError, match=message):
        br.fit(br.Linear(f"y ~ {right}"), data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6
