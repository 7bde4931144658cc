"""Says why a likelihood has no peak: some rows are fitted ever better as some coefficients go to infinity."""

from collections.abc import Iterator

import numpy as np

from bayesreg.data.dataset import Dataset, TableDataset
from bayesreg.direct.generalised.modes import Runaway
from bayesreg.direct.solvers.summary import Summary
from bayesreg.errors import InputError, listing, locate
from bayesreg.model.families import Outcome
from bayesreg.model.layout import LinearLayout

# A column is named if it moves the predictor by this share of the most that any does.
_INVOLVED = 0.2


def _categories(dataset: Dataset, is_lost: np.ndarray) -> Iterator[str]:
    """The levels in which every row has the same extreme y, and is lost."""
    if not isinstance(dataset, TableDataset):
        return
    basis, rows = dataset.basis, dataset.rows
    outcome = rows.observed_means if rows.limits is None else (rows.censored_sides > 0) * 1.0
    for factor in filter(basis.is_category, basis.formula.factors):
        labels = basis.labels(factor, dataset.first).in_use()
        sizes = np.bincount(labels.codes)
        is_alike = np.isin(np.bincount(labels.codes, outcome) / sizes, (0, 1))
        for at in np.flatnonzero((np.bincount(labels.codes, is_lost) == sizes) & is_alike):
            yield f"{factor.label} is {labels.levels[at]!r}"


def _columns(runaway: Runaway, model: LinearLayout, summary: Summary) -> list[str]:
    first = int(model.intercept)
    sizes = np.abs(runaway.direction[first:]) * np.linalg.norm(summary.factor, axis=0)[:-1]
    if not sizes.max(initial=0) > 1e-6 * np.abs(runaway.direction[:first]).sum():
        return list(model.names[:1])
    return [model.names[first + at] for at in np.argsort(-sizes) if sizes[at] >= _INVOLVED * sizes.max()]


def separation_error(
    runaway: Runaway, model: LinearLayout, dataset: Dataset, summary: Summary, has_priors: bool
) -> InputError:
    rows, response = dataset.rows, dataset.basis.response
    is_lost, columns = np.isin(np.arange(len(rows)), runaway.rows), _columns(runaway, model, summary)
    if model.is_censored:
        state = "is censored"
    else:
        state = "is zero" if model.family.outcome is Outcome.COUNT else "has the same outcome"
    if categories := list(_categories(dataset, is_lost)):
        more = f", and in {len(categories) - 4:,} more levels" if len(categories) > 4 else ""
        cause = f"{response} {state} in every row where {', and where '.join(categories[:4])}{more}"
    elif columns == ["Intercept"]:
        cause = f"{response} {state} in every row"
    else:
        cause = f"{response} is predicted perfectly in {locate(rows.labels, runaway.rows)}, which is called separation"
    if model.family.has_sigma:
        cure = "Give the coefficients a proper prior, such as coef=Normal(0, sd), and use fit or find_map"
    else:
        cure = (
            "Leave the priors at their defaults, which are proper"
            if has_priors
            else "Use br.fit, whose priors keep it finite"
        )
    if columns == ["Intercept"] and model.family.has_sigma:
        cure = "Give a proper prior, such as intercept=Normal(mu, sd), and use fit or find_map"
    subject = "Under flat priors the posterior is improper" if has_priors else "There is no MLE"
    return InputError(
        f"{subject}: {cause}. So the fit keeps improving as the coefficient{'s' * (len(columns) > 1)} of "
        f"{listing(columns)} {'go' if len(columns) > 1 else 'goes'} to infinity. {cure}."
    )
