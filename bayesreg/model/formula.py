"""Formulaic's term algebra, plus `(1|g)`, with each limit checked before anything is expanded."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from bayesreg.errors import InputError, brief
from bayesreg.model import expression
from bayesreg.model.expression import QUOTED, WORD
from bayesreg.model.factors import MAX_COLUMNS, Factor, code_factor, column_factor
from bayesreg.names import normal_text

MAX_INTERACTION = 12
MAX_BRACKETS = 50

_PRECEDENCE = {"|": 0, "+": 1, "-": 1, "*": 2, "/": 2, "%in%": 2, ":": 3, "**": 4, "^": 4}


type Term = tuple[Factor, ...]
type Terms = dict[frozenset[str], Term]


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `terms` leaves out the intercept, and `has_dot` means that `.` awaits a table.

    `group_is_verbatim` is for (1|C(g)), whose labels are taken as they are spelt.
    """

    response: Factor
    terms: tuple[Term, ...]
    intercept: bool
    group: Factor | None = None
    has_dot: bool = False
    group_is_verbatim: bool = False

    @cached_property
    def factors(self) -> list[Factor]:
        return list({factor.label: factor for term in self.terms for factor in term}.values())

    def _uses(self, factors: list[Factor]) -> tuple[list[str], list[str]]:
        values: list[str] = []
        labelled = [self.group.label] if self.group else []
        for factor in factors:
            node = factor.node.args[0] if factor.node.op == "C" else factor.node
            (labelled if factor.node.op == "C" and node.op == "name" else values).extend(expression.names_in(node))
        return list(dict.fromkeys(values)), list(dict.fromkeys(labelled))

    @cached_property
    def uses(self) -> dict[bool, tuple[list[str], list[str]]]:
        """With and without the response: the columns read as values, and those read as categories."""
        return {True: self._uses([self.response, *self.factors]), False: self._uses(self.factors)}

    @cached_property
    def predictors(self) -> list[str]:
        """The columns that a prediction needs."""
        factors = self.factors + ([self.group] if self.group else [])
        return list(
            dict.fromkeys(
                name
                for factor in factors
                for name in expression.names_in(factor.node.args[0] if factor.node.op == "C" else factor.node)
            )
        )


_TOKEN = re.compile(
    rf"\s*(?:(?P<quoted>`(?:[^`]|``)+`)|(?P<word>{WORD}(?:\.(?:{WORD}|\d\w*))*)|(?P<number>\d[\w.]*)"
    r"|(?P<sign>\*\*|%in%|[-+*/:^~|().{]))"
)
_BRACKET = re.compile(rf"{QUOTED}|[(){{}}]")


def _closing(text: str, start: int) -> int:
    depth = 0
    for match in _BRACKET.finditer(text, start):
        depth += (match[0] in "({") - (match[0] in ")}")
        if depth == 0:
            return match.end()
    raise InputError(f"The formula {brief(text)} has a bracket that is never closed.")


def _tokens(text: str) -> Iterator[str | Factor]:
    at, text = 0, text.rstrip()
    while at < len(text):
        match = _TOKEN.match(text, at)
        if match is None:
            raise InputError(
                f"Cannot read the formula at {brief(text[at:].strip(), 30)}. "
                "Put a name with spaces or signs in backticks, and arithmetic inside I(…)."
            )
        at = match.end()
        if match["quoted"]:
            yield column_factor(expression.unquote(match["quoted"]))
        elif match["word"] and text[at : at + 20].lstrip().startswith("("):
            at = _closing(text, at)
            yield code_factor(text[match.start("word") : at])
        elif match["word"]:
            yield column_factor(normal_text(match["word"]))
        elif match["sign"] == "{":
            at = _closing(text, at - 1)
            yield code_factor(text[match.end() : at - 1])
        else:
            yield match["number"] or match["sign"]


