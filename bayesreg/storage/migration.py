"""Brings the content of a file from each earlier format version to the next."""

from typing import Any

import numpy as np


def _summary_from_1(old: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had at most one factor, with an intercept only. Data without groups was one group."""
    totals, means, within = old["totals"], old["means"], old["factor"]
    if means.shape != (len(totals), len(old["shift"])) or len(totals) != len(old["levels"] or [None]):
        raise ValueError("its summary's totals, means and levels differ in number")
    kept = ("n", "dropped", "log_weight_sum", "shift", "response", "from_cross_products")
    new = {key: old[key] for key in kept} | {"total": float(totals.sum()), "cells": []}
    if old["levels"] is None:
        return new | {"factor": within, "mean": means[0], "groups": []}
    mean, root_totals = totals @ means / totals.sum(), np.sqrt(totals)[:, None]
    group = {
        "levels": old["levels"],
        "shift": np.zeros(1),
        "rows": (root_totals * np.pad(means, ((0, 0), (2, 0)), constant_values=1)).T[None],
        "within": np.pad(within, ((0, 0), (1, 0))),
        "moments": [[old["n"], 1.0, 0.0]],
    }
    factor = np.linalg.qr(np.vstack([within, root_totals * (means - mean)]), mode="r")
    return new | {"factor": factor, "mean": mean, "groups": [group]}


def _from_1(old: dict[str, Any]) -> dict[str, Any]:
    summary, route = _summary_from_1(old["summary"]), old["route"]
    if "summary" in route:
        route = route | {"summary": _summary_from_1(route["summary"])}
    column_units = [{"means": np.ones(1), "sds": np.ones(1)} for _ in summary["groups"]]
    return old | {"version": 2, "summary": summary, "route": route, "column_units": column_units}


def _from_2(old: dict[str, Any]) -> dict[str, Any]:
    """Weighted draws did not keep their error."""
    route = old["route"]
    if route["type"] == "importance":
        error = float(np.linalg.norm(route["weights"]))
        note = f"Approximate: Laplace's posterior, corrected by importance sampling ({error**-2:,.0f} effective draws)."
        route = route | {"error": error, "notes": [note]}
    return old | {"version": 3, "route": route}


def _from_3(old: dict[str, Any]) -> dict[str, Any]:
    """Every model was normal and uncensored, which is what absent keys mean."""
    return old | {"version": 4}


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    for version, migrate in enumerate((_from_1, _from_2, _from_3), 1):
        if content["version"] == version:
            content = migrate(content)
    return content
