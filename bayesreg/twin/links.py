"""Each link, on arrays and on tensors. PyMC is imported only for tensors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

type Map = Callable[[np.ndarray], np.ndarray]


class Link(NamedTuple):
    """The `mean` at a predictor, 1 − mean with all its digits, and the mean's `slope`; the `predictor` at a mean.

    `tensor_mean` writes a probability as the sigmoid of its log odds, as `logit_p` does. PyTensor then takes the logs
    of p and 1 − p without forming either.
    """

    mean: Map
    complement: Map
    slope: Map
    predictor: Map
    tensor_mean: Callable[[Any], Any]


def _logit_tensor(predictor: Any) -> Any:
    import pymc as pm

    return pm.math.sigmoid(predictor)


def _probit_tensor(predictor: Any) -> Any:
    import pymc as pm

    standard = pm.Normal.dist(np.float64(0), np.float64(1))
    return pm.math.sigmoid(pm.logcdf(standard, predictor) - pm.logcdf(standard, -predictor))


def _cloglog_tensor(predictor: Any) -> Any:
    import pytensor.tensor as pt

    hazard = pt.exp(predictor)
    return pt.sigmoid(hazard + pt.log1mexp(-hazard))


def _log_tensor(predictor: Any) -> Any:
    import pymc as pm

    return pm.math.exp(predictor)


LINKS = {
    "logit": Link(
        mean=special.expit,
        complement=lambda x: special.expit(-x),
        slope=lambda x: special.expit(x) * special.expit(-x),
        predictor=special.logit,
        tensor_mean=_logit_tensor,
    ),
    "probit": Link(
        mean=special.ndtr,
        complement=lambda x: special.ndtr(-x),
        slope=lambda x: np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi),
        predictor=special.ndtri,
        tensor_mean=_probit_tensor,
    ),
    "cloglog": Link(
        mean=lambda x: -np.expm1(-np.exp(x)),
        complement=lambda x: np.exp(-np.exp(x)),
        slope=lambda x: np.exp(x - np.exp(x)),
        predictor=lambda mean: np.log(-np.log1p(-mean)),
        tensor_mean=_cloglog_tensor,
    ),
    "log": Link(
        mean=np.exp, complement=lambda x: -np.expm1(x), slope=np.exp, predictor=np.log, tensor_mean=_log_tensor
    ),
    "identity": Link(
        mean=lambda x: x, complement=lambda x: 1 - x, slope=np.ones_like, predictor=lambda x: x, tensor_mean=lambda x: x
    ),
}
