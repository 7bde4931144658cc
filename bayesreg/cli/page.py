"""The one-page report."""

import io
import os
import platform
import shlex
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jinja2
import matplotlib as mpl
import matplotlib.pyplot as plt

import bayesreg as br
from bayesreg.arguments import percent
from bayesreg.cli.derived import derived_cells
from bayesreg.cli.words import captions, model_in_words
from bayesreg.results.tables import rows_used, shortened, summary_cells

_LIBRARIES = ("bayesreg", "numpy", "scipy", "pandas", "formulaic", "pymc", "nutpie", "arviz")
_MEANING = {
    "agree": "The model was solved twice, directly and by PyMC's sampler, and the answers match. That checks the "
    "computation; the plots below check whether the model suits the data.",
    "disagree": "The direct answer and PyMC's do not match. Do not rely on the numbers below.",
    "inconclusive": "PyMC's draws were not good enough to confirm or to refute the direct answer.",
}


def _svg(draw: Callable[[], Any], name: str) -> str:
    """Inline SVG whose labels stay text, so that the browser's fonts can show any script."""
    drawn = draw()
    figure, stream = drawn.get_figure(root=True), io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    plt.close(figure)
    return stream.getvalue()[stream.getvalue().index("<svg") :]


def _command_line(given: dict[str, Any], command: Any) -> str:
    """The call that makes this page again. It names no folder, since the page is for sending."""
    words = ["bayesreg", "report", os.path.basename(given["data"]), given["formula"]]
    for option in command.params:
        value = given[option.name]
        if option.name not in ("data", "formula", "output", "save") and value not in (
            None,
            (),
            option.default,
        ):
            if option.is_flag:
                words.append((option.opts if value else option.secondary_opts)[0])
            else:
                for item in value if option.multiple else [value]:
                    words += [option.opts[0], *map(str, item if option.nargs > 1 else [item])]
    return shlex.join(words)


def render_page(outcome: br.Report, given: dict[str, Any], command: Any) -> str:
    posterior, prob = outcome.posterior, given["prob"]
    drawings = {
        "bands": lambda: br.plot.bands(
            posterior, given["x"], prob=sorted({0.5, prob}), by=given["by"], log_x=given["log_x"]
        ),
        "forest": lambda: br.plot.forest(posterior, prob=(0.5, prob)),
        "ppc": lambda: br.plot.ppc(posterior, seed=given["seed"]),
        "residuals": lambda: br.plot.residuals(posterior, seed=given["seed"]),
        "reconciliation": lambda: br.plot.reconciliation(outcome),
    }
    if posterior._route.model.smooths:
        drawings["smooths"] = lambda: br.plot.smooths(posterior, prob=prob)[0]
    figures, absent = {}, {}
    for name, draw in drawings.items():
        try:
            figures[name] = _svg(draw, name)
        except br.InputError as error:
            if given["x"] or given["by"]:
                raise
            absent[name] = str(error)
    environment = jinja2.Environment(loader=jinja2.PackageLoader("bayesreg.cli", "."), autoescape=True)
    return environment.get_template("page.html").render(
        title=posterior.model.title,
        source=os.path.basename(given["data"]),
        rows=rows_used(posterior.n, posterior.dropped, posterior.model.reason_for_dropping),
        method=posterior.method,
        words=model_in_words(posterior),
        priors=posterior.priors_in_force(),
        summary=shortened(summary_cells(posterior.summary(prob).drop(posterior._route.model.basis_names), prob), 200),
        derived=derived_cells(posterior, given["derive"], prob),
        notes=posterior.page(prob)[3],
        percent=percent(prob),
        verdict=outcome.verdict,
        meaning=_MEANING[outcome.verdict],
        checks=outcome.page()[2],
        reasons=outcome.reasons,
        figures=figures,
        captions=captions(posterior),
        absent=absent,
        command=_command_line(given, command),
        seed=given["seed"],
        versions=[f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in _LIBRARIES)],
    )
