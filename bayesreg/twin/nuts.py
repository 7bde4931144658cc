"""Runs nutpie's NUTS on a target, and checks the chains, which nutpie does not."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import nutpie
import pyarrow as pa
from nutpie.compiled_pyfunc import from_pyfunc
from nutpie.sample import CompiledModel
from tqdm.auto import tqdm

from bayesreg.errors import ConvergenceError
from bayesreg.model.layout import Layout
from bayesreg.results.diagnostics import MIN_EFFECTIVE_DRAWS, diagnose
from bayesreg.threads import one_blas_thread
from bayesreg.twin.bridge import Bridged
from bayesreg.twin.draws import Sampled
from bayesreg.twin.native import Native
from bayesreg.twin.target import Target

_STATISTICS = ("diverging", "energy", "logp", "n_steps", "depth", "step_size")
# Tuning steps and target acceptance, from quickest to most careful. The last is only for a cheap target.
_SETTINGS: Sequence[tuple[int, float]] = ((200, 0.8), (400, 0.9), (1000, 0.99), (2000, 0.999), (2000, 0.99995))
# A cheap chain that mixes slowly is run for up to so many draws, and thinned.
_MOST_THINNED = 16_000


class Run(NamedTuple):
    """The draws of the parameters, and the target's `points` that they come from, of shape (chain, draw, size).

    Draws that are mixed from several modes have their integral `bridged` already, and `notes` on the modes.
    """

    sampled: Sampled
    points: np.ndarray
    bridged: Bridged | None = None
    notes: Sequence[str] = ()


def _is_usable(target: Target, t: np.ndarray) -> bool:
    logp, gradient = target.density(t)
    return bool(np.isfinite(logp) and np.isfinite(gradient).all())


def _initial_point(target: Target, seed: int) -> np.ndarray:
    """Dispersed, so that R-hat means something, but drawn in from where the density is undefined."""
    t = np.random.default_rng(seed).uniform(-1.5, 1.5, target.size)
    return next((t / 2**k for k in range(50) if _is_usable(target, t / 2**k)), 0 * t)


def _for_nutpie(target: Target) -> CompiledModel:
    """A model whose one variable, `t`, is the target's point."""
    start = partial(_initial_point, target)
    if isinstance(target.density, Native):
        return target.density.for_nutpie(target.size, start)
    return from_pyfunc(
        target.size,
        lambda: target.density,
        lambda *_: lambda t: {"t": t.copy()},
        [np.dtype(float)],
        [(target.size,)],
        ["t"],
        make_initial_point_fn=start,
    )


def _run(target: Target, draws: int, chains: int, seed: int, settings: tuple[int, float], progress: bool | None) -> Any:
    compiled, is_native = _for_nutpie(target), isinstance(target.density, Native)
    total, quiet = chains * (draws + settings[0]), None if progress is None else not progress
    with (
        tqdm(total=total, desc="Sampling", unit=" draws", leave=False, disable=quiet) as bar,
        one_blas_thread(),
    ):

        def report(states: list[Any]) -> None:
            bar.update(sum(state.finished_draws for state in states) - bar.n)

        sampler = nutpie.sample(
            compiled,
            draws=draws,
            tune=settings[0],
            chains=chains,
            # A PyTensor function keeps its working state to itself, so only one chain at a time may call it.
            cores=None if is_native else 1,
            seed=seed,
            target_accept=settings[1],
            progress_bar=False,
            progress_callback=None if bar.disable else report,
            return_raw_trace=True,
            blocking=False,
        )
        try:
            return [list(map(pa.record_batch, batches)) for batches in sampler.wait().get_arrow_trace()]
        except KeyboardInterrupt:
            # Left to itself, nutpie would return the unfinished chains as a result.
            sampler.cancel()
            raise


def sample_target(
    model: Layout,
    target: Target,
    chosen: dict[str, float],
    draws: int,
    chains: int,
    seed: int | None,
    progress: bool | None,
) -> Run:
    """Sample, with more care each time that the chains fail. `chosen` members of θ are held at their values."""
    if not _is_usable(target, np.zeros(target.size)):
        raise ConvergenceError("PyMC's density or its gradient is not finite at the mode, so NUTS cannot start.")
    seeds = np.random.default_rng(seed).integers(2**62, size=len(_SETTINGS)).tolist()
    free = [at for at, name in enumerate(model.parameter_names) if name not in chosen]
    thinning = 1
    tried = slice(0 if target.is_simple else 1, None if target.is_cheap else -1)
    for settings, own_seed in zip(_SETTINGS[tried], seeds[tried]):
        points, statistics = _run(target, draws * thinning, chains, own_seed, settings, progress)
        some = slice(-draws * thinning, None, thinning)
        t = np.concatenate([batch["t"].flatten().to_numpy().reshape(-1, target.size)[some] for batch in points])
        values: np.ndarray = np.empty((len(t), len(model.parameter_names)))
        values[:, free] = target.parameters(t)
        for name, value in chosen.items():
            values[:, model.parameter_names.index(name)] = value
        values = values.reshape(chains, draws, -1)
        kept = {
            name: np.array([batch[name].to_numpy(zero_copy_only=False)[some] for batch in statistics])
            for name in _STATISTICS
        }
        names = [model.parameter_names[at] for at in free]
        diagnostics = diagnose(np.moveaxis(values[:, :, free], 2, 0), names, int(kept["diverging"].sum()))
        if not diagnostics.has_failed and not (diagnostics.problems and chains * draws >= 2000):
            break
        if target.is_cheap and diagnostics.ess < MIN_EFFECTIVE_DRAWS:
            thinning = min(4 * thinning, max(_MOST_THINNED // draws, 1))
    return Run(Sampled(model, values, kept, diagnostics), t.reshape(chains, draws, -1))
