"""Options that the commands share, and the model and the file that they describe."""

import contextlib
import os
import re
from collections.abc import Callable, Collection
from typing import Any

import click

from bayesreg.arguments import interval_ends
from bayesreg.data.dataset import Model
from bayesreg.errors import InputError, brief, suggestion
from bayesreg.model import expression
from bayesreg.model.families import FAMILIES, Limit
from bayesreg.model.formula import parse_formula
from bayesreg.model.linear import Linear
from bayesreg.model.noise import AR1, Proportional
from bayesreg.model.nonlinear import Nonlinear
from bayesreg.model.priors import EVIDENCE, PRIORS
from bayesreg.reading.options import DataFile


def read_value(text: str) -> Any:
    """A number, a prior, "evidence", a formula, Proportional() or False. The text is parsed and never run."""
    words = {"evidence": EVIDENCE, "false": False}
    if "~" in text:
        return text
    if text.strip().lower() in words:
        return words[text.strip().lower()]
    if re.fullmatch(r"\s*(br\.)?proportional(\(\s*\))?\s*", text, re.IGNORECASE):
        return Proportional()
    word = re.match(r"\s*(?:br\.)?([A-Za-z]\w*)", text)
    if word and word[1] not in PRIORS:
        raise InputError(f"{brief(text)} is not a number or a prior. {suggestion(word[1], [*PRIORS, EVIDENCE])}")
    tree = expression.parse(text.replace("br.", ""), PRIORS)
    return expression.constant(tree, {**PRIORS, EVIDENCE: lambda: EVIDENCE})


def read_correlation(text: str) -> AR1:
    """AR1(year, by=lake), in which a column's name may be bare, in backticks or in quotes."""

    def names(node: expression.Node) -> Any:
        if node.op == "list":
            return list(map(names, node.args))
        return node.args[0] if node.is_leaf else node

    tree = expression.parse(text.strip().removeprefix("br."), ["AR1"])
    keywords = {key: names(value) for key, value in tree.keywords}
    if tree.op != "AR1" or len(tree.args) != 1 or keywords.keys() - {"by"}:
        raise InputError(f'--correlation takes "AR1(time)" or "AR1(time, by=series)", but got {brief(text)}.')
    return AR1(names(tree.args[0]), **keywords)


def number_or_text(text: str) -> int | float | str:
    """Text that is not a number names a column, or is an expression of columns."""
    for read in (int, float):
        with contextlib.suppress(ValueError):
            return read(text)
    return text


def _read_limit(text: str) -> Limit:
    return None if text.strip().lower() in ("none", "") else number_or_text(text)


def _split(text: str) -> tuple[str | None, str]:
    """NAME=VALUE, where either may hold an equals sign inside brackets."""
    depth = 0
    for at, char in enumerate(text):
        depth += (char in "([") - (char in ")]")
        if char == "=" and not depth:
            return text[:at].strip(), text[at + 1 :]
    return None, text


def by_name(option: str, texts: tuple[str, ...], read: Callable[[str], Any] = read_value) -> dict[str, Any]:
    values = {}
    for text in texts:
        for name, value in map(_split, [text] if "(" in text or "[" in text else text.split(",")):
            if name is None or name in values:
                raise InputError(f"{option} takes NAME=VALUE, once for each name, but got {brief(text)}.")
            values[name] = read(value)
    return values


