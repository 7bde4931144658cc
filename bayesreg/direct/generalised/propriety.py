"""Whether a posterior is proper, as far as ranks and the priors' tails tell. Separation shows only in the search."""

import math
from dataclasses import replace
from typing import NamedTuple

from bayesreg.data.rows import Rows
from bayesreg.direct.families.likelihood import Likelihood
from bayesreg.direct.linear.propriety import require_proper
from bayesreg.direct.linear.ranks import identified_ranks
from bayesreg.direct.priors import scale_density
from bayesreg.direct.solvers.solver import Solver
from bayesreg.direct.solvers.summary import Summary
from bayesreg.errors import InputError
from bayesreg.model.families import IDENTITY, NORMAL
from bayesreg.model.layout import Layout, LinearLayout, NormalBlock
from bayesreg.model.noise import CV


class FamilyTails(NamedTuple):
    """σ and the flat coefficients have moments below the order `df`. `notes` name sds that the data do not set."""

    df: float
    notes: list[str]


def _as_normal(model: LinearLayout) -> LinearLayout:
    """The same terms under plain normal noise, which have the same ranks."""
    scales = {name: own for name, own in model.scales.items() if name not in (CV, model.family.parameter)}
    blocks = model.blocks
    if own := model.scaled_prior:
        blocks = (*blocks, NormalBlock(own.columns, own.mean, own.sd, None, False, None))
    plain = replace(model, family=NORMAL, link=IDENTITY, is_censored=False, noise_formula=None)
    return replace(plain, scales=scales, blocks=blocks, scaled_prior=None)


def require_identified(model: LinearLayout, summary: Summary) -> None:
    if len(model.flat_columns):
        identified_ranks(Solver(summary, _as_normal(model)))


def degrees_of_freedom(model: Layout, rows: Rows, n_flat: int) -> float:
    """The order below which σ has moments. As σ grows, a censored row's likelihood levels off, so it does not count."""
    if "sigma" not in model.unknown_scales or model.is_proportional:
        return math.inf
    n_known = len(rows) - len(Likelihood(model, rows).censored)
    df = n_known - n_flat - scale_density(model.unknown_scales["sigma"]).tail_slopes[1]
    if df <= 0 and n_known < len(rows):
        raise InputError(
            f"Only {n_known:,} of the {len(rows):,} rows are uncensored. That is too few to learn sigma beside "
            f"{n_flat} flat coefficient{'s' * (n_flat != 1)}, so the posterior is improper. Give sigma as a number or "
            "with a prior such as HalfNormal(1), and give the coefficients normal priors."
        )
    return df


def require_proper_family_prior(model: Layout) -> None:
    prior = model.unknown_scales.get(model.family.parameter or "")
    if prior and not prior.proper and model.family.limit:
        raise InputError(
            f"The posterior of {model.family.parameter} is improper: {prior!r} puts infinite mass near infinity, where "
            "no data can rule it out. Leave that prior out, or give a proper one."
        )


def tails_of(model: LinearLayout, rows: Rows, summary: Summary) -> FamilyTails:
    """Refuse an improper posterior."""
    require_proper_family_prior(model)
    df = degrees_of_freedom(model, rows, len(model.flat_columns))
    if model.family.has_sigma:
        return FamilyTails(df, require_proper(Solver(summary, _as_normal(model))).notes)
    require_identified(model, summary)
    for name, prior in model.unknown_scales.items():
        if not prior.proper and name != model.family.parameter:
            raise InputError(
                f"In the {model.family.name} family, {prior!r} on {name} can make the posterior improper. Leave that "
                "prior out, or give a proper one, such as HalfNormal(1)."
            )
    return FamilyTails(df, [])
