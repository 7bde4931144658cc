"""The subcommands."""

import json
import math
import os
import secrets
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import click
import pandas as pd

import bayesreg as br
from bayesreg.cli import options
from bayesreg.cli.derived import derived_cells, derived_table
from bayesreg.cli.words import bands_in_words
from bayesreg.reading.files import open_table
from bayesreg.reading.options import Purpose
from bayesreg.results.tables import as_text, printable, text_table
from bayesreg.storage.atomic import replacing

_STATUS = {"agree": 0, "disagree": 1, "inconclusive": 3}
_PICTURES = ("png", "svg", "pdf", "jpg", "jpeg", "eps", "tiff", "webp")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(br.__version__)
def commands() -> None:
    """Bayesian regression that checks its own answers.

    DATA is a CSV, TSV, Parquet or xlsx file, or - for standard input. Results go to standard output, and
    progress to standard error.

    \b
    Exit status: 0 done or agree, 1 disagree, 2 bad input, 3 inconclusive or not converged, 4 a crash.
    """


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """JSON has no NaN or infinity, so a value that does not exist is null."""
    return [
        {key: None if isinstance(value, float) and not math.isfinite(value) else value for key, value in row.items()}
        for row in frame.to_dict("records")
    ]


def _output(path: str | None) -> AbstractContextManager[BinaryIO]:
    return replacing(path) if path else nullcontext(sys.stdout.buffer)


def _posterior_json(posterior: br.Posterior, given: dict[str, Any]) -> dict[str, Any]:
    prob = given["prob"]
    facts = {"n": posterior.n, "dropped": posterior.dropped, "method": posterior.method, "prob": prob}
    tables = {"summary": posterior.summary(prob)}
    if given["derive"]:
        tables["derived"] = derived_table(posterior, given["derive"], prob)
    rows = {name: dict(zip(table.index, _records(table))) for name, table in tables.items()}
    return facts | rows | {"priors": posterior.priors_in_force(), "notes": posterior.notes}


def _posterior_text(posterior: br.Posterior, given: dict[str, Any]) -> str:
    text = as_text(*posterior.page(given["prob"]))
    if given["derive"]:
        text += "\n\n" + text_table(derived_cells(posterior, given["derive"], given["prob"]))
    return text


def _picture_format(path: str) -> str:
    kind = os.path.splitext(path)[1][1:].lower()
    if kind not in _PICTURES:
        raise br.InputError(f"--plot needs a name that ends in one of {', '.join(_PICTURES)}, but got {path!r}.")
    return kind


def _rereadable(data: br.DataFile) -> br.DataFile:
    """A pipe can be read only once, so it is kept in a temporary file until the command ends."""
    path = os.path.expanduser(data.path)
    if path != "-" and not Path(path).is_fifo():
        return data
    copy = Path(click.get_current_context().with_resource(tempfile.TemporaryDirectory()), "input")
    copy.write_bytes(sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes())
    return replace(data, path=copy)


def _prepare(given: dict[str, Any]) -> tuple[Any, br.DataFile]:
    options.check_outputs([given["data"]], [given.get(key) for key in ("save", "plot", "output")])
    if given.get("plot"):
        _picture_format(given["plot"])
    data = options.data_file(given["data"], given)

    def columns() -> list[str]:
        nonlocal data
        data = _rereadable(data)
        return open_table(data, Purpose(())).names

    model = options.build_model(given, columns)
    return model, data


def _write_files(posterior: br.Posterior, data: br.DataFile, given: dict[str, Any]) -> None:
    if given["save"]:
        posterior.save(given["save"])
    if given.get("plot"):
        rows = data if posterior._origin.held is None else None
        ax = br.plot.bands(
            posterior, given["x"], prob=sorted({0.5, given["prob"]}), by=given["by"], log_x=given["log_x"], data=rows
        )
        with replacing(given["plot"]) as stream:
            ax.get_figure(root=True).savefig(stream, format=_picture_format(given["plot"]), dpi=150)  # type: ignore[union-attr]


def _sampling(given: dict[str, Any]) -> dict[str, Any]:
    return {key: given[key] for key in ("draws", "chains", "seed")}


@commands.command()
@options.model_options
@options.output_options
@click.option("--sample", is_flag=True, help="Use NUTS on the PyMC model.")
def fit(**given: Any) -> int:
    """Print the posterior of FORMULA, given the table DATA.

    \b
    bayesreg fit engel.csv "log(foodexp) ~ log(income)" --plot bands.png
    bayesreg fit decay.csv "y ~ a*exp(-k*t)" --parameters a,k --derive "log(2)/k"
    bayesreg fit herds.csv "cases ~ period + (1|herd)" --family binomial --trials size
    """
    model, data = _prepare(given)
    posterior = br.sample(model, data, **_sampling(given)) if given["sample"] else br.fit(model, data)
    if given["as_json"]:
        click.echo(json.dumps(_posterior_json(posterior, given), indent=1))
    else:
        click.echo(_posterior_text(posterior, given))
    _write_files(posterior, data, given)
    return 0 if posterior.converged else _STATUS["inconclusive"]