def _stacked(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _checked_prob(_: Any, __: Any, prob: float) -> float:
    interval_ends(prob)
    return prob


prob_option = click.option(
    "--prob", default=0.95, show_default=True, callback=_checked_prob, help="Probability of the intervals."
)
file_options = _stacked(
    click.option("--encoding", help="For text that is not UTF-8, UTF-16 or Windows-1252."),
    click.option("--separator", metavar="CHAR", help="Between cells; found from the file by default."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where a file leaves doubt."),
    click.option("--day-first/--month-first", default=None, help="How to read a date such as 01/02/2024."),
    click.option("--serial-dates/--no-serial-dates", default=None, help="Whether 45292 in a date column is a date."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    click.option("--skip-rows", type=int, metavar="N", help="The number of lines above the header."),
    click.option("--n-rows", type=int, metavar="N", help="The number of rows to read."),
    click.option("--names", metavar="A,B,…", help="The columns' names, for a file with no header."),
)
model_options = _stacked(
    click.argument("data"),
    click.argument("formula"),
    click.option("--family", default="normal", metavar="NAME", help=f"The likelihood: {', '.join(FAMILIES)}."),
    click.option("--link", metavar="NAME", help="logit, probit, cloglog, log or identity. The family has a default."),
    click.option("--trials", metavar="COLUMN", help="For the binomial family: a column, an expression or a number."),
    click.option(
        "--censored",
        nargs=2,
        metavar="LOWER UPPER",
        help="Limits of detection, each a number, a column or none: --censored 0.05 none. A cell such as <0.05 needs "
        "no option.",
    ),
    click.option(
        "--coef",
        multiple=True,
        metavar="[NAME=]PRIOR",
        help='Such as "Normal(0, 2)". By default flat in the normal and student families, and weak in the others.',
    ),
    click.option("--intercept", metavar="PRIOR", help="The intercept's prior, or False. By default as for --coef."),
    click.option(
        "--sigma",
        metavar="SCALE",
        help='A number, a prior such as "HalfNormal(1)", evidence, proportional, or a formula such as "~ x".',
    ),
    click.option("--correlation", metavar="AR1(…)", help='Serial errors, such as "AR1(year, by=lake)".'),
    click.option("--group-sd", metavar="SCALE", help='Every sd of the grouped terms; "Flat()" for fixed effects.'),
    click.option("--parameters", multiple=True, metavar="A,B,…", help="Names to fit. Makes the model non-linear."),
    click.option("--per", multiple=True, metavar="NAME=COLUMN", help="Give a parameter a value for each level."),
    click.option(
        "--start",
        multiple=True,
        metavar="NAME=VALUE",
        help="A parameter's start. Makes the model non-linear.",
    ),
    click.option(
        "--prior",
        "--priors",
        multiple=True,
        metavar="NAME=PRIOR",
        help='Any parameter by its printed name, as in "g_cor=LKJ(2)" or nu=4; or evidence, for all sds and '
        "correlations.",
    ),
    click.option("--fixed", multiple=True, metavar="NAME=VALUE", help="A constant of a non-linear model."),
    click.option("--weights", metavar="COLUMN", help='Precision weights: a column, or an expression such as "1/x**2".'),
    click.option("--noise-sd", metavar="COLUMN", help="Known noise sds: a column, or an expression."),
    click.option(
        "--missing",
        type=click.Choice(["raise", "drop"]),
        default="raise",
        help="What to do with incomplete rows.",
    ),
    click.option(
        "--derive", multiple=True, metavar="EXPRESSION", help='Summarise this too, such as "ec50[B]/ec50[A]".'
    ),
    prob_option,
    click.option("--draws", default=1000, show_default=True, help="Draws in each chain, when sampling."),
    click.option("--chains", default=4, show_default=True, help="Chains, when sampling."),
    click.option("--seed", type=int, help="Seed, when sampling."),
    click.option("--x", metavar="COLUMN", help="The predictor along a plot's x axis."),
    click.option("--by", metavar="COLUMN", help="A category to split a plot by."),
    click.option("--log-x/--linear-x", default=None, help="A plot's x axis. It is a log axis if x spans decades."),
    click.option("--save", metavar="FILE", help="Save the posterior, for `bayesreg predict`."),
    file_options,
)
output_options = _stacked(
    click.option("--plot", metavar="FILE", help="Draw the bands, as PNG, SVG or PDF."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
)


def data_file(path: str, given: dict[str, Any]) -> DataFile:
    separator = "\t" if given["separator"] in ("\\t", "tab") else given["separator"]
    return DataFile(
        path,
        separator=separator,
        **{
            key: given[key]
            for key in ("encoding", "decimal", "day_first", "serial_dates", "sheet", "skip_rows", "n_rows")
        },
        names=given["names"] and given["names"].split(","),
    )


def _is_a_curve(formula: str, priors: Collection[str], columns: Callable[[], Collection[str]]) -> bool:
    """Whether a prior is for a name in the formula that is not a column, and so must be a curve's parameter."""
    if not priors:
        return False
    try:
        parsed = parse_formula(formula)
    except InputError:
        return "|" not in formula
    in_formula = set(priors) & set(parsed.predictors)
    return bool(in_formula) and not parsed.groups and not parsed.smooths and not in_formula <= set(columns())


def build_model(given: dict[str, Any], columns: Callable[[], Collection[str]]) -> Model:
    """`columns` gives the names in the data, which are read only if they are needed to tell a curve from a line."""
    arguments = {key: given[key] for key in ("family", "link", "weights", "noise_sd", "missing")}
    arguments["trials"] = None if given["trials"] is None else number_or_text(given["trials"])
    arguments["censored"] = given["censored"] and tuple(map(_read_limit, given["censored"]))
    arguments |= {key: read_value(given[key]) for key in ("sigma", "intercept", "group_sd") if given[key] is not None}
    if given["correlation"] is not None:
        arguments["correlation"] = read_correlation(given["correlation"])
    if coef := given["coef"]:
        arguments["coef"] = (
            read_value(coef[0]) if len(coef) == 1 and _split(coef[0])[0] is None else by_name("--coef", coef)
        )
    is_a_curve = any(given[key] for key in ("parameters", "per", "start", "fixed"))
    if [text.strip().lower() for text in given["prior"]] == [EVIDENCE] and not is_a_curve:
        return Linear(given["formula"], priors=EVIDENCE, **arguments)
    if EVIDENCE in [text.strip().lower() for text in given["prior"]]:
        raise InputError(
            "--priors evidence stands alone. Beside other priors, name what the evidence should choose, as in "
            "--sigma evidence --group-sd evidence --prior g_cor=evidence."
        )
    named = {key: by_name(f"--{key}", given[key]) for key in ("start", "prior", "fixed")}
    if not is_a_curve and not _is_a_curve(given["formula"], named["prior"], columns):
        return Linear(given["formula"], priors=named["prior"] or None, **arguments)
    if {"coef", "intercept", "group_sd"} & arguments.keys():
        raise InputError("--coef, --intercept and --group-sd are for linear models. Use --prior NAME=PRIOR.")
    return Nonlinear(
        given["formula"],
        parameters=[name.strip() for text in given["parameters"] for name in text.split(",")],
        start=named["start"],
        priors=named["prior"],
        fixed=named["fixed"],
        per=by_name("--per", given["per"], str.strip),
        **arguments,
    )


def check_outputs(inputs: list[str], outputs: list[str | None]) -> None:
    """Before any work: each output has a folder, and is neither an input nor another output."""
    seen = [os.path.expanduser(path) for path in inputs]
    seen = ["/dev/stdin" if path == "-" else path for path in seen]
    for given in filter(None, outputs):
        path = os.path.realpath(os.path.expanduser(given))
        if not os.path.isdir(os.path.dirname(path)):
            raise InputError(f"Cannot write {given}: its folder does not exist.")
        for other in seen:
            if path == other or (os.path.exists(path) and os.path.exists(other) and os.path.samefile(path, other)):
                raise InputError(f"Writing {given} would overwrite an input, or another output. Choose another name.")
        seen.append(path)