def _as_terms(terms: Iterable[Term]) -> Terms:
    result: Terms = {}
    for term in terms:
        unique = tuple({factor.label: factor for factor in term}.values())
        result.setdefault(frozenset(factor.label for factor in unique), unique)
        if len(unique) > MAX_INTERACTION:
            raise InputError(f"A term multiplies {len(unique)} factors, and the limit is {MAX_INTERACTION}.")
    return result


def _check_size(size: int, slack: int = 1) -> None:
    if size > slack * MAX_COLUMNS:
        raise InputError(f"The formula expands to {size:,} terms, and the limit is {MAX_COLUMNS:,}.")


def _interact(left: Terms, right: Terms) -> Terms:
    _check_size(len(left) * len(right), slack=4)  # Many products coincide.
    product = _as_terms(first + second for first in left.values() for second in right.values())
    _check_size(len(product))
    return product


def _union(left: Terms, right: Terms) -> Terms:
    for key, term in right.items():
        left.setdefault(key, term)
    _check_size(len(left))
    return left


class _RightSide:
    """Precedence climbing over the tokens after the tilde."""

    def __init__(self, text: str, tokens: list[str | Factor], others: Sequence[str] | None) -> None:
        self.text, self.others = text, others
        self.tokens = tokens[::-1]
        self.group: Factor | None = None
        self.group_is_verbatim = False
        self.depth = 0

    def terms(self) -> Terms:
        result = self._sum({frozenset(): ()})
        if self.tokens:
            raise self._unexpected(self.tokens[-1])
        return result

    def _unexpected(self, token: str | Factor | None) -> InputError:
        if token == "|":
            return InputError(
                f"Cannot use the `|` in {brief(self.text)}. The one grouped term is a varying intercept "
                "for one column, added in brackets: y ~ x + (1|g). For a slope per level, write x:C(g)."
            )
        if token is None:
            return InputError(f"The formula {brief(self.text)} ends where a term or a bracket should follow.")
        shown = token.label if isinstance(token, Factor) else token
        return InputError(
            f"Did not expect {brief(shown)} in the formula {brief(self.text)}. Join terms with +, put a "
            "name with spaces or signs in backticks, and put arithmetic inside I(…)."
        )

    def _peek(self) -> Any:
        return self.tokens[-1] if self.tokens else None

    def _take(self) -> Any:
        return self.tokens.pop() if self.tokens else None

    def _sum(self, result: Terms) -> Terms:
        while True:
            adding = True
            while self._peek() in ("+", "-"):
                adding ^= self._take() == "-"
            if self._peek() == "0":
                self.tokens[-1], adding = "1", not adding
            if self.tokens[-3:] == ["|", "1", "("] and adding and not self.depth:
                self._group()
            elif adding:
                _union(result, self._product(2))
            else:
                for key in self._product(2):
                    result.pop(key, None)
            if self._peek() not in ("+", "-"):
                return result

    def _group(self) -> None:
        del self.tokens[-3:]
        factor = self._take()
        if isinstance(factor, Factor) and factor.node == expression.Node("C", factor.node.args[:1]):
            factor, self.group_is_verbatim = factor._replace(node=factor.node.args[0]), True
        is_column = isinstance(factor, Factor) and factor.node.op == "name"
        if self.group or not is_column or self._take() != ")" or self._peek() not in ("+", "-", None):
            raise self._unexpected("|")
        self.group = column_factor(factor.node.args[0])

    def _product(self, level: int) -> Terms:
        left = self._atom()
        while _PRECEDENCE.get(self._peek(), -1) >= level:
            sign = self._take()
            if sign in ("**", "^"):
                left = self._power(left, sign)
                continue
            right = self._product(_PRECEDENCE[sign] + 1)
            if sign == "%in%":
                left, right = right, left
            if sign == ":":
                left = _interact(left, right)
            elif sign == "*":
                both = _interact(left, right)
                left = _union(_union(left, right), both)
            else:
                parents = _as_terms([sum(left.values(), ())])
                left = _union(left, _interact(parents, right))
        return left

    def _power(self, base: Terms, sign: str) -> Terms:
        exponent = self._take()
        if len(base) == 1:
            shown = "*".join(expression.render(factor.node) for factor in next(iter(base.values())))
            if exponent in ("-", "+"):
                exponent += str(self._take())
            power = exponent if isinstance(exponent, str) and exponent.lstrip("+-")[:1].isdigit() else "…"
            raise InputError(
                f"In a formula {sign} crosses terms and does not raise to a power, so {shown}{sign}{power} "
                f"would be plain {shown}. Write I({shown}**{power})."
            )
        if not (isinstance(exponent, str) and re.fullmatch(r"[1-9][0-9]{0,8}", exponent)):
            raise InputError(
                f"In a formula {sign} crosses terms, up to an order such as that of (a + b){sign}2, and does not raise "
                "to a power. Put arithmetic inside I(…)."
            )
        result = base
        for _ in range(min(int(exponent), len(base)) - 1):
            result = _interact(result, base)
        return result

    def _atom(self) -> Terms:
        token = self._take()
        if isinstance(token, Factor):
            return _as_terms([(token,)])
        if token == "1":
            return {frozenset(): ()}
        if token == ".":
            others = ["…", "… "] if self.others is None else self.others
            _check_size(len(others))
            return _as_terms((column_factor(column),) for column in others)
        if token != "(":
            raise self._unexpected(token)
        self.depth += 1
        if self.depth > MAX_BRACKETS:
            raise InputError(f"The formula nests more than {MAX_BRACKETS} brackets, which is the limit.")
        inner = self._sum({})
        if (closing := self._take()) != ")":
            raise self._unexpected(closing)
        self.depth -= 1
        return inner


