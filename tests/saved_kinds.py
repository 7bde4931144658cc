"""One fit of each kind. Run this file to add the files that the current format version lacks."""

from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br
from bayesreg.storage.archive import VERSION

FOLDER = Path(__file__).parent / "saved"
STEP = np.arange(30)
DATA = pd.DataFrame({"x": STEP / 3, "c": np.array(list("pqr"))[STEP % 3], "g": STEP % 5, "w": 1 + STEP % 2})
DATA["y"] = 5 * (1 - np.exp(-DATA.x / 2)) + np.sin(STEP * 7.0) / 5 + DATA.g / 10
KINDS = {
    "closed-form": lambda: br.fit(br.Linear("y ~ bs(x, df=5) + C(c, contr.sum)", weights="w"), DATA),
    "refined": lambda: br.fit(br.Linear("y ~ poly(x, 7, raw=True)"), DATA),
    "quadrature": lambda: br.fit(
        br.Linear("y ~ poly(x, 2) + (1|g)", coef={"poly(x, 2)": br.Normal(0, br.HalfNormal(5))}), DATA
    ),
    "evidence": lambda: br.fit(br.Linear(coef=br.Normal(0, "evidence"), sigma="evidence"), (DATA[["x", "g"]], DATA.y)),
    "laplace": lambda: br.fit(br.Nonlinear("y ~ a + b*sqrt(x)", start={"a": 0, "b": 1}), DATA),
    "importance": lambda: br.fit(
        br.Nonlinear("y ~ 5.2*(1 - exp(-k*x))", priors={"k": br.LogNormal(0, 1)}, sigma=1), DATA
    ),
    "nuts": lambda: br.sample(br.Linear("y ~ scale(x)"), DATA, draws=500, chains=2, seed=0),
    "slopes": lambda: br.fit(br.Linear("y ~ sqrt(x) + (x|g)", group_sd=0.1, priors={"g_cor": br.LKJ(2)}), DATA),
    "crossed": lambda: br.fit(br.Linear("y ~ sqrt(x) + offset(w/9) + (x|g) + (1|c:w)", priors="evidence"), DATA),
    "smooth": lambda: br.fit(br.Linear("y ~ s(x, k=4)", weights="1/sqrt(w)"), DATA),
    "noise": lambda: br.fit(br.Linear("y ~ sqrt(x) + (1|g)", sigma="~ w", correlation=br.AR1("x", by="g")), DATA),
    "levels": lambda: br.fit(
        br.Nonlinear("y ~ a*(1 - exp(-k*x)) + d*(c == 'p')", parameters=["k", "d"], per={"a": "w"}), DATA[12:]
    ),
    "proportional": lambda: br.fit(
        br.Linear("y ~ sqrt(x)", sigma=br.Proportional(), correlation=br.AR1("x")), DATA[3:]
    ),
    "binomial": lambda: br.fit(
        br.Linear("I(2*w) ~ x + (1|c)", family="binomial", link="probit", trials="4 + g"), DATA[:12]
    ),
    "censored": lambda: br.fit(br.Linear("log(y + 1) ~ sqrt(x)", family="student", censored=(None, 5)), DATA),
}
# The format version in which a kind first appeared, if that was not 1.
SINCE = {
    "slopes": 2,
    "crossed": 2,
    "smooth": 2,
    "noise": 2,
    "levels": 3,
    "proportional": 3,
    "binomial": 4,
    "censored": 4,
}


def versions_of(kind):
    """Those that have a file of this kind. Version 4 added keys that only its own new kinds use."""
    first = SINCE.get(kind, 1)
    return list(range(first, VERSION + 1 if first >= 4 or kind == "closed-form" else 4))


if __name__ == "__main__":
    (FOLDER / str(VERSION)).mkdir(exist_ok=True)
    for kind, make in KINDS.items():
        if VERSION in versions_of(kind) and not (path := FOLDER / str(VERSION) / f"{kind}.fit").exists():
            make().save(path)
