"""Whether a posterior is proper, as far as ranks and the priors' tails tell. Separation shows only in the search."""

from dataclasses import replace
from typing import NamedTuple

from bayesreg.data.rows import Rows
from bayesreg.direct.families.tails import degrees_of_freedom
from bayesreg.direct.linear.propriety import require_proper
from bayesreg.direct.linear.ranks import identified_ranks
from bayesreg.direct.solvers.solver import Solver
from bayesreg.direct.solvers.summary import Summary
from bayesreg.errors import InputError
from bayesreg.model.layout import LinearLayout, NormalBlock
from bayesreg.model.noise import CV


class FamilyTails(NamedTuple):
    """σ and the flat coefficients have moments below the order `df`. `notes` name sds that the data do not set."""

    df: float
    notes: list[str]


def _as_normal(model: LinearLayout) -> LinearLayout:
    """The same terms under plain normal noise, which have the same ranks."""
    plain = model.as_normal()
    scales = {name: own for name, own in plain.scales.items() if name != CV}
    blocks = model.blocks
    if own := model.scaled_prior:
        blocks = (*blocks, NormalBlock(own.columns, own.mean, own.sd, None, False, None))
    return replace(plain, scales=scales, blocks=blocks, scaled_prior=None, noise_formula=None)


def require_identified(model: LinearLayout, summary: Summary) -> None:
    if len(model.flat_columns):
        identified_ranks(Solver(summary, _as_normal(model)))


def tails_of(model: LinearLayout, rows: Rows, summary: Summary) -> FamilyTails:
    """Refuse an improper posterior."""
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
