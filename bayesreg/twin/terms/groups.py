"""A grouping factor's effects, with their sds and correlations, and what they add to each row."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayesreg.model.groups import INTERCEPT, Covariance, GroupDesign
from bayesreg.model.linear import Linear
from bayesreg.model.priors import LKJ, Flat, HalfStudentT
from bayesreg.results.variables import effect_variables, level_dim, variable_name
from bayesreg.twin.description import covariance_matrix, intercept_at
from bayesreg.twin.terms.defaults import column_sd, response_sd
from bayesreg.twin.writer import Tensor, Writer


class Part(NamedTuple):
    """The variables of one covariance. `effects` has a row for each level, and is for the columns less the `centres`.

    `sds` and `correlation_root` are free variables or numbers, and `root` is the covariance's Cholesky factor.
    """

    covariance: Covariance
    centres: np.ndarray
    sds: list[Tensor]
    correlation_root: Tensor
    root: TensorVariable
    effects: TensorVariable

    def free_values(
        self, theta: Mapping[str, float | np.ndarray], printed_effects: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The free variables by name, from θ as its priors see it and from the printed effects, by level and column."""
        names = self.covariance.sds
        values = {sd.name: np.array(theta[name]) for name, sd in zip(names, self.sds) if isinstance(sd, TensorVariable)}
        if isinstance(self.correlation_root, TensorVariable):
            correlations = covariance_matrix(self.covariance, {**theta, **dict.fromkeys(names, 1.0)})
            values[self.correlation_root.name] = np.linalg.cholesky(correlations)
        effects = printed_effects @ intercept_at(self.centres).T
        return values | {self.effects.name: effects if self.covariance.pairs else effects[:, 0]}


class Factor(NamedTuple):
    """`term` is what the effects add to each row's mean. Fixed effects have no `parts`."""

    design: GroupDesign
    parts: list[Part]
    term: TensorVariable


def covariance_root(sds: list[Tensor], correlation_root: Tensor) -> TensorVariable:
    return pt.stack(sds)[:, None] * correlation_root


def _correlation_root(writer: Writer, model: Linear, design: GroupDesign, covariance: Covariance, label: str) -> Tensor:
    if not covariance.pairs:
        return np.ones((1, 1))
    setting = model.correlation_setting(design, covariance)
    if isinstance(setting, LKJ):
        return pm.LKJCorr(
            f"{label} correlation root", n=len(covariance.sds), eta=np.float64(setting.eta), **writer.options
        )
    values = {
        name: writer.description.chosen[name] if isinstance(setting, str) else setting for name in covariance.pairs
    }
    return np.linalg.cholesky(covariance_matrix(covariance, values | dict.fromkeys(covariance.sds, 1.0)))


def _declare_printed(writer: Writer, design: GroupDesign, part: Part) -> None:
    """What a summary prints, where that is not a free variable already."""
    covariance, back = part.covariance, intercept_at(-part.centres)
    for at, name in enumerate(effect_variables(design)[covariance.span]):
        pm.Deterministic(name, part.effects @ back[at], dims=level_dim(design))
    root = back @ part.root
    sds = pt.sqrt((root**2).sum(axis=1))
    printed = {covariance.sds[0]: sds[0]} if part.centres.any() else {}
    for name, i, j in zip(covariance.pairs, *np.triu_indices(len(covariance.sds), 1)):
        printed[name] = root[i] @ root[j] / (sds[i] * sds[j])
    for name, value in printed.items():
        if variable_name(name, ()) in writer.taken:
            pm.Deterministic(variable_name(name, ()), value)


def _declare_part(writer: Writer, model: Linear, design: GroupDesign, covariance: Covariance) -> Part:
    rows, centres, dim = writer.rows, writer.description.centres(design, covariance), level_dim(design)
    label, sds = effect_variables(design)[covariance.span.start], list[Tensor]()
    for name, column in zip(covariance.sds, rows.groups[design.name].Z.T[covariance.span]):
        setting = model.group_sd_setting(name, HalfStudentT(3, response_sd(model, rows) / column_sd(column)))
        sds.append(writer.scale(name, setting, " at the centre" if centres.any() and not sds else ""))
    correlation_root = _correlation_root(writer, model, design, covariance, label)
    root = covariance_root(sds, correlation_root)
    if not covariance.pairs:
        return Part(covariance, centres, sds, correlation_root, root, pm.Normal(label, 0, sds[0], dims=dim))
    pm.modelcontext(None).add_coord(f"{label} column", design.columns[covariance.span])
    effects = pm.MvNormal(f"{label} effects", np.zeros(len(sds)), chol=root, dims=(dim, f"{label} column"))
    part = Part(covariance, centres, sds, correlation_root, root, effects)
    _declare_printed(writer, design, part)
    return part


def declare_factor(writer: Writer, model: Linear, design: GroupDesign) -> Factor:
    labels, Z, _ = writer.rows.groups[design.name]
    codes_name = "group" if len(writer.basis.groups) == 1 else f"{design.name} group"
    codes = writer.per_row(codes_name, labels.codes_among(writer.description.levels[design.name]))
    if isinstance(model.group_sd, Flat):
        return Factor(design, [], pm.Flat(effect_variables(design)[0], dims=level_dim(design))[codes])
    parts, terms = [_declare_part(writer, model, design, covariance) for covariance in design.covariances], []
    for part in parts:
        for at, centre in enumerate(part.centres):
            column = part.covariance.span.start + at
            own = (part.effects[:, at] if part.covariance.pairs else part.effects)[codes]
            if design.columns[column] != INTERCEPT:
                own = own * (writer.per_row(f"{design.columns[column]} | {design.name}", Z[:, column]) - centre)
            terms.append(own)
    return Factor(design, parts, sum(terms[1:], terms[0]))