def parse_response(text: str) -> Factor:
    """The left side of a formula or of a non-linear model."""
    tokens = list(_tokens(text))
    if len(tokens) != 1 or not isinstance(tokens[0], Factor) or not expression.names_in(tokens[0].node):
        raise InputError(
            f"The left side must be one column or a transform of columns, but got {brief(text.strip())}. "
            "Put a name with spaces or signs in backticks, and arithmetic inside I(…)."
        )
    return tokens[0]


def split_sides(text: str) -> tuple[str, str]:
    """The text before and after the tilde."""
    for match in re.finditer(rf"{QUOTED}|~", expression.check_length(text, "formula")):
        if match[0] == "~":
            return text[: match.start()], text[match.end() :]
    raise InputError(f"A formula has a response, a tilde and terms, as in 'y ~ x', but got {brief(text)}.")


def advice_for_a_curve(text: str) -> str:
    """A sentence for the errors of a linear formula that may have been meant as a curve with parameters."""
    try:
        tree = expression.parse(split_sides(text)[1])
    except InputError:
        return ""
    names = expression.names_in(tree)
    has_groups = any(node.last_operation == "logical_or" for node in expression.walk(tree))
    # A sum of separate names, each perhaps transformed, has no parameter in it.
    terms = tree.args if tree.last_operation in ("add", "subtract") else [tree]
    if has_groups or len(names) < 2 or all(len(expression.names_in(term)) < 2 for term in terms):
        return ""
    return (
        "If this is a curve with parameters, give each one a start: br.Nonlinear(…, start={name: value}), or "
        "--start NAME=VALUE."
    )


@lru_cache(maxsize=256)
def parse_formula(text: str, others: tuple[str, ...] | None = None) -> Formula:
    """Parse a formula, in which `.` stands for the columns `others`."""
    left, right = split_sides(text)
    response = parse_response(left)
    tokens = list(_tokens(right))
    side = _RightSide(text, tokens, others)
    terms = side.terms()
    ordered = tuple(sorted(filter(None, terms.values()), key=len))
    return Formula(
        response, ordered, frozenset() in terms, side.group, "." in tokens and others is None, side.group_is_verbatim
    )


@lru_cache(maxsize=256)
def curve_formula(text: str, inputs: tuple[str, ...]) -> Formula:
    """A non-linear model's response, with its inputs as the only terms."""
    return Formula(parse_response(split_sides(text)[0]), tuple((column_factor(name),) for name in inputs), False)