@commands.command()
@options.model_options
@options.output_options
def reconcile(**given: Any) -> int:
    """Solve the model directly and in PyMC, and say whether they agree.

    \b
    bayesreg reconcile engel.csv "log(foodexp) ~ log(income)" --seed 1
    """
    model, data = _prepare(given)
    outcome = br.reconcile(model, data, **_sampling(given))
    if given["as_json"]:
        verdict = {"verdict": outcome.verdict, "reasons": outcome.reasons, "table": _records(outcome.table)}
        click.echo(json.dumps(_posterior_json(outcome.posterior, given) | verdict, indent=1))
    else:
        click.echo(f"{_posterior_text(outcome.posterior, given)}\n\n{outcome!r}")
    _write_files(outcome.posterior, data, given)
    return _STATUS[outcome.verdict]


@commands.command()
@options.model_options
@click.option("-o", "--output", default="report.html", show_default=True, metavar="FILE", help="The page to write.")
def report(**given: Any) -> int:
    """Write one self-contained page with the fit, its checks and the verdict.

    \b
    bayesreg report engel.csv "log(foodexp) ~ log(income)" -o engel.html
    """
    model, data = _prepare(given)
    given["seed"] = secrets.randbelow(10**6) if given["seed"] is None else given["seed"]
    outcome = br.reconcile(model, data, **_sampling(given))
    from bayesreg.cli.page import render_page

    with replacing(given["output"]) as stream:
        stream.write(render_page(outcome, given, click.get_current_context().command).encode())
    _write_files(outcome.posterior, data, given)
    click.echo(f"Verdict: {outcome.verdict}. Wrote {given['output']}.")
    return _STATUS[outcome.verdict]


@commands.command()
@click.argument("saved")
@click.argument("new_data")
@click.option("-o", "--output", metavar="FILE", help="Write here, and not to standard output.")
@click.option("--groups", multiple=True, metavar="FACTOR", help="Include only this grouping factor's effects.")
@click.option("--no-groups", is_flag=True, help="Predict for a typical group, with every effect at zero.")
@click.option("--scale", type=click.Choice(["link"]), help="Give the linear predictor, and not the mean.")
@click.option(
    "--trials",
    metavar="COLUMN",
    help="Of a new binomial count: a column, an expression or a number. By default the model's, if NEW_DATA has them.",
)
@options.prob_option
@options.file_options
def predict(**given: Any) -> None:
    """Write NEW_DATA's columns with the bands of the SAVED posterior, as CSV.

    \b
    bayesreg fit engel.csv "log(foodexp) ~ log(income)" --save engel.fit
    bayesreg predict engel.fit households.csv -o predicted.csv
    """
    from bayesreg.cli.export import write_predictions

    options.check_outputs([given["saved"], given["new_data"]], [given["output"]])
    posterior, new = br.load(given["saved"]), options.data_file(given["new_data"], given)
    if given["groups"] and given["no_groups"]:
        raise br.InputError("Give either --groups or --no-groups.")
    groups = given["groups"] or not given["no_groups"]
    trials = None if given["trials"] is None else options.number_or_text(given["trials"])
    with _output(given["output"]) as stream:
        notes = write_predictions(posterior, new, given["prob"], groups, given["scale"], trials, stream)
    for note in (*notes, *bands_in_words(posterior, given["prob"], given["scale"])):
        click.echo(printable(note), err=True)


@commands.command()
@click.argument("saved")
@click.argument("readings")
@click.option("-o", "--output", metavar="FILE", help="Write here, and not to standard output.")
@click.option("--reading", metavar="COLUMN", help="The readings. By default, the formula's left side.")
@click.option("--samples", metavar="COLUMN", help="Readings that share a label in it are replicates of one unknown.")
@click.option("--replicates", default=1, metavar="N", help="The number of measurements in each reading.")
@click.option("--x", metavar="COLUMN", help="The predictor to solve for. READINGS gives any others, or --at does.")
@click.option("--at", multiple=True, metavar="NAME=VALUE", help="The value of another predictor.")
@click.option("--within", type=(float, float), metavar="LOW HIGH", help="The range to search; by default the data's.")
@click.option("--weights", type=float, metavar="NUMBER", help="That of one measurement, for a model with weights.")
@click.option("--noise-sd", type=float, metavar="NUMBER", help="That of one measurement, for a model with noise sds.")
@options.prob_option
@options.file_options
def invert(**given: Any) -> None:
    """Write the x that gave each of the READINGS under the SAVED posterior, with its interval, as CSV.

    \b
    bayesreg fit standards.csv "od ~ top*conc/(K + conc)" --parameters top,K --save assay.fit
    bayesreg invert assay.fit plate.csv --samples sample -o results.csv
    """
    from bayesreg.cli.unknowns import write_unknowns

    options.check_outputs([given["saved"], given["readings"]], [given["output"]])
    posterior, readings = br.load(given["saved"]), options.data_file(given["readings"], given)
    with _output(given["output"]) as stream:
        notes = write_unknowns(posterior, readings, given, stream)
    for note in notes:
        click.echo(printable(note), err=True)
