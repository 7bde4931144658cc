"""The links between a predictor η and the mean μ. Each result is NaN where η gives a mean that cannot be."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

type Map = Callable[[np.ndarray], np.ndarray]

# A mean on the very edge of its range, as a curve's may be at a dose of zero, counts as this far inside.
_EDGE = 1e-300


class Link(NamedTuple):
    """`log_mean` and `log_rest` give log μ and log(1 − μ), with their digits in the tails."""

    of_mean: Map
    mean: Map
    log_mean: Map
    log_rest: Map


def _log_one_less_exp(x: np.ndarray) -> np.ndarray:
    return np.where(x < -0.7, np.log1p(-np.exp(x)), np.log(_EDGE - np.expm1(x)))


LINKS = {
    "identity": Link(
        lambda mean: mean, lambda eta: eta, lambda eta: np.log(eta + _EDGE), lambda eta: np.log((1 - eta) + _EDGE)
    ),
    "log": Link(np.log, np.exp, lambda eta: eta, _log_one_less_exp),
    "logit": Link(special.logit, special.expit, special.log_expit, lambda eta: special.log_expit(-eta)),
    "probit": Link(special.ndtri, special.ndtr, special.log_ndtr, lambda eta: special.log_ndtr(-eta)),
    "cloglog": Link(
        lambda mean: np.log(-np.log1p(-mean)),
        lambda eta: -np.expm1(-np.exp(eta)),
        lambda eta: _log_one_less_exp(-np.exp(eta)),
        lambda eta: -np.exp(np.minimum(eta, 700)),
    ),
}


def relinked(predictor: np.ndarray, link: str, wanted: str) -> np.ndarray:
    """The same mean on the scale of the link that is `wanted`, which is one of the families' natural links."""
    if link == wanted:
        return predictor
    own = LINKS[link]
    return own.log_mean(predictor) - own.log_rest(predictor) if wanted == "logit" else own.log_mean(predictor)


def room(predictor: np.ndarray, link: str, natural_link: str) -> np.ndarray | float:
    """The distance in η over which a log density can change its shape: 1, or that to an edge of the mean's range."""
    if link == "identity":
        return np.minimum(predictor, 1 - predictor) if natural_link == "logit" else predictor
    return np.minimum(-predictor, 1) if (link, natural_link) == ("log", "logit") else 1.0
