"""The table of predictions, for estimates and posteriors alike."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesreg.arguments import interval_ends
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.columns import require_no_misspelt_group
from bayesreg.data.dataset import Basis, Model
from bayesreg.data.new_rows import new_rows
from bayesreg.data.rows import Rows
from bayesreg.data.series import following
from bayesreg.errors import InputError, brief, locate, require_among
from bayesreg.model.families import IDENTITY
from bayesreg.model.layout import Layout
from bayesreg.results.route import Marginals
from bayesreg.results.tables import with_prob
from bayesreg.threads import in_threads

type Predictions = Callable[[Rows, np.ndarray | None], Iterable[tuple[Marginals, Marginals | None]]]
# All grouping factors, none, or some by name.
type Groups = bool | str | Sequence[str]

type Scale = Literal["response", "link"] | None
COLUMNS = pd.Index(["mean", "mean_sd", "mean_lower", "mean_upper", "obs_sd", "obs_lower", "obs_upper"])


def given_noise(model: Model, weights: Any, noise_sd: Any, trials: Any = None) -> tuple[str, Any] | None:
    """The weights, noise sds or trials of other rows: as passed, or else the model's."""
    given = {"weights": weights, "noise_sd": noise_sd, "trials": trials}
    role = "trials" if model.trials is not None else "weights" if model.noise_sd is None else "noise_sd"
    for name, value in given.items():
        if value is not None and role != "trials" and (name == "trials" or not model.likelihood.has_sigma):
            raise InputError(f"The {model.family} family takes no {name}.")
        if value is not None and name != role:
            raise InputError(f"This model's noise is set through {role}=…, so give that.")
    if given[role] is not None:
        return role, given[role]
    if model.trials is not None:
        return role, model.trials
    return model.row_noise if model.row_noise and isinstance(model.row_noise[1], str) else None


def with_groups(basis: Basis, layout: Layout, groups: object) -> Basis:
    """The basis with only the grouping factors that `predict` was asked for."""
    if isinstance(groups, bool | np.bool_):
        names = list(layout.levels) if groups else []
    elif isinstance(groups, str | list | tuple | set):
        names = [groups] if isinstance(groups, str) else list(groups)
    else:
        raise InputError(f"groups must be True, False or a list of grouping factors, but got {brief(groups)}.")
    require_among(names, list(layout.levels), "grouping factor")
    if len(set(names)) == len(layout.levels) or not isinstance(basis, FormulaBasis):
        return basis
    if layout.fixed_effects:
        raise InputError("Fixed effects say nothing of a typical group. Name a group, or use a prior for group_sd.")
    return basis.with_groups(names)


def rows_to_predict(
    model: Model,
    basis: Basis,
    layout: Layout,
    last: Rows | None,
    new: Any,
    weights: Any = None,
    noise_sd: Any = None,
    groups: object = True,
    trials: Any = None,
) -> tuple[Rows, pd.Index]:
    """The complete rows, whose `weights` are None where a new observation's noise is unknown.

    Under serial errors they follow the `last` fitted rows, unless they are for a typical group.
    """
    rows, index = new_rows(with_groups(basis, layout, groups), new, given_noise(model, weights, noise_sd, trials))
    if rows.weights is None and (texts := [own for own in (weights, noise_sd, trials) if isinstance(own, str)]):
        raise InputError(f"The new data has no column {texts[0]!r}, and cannot give it as an expression.")
    if rows.weights is None and model.row_noise is None and model.trials is None:
        rows.weights = np.broadcast_to(1.0, len(rows))
    for name, (labels, _, _) in rows.groups.items():
        require_no_misspelt_group(name, labels.levels, layout.levels[name])
        if layout.fixed_effects and ((codes := labels.codes_among(layout.levels[name])) < 0).any():
            raise InputError(
                f"{name!r} has the level {labels.levels[labels.codes[codes.argmin()]]!r}, which the "
                "fit does not know, and fixed effects say nothing of a new group. Use a prior for group_sd."
            )
    if last is not None and layout.serial and groups is not False and len(rows.groups) == len(layout.levels):
        assert isinstance(basis, FormulaBasis) and basis.series
        rows = following(rows, last, layout.serial.step, ":".join(basis.series[1:]))
    return rows, index


def is_on_the_links_scale(model: Model, basis: Basis, scale: object) -> bool:
    if scale not in (None, "response", "link"):
        raise InputError(f'scale must be "response" or "link", but got {brief(scale)}.')
    if scale == "response" and isinstance(basis, FormulaBasis) and basis.formula.response.node.op in ("log", "sqrt"):
        raise InputError(f"Predictions are of {basis.response} itself. Leave scale out, and transform their intervals.")
    return scale == "link" and model.link != IDENTITY


def require_possible_means(model: Model, table: pd.DataFrame, of_predictors: Callable[[], pd.DataFrame]) -> None:
    """Some links can take the mean out of its range. It is held at the edge, which is no answer for a whole band."""
    family = model.likelihood
    if family.has_sigma or model.link not in (IDENTITY, "log"):
        return
    most = 1 if family.mean_is_a_probability else np.inf
    if not ((table.mean_upper <= 0) | (table.mean_lower >= most)).any():
        return
    # A mean may also be truly on the edge, as that of a curve through zero is.
    unbounded = of_predictors()
    if model.link == IDENTITY:
        is_outside = (unbounded.mean_upper < 0) | (unbounded.mean_lower > most)
    else:
        is_outside = unbounded.mean_lower > np.log(most)
    if is_outside.any():
        raise InputError(
            f"In {locate(table.index, np.flatnonzero(is_outside))}, the model gives a mean that the {family.name} "
            f"family cannot have. Predict nearer to the data, or bound the mean, as a {family.links[0]} link does."
        )


def link_table(
    predictors: Callable[[Rows], Iterable[Marginals]], rows: Rows, index: pd.Index, prob: float
) -> pd.DataFrame:
    """An observation has no value on the link's scale, so only the mean has a band."""
    return prediction_table(
        lambda own, _: ((part, None) for part in predictors(own)), replace(rows, weights=None), index, prob
    )


def prediction_table(
    predictions: Predictions, rows: Rows, index: pd.Index, prob: float, least: int = 50_000
) -> pd.DataFrame:
    """A thread is given at least `least` rows."""
    ends, weights = interval_ends(prob), rows.weights
    table = np.empty((4 if weights is None else 7, len(rows)))
    unknown = None if weights is None or not np.isnan(weights).any() else np.isnan(weights)

    def fill(share: slice) -> None:
        start, own = share.start, None if weights is None else weights[share]
        if own is not None and unknown is not None:
            own = np.where(unknown[share], 1, own)
        for mean, observation in predictions(rows.take(share), own):
            part, start = table[:, start : start + len(mean)], start + len(mean)
            part[0], part[1] = mean.moments()
            part[2:4] = mean.quantiles(ends).T
            if observation is not None:
                part[4], part[5:] = observation.moments()[1], observation.quantiles(ends).T

    in_threads(fill, len(rows), least)
    if unknown is not None:
        table[4:, unknown] = np.nan
    if rows.kept is not None:
        table, complete = np.full((len(table), len(index)), np.nan), table
        table[:, rows.kept] = complete
    return with_prob(pd.DataFrame(table.T, index, COLUMNS[: len(table)], copy=False), prob)
