"""What a fit remembers of its model and its data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesreg.data.basis import FormulaBasis
from bayesreg.data.columns import NUMBER, as_fitted, level_key, require_no_misspelt_group
from bayesreg.data.dataset import Basis, Dataset, Model, TableDataset, open_dataset
from bayesreg.data.noise_units import noise_digest
from bayesreg.data.rows import Rows
from bayesreg.direct.solvers.summary import Summary, merge, reduce_rows
from bayesreg.errors import InputError
from bayesreg.model.groups import Level
from bayesreg.model.linear import Linear
from bayesreg.model.noise import RowValues
from bayesreg.model.nonlinear import Nonlinear
from bayesreg.model.resolution import Units, resolve_curve, resolve_linear

_LONG = 100_000


@dataclass
class Origin:
    """`held` refers to the fit's rows. The first rows' `units` set the default priors, and `update` keeps them.

    `set_aside` says which lines of its files were not rows. Under serial errors, `last` is the last row of each
    series. `digest` covers the columns of the noise, which the summary does not. `notes` are on a curve's weak
    priors and modes. `saved_ranges` are those of the numeric predictors, in a fit that was loaded.
    """

    model: Model
    basis: Basis
    summary: Summary
    units: Units
    held: Any = None
    set_aside: Sequence[str] = ()
    last: Rows | None = None
    digest: Sequence[float] = ()
    notes: Sequence[str] = ()
    saved_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        # A pickled fit must not carry the training rows away.
        return self.__dict__ | {"held": None, "saved_ranges": self.ranges()}

    def resolve(self) -> Any:
        model, basis = self.model, self.basis
        if isinstance(model, Nonlinear):
            assert isinstance(basis, FormulaBasis)
            return resolve_curve(model, basis.text, basis, basis.levels, self.units)
        return resolve_linear(model, basis, self.summary.levels, self.units)

    def _fitted_labels(self, name: str, levels: Sequence[Level]) -> Sequence[Level]:
        labels, spelling = as_fitted(levels, self.summary.levels[name]), dict[str, Level]()
        for spelt, label in zip(levels, labels):
            if (other := spelling.setdefault(level_key(label), spelt)) != spelt:
                raise InputError(
                    f"{name!r} has both {other!r} and {spelt!r}, but the fit read its labels as numbers. "
                    "Spell them alike or, if they differ, fit all the rows together."
                )
        return labels

    def _with_fitted_labels(self, summary: Summary) -> Summary:
        """Other rows' groups, read as the fitted ones were."""
        return summary.relabelled({name: self._fitted_labels(name, own) for name, own in summary.levels.items()})

    def dataset(self, data: Any, purpose: str) -> Dataset:
        """The fit's own rows, as held or as given, once they are seen to be the same."""
        if data is None and self.held is None:
            raise InputError(f"{purpose} needs the rows, which this fit does not hold. Pass them as data=….")
        noise = self.model.row_noise
        if noise and isinstance(noise[1], RowValues) and not len(noise[1].values):
            raise InputError(f"{purpose} needs the array of {noise[0]}, which is not kept. Fit with a column's name.")
        changed = "The rows have changed since the fit" if data is None else "These are not the rows that were fitted"
        try:
            dataset = open_dataset(self.model, self.held if data is None else data, self.basis, in_memory=True)
            found = self._with_fitted_labels(reduce_rows(dataset.rows))
        except InputError as error:
            raise InputError(f"{changed}: {error}") from None
        digest = noise_digest(dataset.rows)
        is_same_noise = len(digest) == len(self.digest) and np.allclose(digest, self.digest, rtol=1e-9, atol=1e-9)
        if not self.summary.matches(found) or not is_same_noise:
            raise InputError(
                f"{changed} ({self.summary.n:,} then, {found.n:,} now). {purpose} needs the same rows, as data=…."
            )
        return dataset

    def ranges(self) -> dict[str, list[float]]:
        """Of each numeric predictor, for `invert`. They are not worth another pass over long data."""
        if self.held is None or not isinstance(self.basis, FormulaBasis) or self.summary.n > _LONG:
            return {name: list(ends) for name, ends in self.saved_ranges.items()}
        try:
            dataset = self.dataset(None, "save")
        except InputError:  # The rows have changed, or their weights are gone. The fit itself is still worth saving.
            return {}
        assert isinstance(dataset, TableDataset)
        numbers = {
            name: dataset.first.values[name] for name in self.basis.predictors if self.basis.kinds.get(name) == NUMBER
        }
        return {name: [float(own.min()), float(own.max())] for name, own in numbers.items()}

    def extended(self, more: Any, row_noise: Any) -> "Origin":
        model = self.model
        if isinstance(model, Linear) and model.has_noise_shape:
            raise InputError(
                "Noise that changes or correlates weighs every row anew for each value of its parameters, so a fit "
                "cannot be updated from its summary. Fit all the rows together."
            )
        if model.row_noise and isinstance(model.row_noise[1], RowValues):
            if row_noise is None:
                raise InputError(
                    f"The model's {model.row_noise[0]} were an array, so update needs {model.row_noise[0]}=…."
                )
            model = model.without_row_values()
        dataset = open_dataset(self.model, more, self.basis, row_noise)
        extra = self._with_fitted_labels(dataset.fold(reduce_rows, merge))
        for name, levels in extra.levels.items():
            require_no_misspelt_group(name, levels, self.summary.levels[name])
        set_aside = list(dict.fromkeys([*self.set_aside, *dataset.notes]))
        return replace(
            self, model=model, summary=merge(self.summary, extra), held=None, set_aside=set_aside, saved_ranges={}
        )
