"""The direct side's distribution for each family. A new family needs its own file, and one line here."""

from bayesreg.direct.families.base import Distribution
from bayesreg.direct.families.beta import Beta
from bayesreg.direct.families.binomial import Bernoulli, Binomial
from bayesreg.direct.families.gamma import Gamma
from bayesreg.direct.families.negative_binomial import NegativeBinomial
from bayesreg.direct.families.normal import Normal
from bayesreg.direct.families.poisson import Poisson
from bayesreg.direct.families.student import Student

DISTRIBUTIONS: dict[str, Distribution] = {
    "normal": Normal(),
    "student": Student(),
    "bernoulli": Bernoulli(),
    "binomial": Binomial(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "gamma": Gamma(),
    "beta": Beta(),
}
