"""y ~ StudentT(nu, mean, scale)."""

from typing import Any

import numpy as np

from bayesreg.twin.families.given import Given


def observe(given: Given, y: Any) -> None:
    import pymc as pm

    from bayesreg.twin.student_tail import censored_student

    if given.limits is None:
        pm.StudentT("y", nu=given.parameter, mu=given.mean, sigma=given.scale, observed=y, dims="obs")
    else:
        censored_student("y", given.parameter, given.mean, given.scale, *given.limits, observed=y, dims="obs")


def distribution(given: Given) -> Any:
    from scipy import stats

    return stats.t(given.parameter, given.mean, given.scale)


def variance(given: Given) -> Any:
    with np.errstate(divide="ignore"):
        return given.scale**2 * given.parameter / np.maximum(given.parameter - 2, 0)
