"""A posterior with modes that NUTS cannot cross between. Each is sampled alone, and they are mixed by their mass."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesreg.model.layout import Layout
from bayesreg.results.diagnostics import Diagnostics
from bayesreg.results.regions import Region, shares_note
from bayesreg.twin.bridge import Bridged, bridge
from bayesreg.twin.draws import Sampled
from bayesreg.twin.nuts import Run, sample_target
from bayesreg.twin.target import Target


def _worst(every: Sequence[Diagnostics]) -> Diagnostics:
    highest, least = max(every, key=lambda own: own.r_hat), min(every, key=lambda own: own.ess)
    return Diagnostics(
        highest.r_hat, highest.r_hat_name, least.ess, least.ess_name, sum(own.divergences for own in every)
    )


def sample_each(
    model: Layout,
    targets: Sequence[Target],
    regions: Sequence[Region],
    draws: int,
    chains: int,
    seed: int | None,
    progress: bool | None,
) -> Run:
    """Bridge sampling gives each mode's mass. Each place in each chain then takes the draw of a mode chosen by that."""
    rng = np.random.default_rng(seed)
    runs = [sample_target(model, own, {}, draws, chains, int(rng.integers(2**62)), progress) for own in targets]
    masses = [bridge(target, run.points, run.sampled.statistics["logp"], rng) for target, run in zip(targets, runs)]
    logs = np.nan_to_num([own.log_integral for own in masses], nan=-np.inf)
    shares = special.softmax(logs)
    chosen = (rng.choice(len(runs), (chains, draws), p=shares), *np.indices((chains, draws)))
    values = np.array([run.sampled.values for run in runs])[chosen]
    statistics = {
        name: np.array([run.sampled.statistics[name] for run in runs])[chosen] for name in runs[0].sampled.statistics
    }
    used = np.unique(chosen[0])
    error = math.hypot(*(shares[at] * masses[at].standard_error for at in used))
    total = Bridged(float(special.logsumexp(logs)), error, min(masses[at].effective for at in used))
    sampled = Sampled(model, values, statistics, _worst([runs[at].sampled.diagnostics for at in used]))
    return Run(sampled, runs[0].points, total, shares_note(model, regions, shares))
