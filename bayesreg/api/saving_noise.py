"""What a saved file holds of noise that changes or correlates. Of the rows, that is only the last of each series."""

from typing import Any

import numpy as np

from bayesreg.data.basis import FormulaBasis
from bayesreg.data.columns import Labels
from bayesreg.data.rows import GroupRows, Rows, SeriesRows
from bayesreg.direct.linear.evidence import Chosen
from bayesreg.direct.linear.posterior import Finished
from bayesreg.direct.linear.weighing import KeptPoints
from bayesreg.direct.solvers.products import FromTable, Products
from bayesreg.direct.theta import Theta
from bayesreg.model.layout import Layout, LinearLayout
from bayesreg.storage.schema import require_shapes


def last_rows_to_json(last: Rows) -> dict[str, Any]:
    assert last.series
    arrays = {name: getattr(last, name) for name in ("X", "y", "weights", "offset", "noise_columns")}
    groups = [{"codes": own.labels.codes, "Z": own.Z} for own in last.groups.values()]
    return arrays | {"times": last.series.times, "series": last.series.labels.levels, "groups": groups}


def last_rows_from_json(content: dict[str, Any], model: Layout, basis: FormulaBasis) -> Rows:
    n, groups = len(content["series"]), {}
    for grouping, own in zip(model.groupings, content["groups"], strict=True):
        require_shapes(codes=(own["codes"], (n,)), Z=(own["Z"], (n, grouping.n_columns)))
        if not np.isin(own["codes"], range(len(grouping.levels))).all():
            raise ValueError("its last rows name levels that it does not have")
        labels = Labels(own["codes"].astype(int), list(grouping.levels))
        groups[grouping.name] = GroupRows(labels, own["Z"], grouping.design.has_intercept)
    shapes = {"X": (n, len(basis.columns)), "y": (n,), "times": (n,)}
    shapes |= {name: (n,) for name in ("weights", "offset") if content[name] is not None}
    shapes |= {"noise_columns": (n, len(model.noise_formula.slopes))} if model.noise_formula else {}
    require_shapes(**{name: (content[name], shape) for name, shape in shapes.items()})
    levels = [tuple(level) if isinstance(level, list) else level for level in content["series"]]
    n_by = len((basis.series or [])[1:])
    if {len(level) if isinstance(level, tuple) else 0 for level in levels} != {n_by if n_by > 1 else 0}:
        raise ValueError("its series do not suit the columns that name them")
    return Rows(
        **{name: content[name] for name in ("X", "y", "weights", "offset", "noise_columns")},
        groups=groups,
        series=SeriesRows(content["times"], Labels(np.arange(n), levels)),
    )


def finished_to_json(finished: Finished) -> dict[str, Any]:
    table, (chosen, notes), points = finished
    return {
        "table": vars(table) | {"products": table.products._asdict()},
        "chosen": chosen,
        "notes": notes,
        "points": points and points._asdict() | {"theta": vars(points.theta)},
    }


def _points_from_json(content: dict[str, Any], model: LinearLayout) -> KeptPoints:
    points = KeptPoints(**content)._replace(theta=Theta(**content["theta"]))
    theta, matrices = (
        points.theta,
        [part.pairs[0] for own in model.pooled for part in own.design.covariances if part.pairs],
    )
    for values, names in (
        (theta.log_sds, model.scales),
        (theta.log_ratios, model.scales.keys() - {"sigma"}),
        (theta.noise_shape, model.noise_shape),
        (theta.correlation_roots, matrices),
    ):
        for name in names:
            if not isinstance(own := values[name], float | np.ndarray):
                raise ValueError(f"its points of {name} are not numbers")
            # A given number or matrix has no axis of points.
            if np.ndim(own) in (1, 3) and np.shape(own)[0] != len(points.weights):
                raise ValueError(f"its points of {name} do not match their weights")
    require_shapes(**{name: (points.printed[name], points.printed_weights.shape) for name in model.printed_theta_names})
    return points


def finished_from_json(content: dict[str, Any], model: LinearLayout) -> Finished:
    table = FromTable(**content["table"] | {"products": Products(**content["table"]["products"])})
    count, width, (data, mixed, effects, log_det) = len(table.shapes), len(table.back), table.products
    require_shapes(
        shapes=(table.shapes, (count, len(model.noise_shape))),
        places=(table.places, (2, effects.shape[-1])),
        data=(data, (count, width, width)),
        mixed=(mixed, (count, model.n_effects, width)),
        log_det=(log_det, (count,)),
    )
    if content["chosen"].keys() != set(model.evidence_names):
        raise ValueError("its model and its route disagree on what the evidence chose")
    points = content["points"] and _points_from_json(content["points"], model.conditioned(content["chosen"]))
    return Finished(table, Chosen(content["chosen"], content["notes"]), points)
