"""Formulaic's term algebra, plus groups, smooths and offsets, with each limit checked before anything is expanded."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from bayesreg.errors import InputError, brief
from bayesreg.model import expression
from bayesreg.model.expression import QUOTED, WORD
from bayesreg.model.factors import MAX_COLUMNS, Factor, Term, code_factor, column_factor
from bayesreg.model.groups import MAX_THETA, GroupTerm, require_within_limit
from bayesreg.model.smooths import Smooth, implied_terms, named_apart, parse_smooth, with_written_by
from bayesreg.names import normal_text, quote

MAX_INTERACTION = 12
MAX_BRACKETS = 50

_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "%in%": 2, ":": 3, "**": 4, "^": 4}


type Terms = dict[frozenset[str], Term]


class Offset(NamedTuple):
    factor: Factor


type Token = str | Factor | Offset | Smooth


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `terms` leaves out the intercept, and `has_dot` means that `.` awaits a table.

    `verbatim` holds the grouping columns that are written as in (1|C(g)), whose labels are taken as they are spelt.
    `terms` includes the straight parts of the `smooths`. `noise_terms` are those of a formula for σ.
    """

    response: Factor
    terms: tuple[Term, ...]
    intercept: bool
    groups: tuple[GroupTerm, ...] = ()
    offsets: tuple[Factor, ...] = ()
    has_dot: bool = False
    verbatim: frozenset[str] = frozenset()
    smooths: tuple[Smooth, ...] = ()
    noise_terms: tuple[Term, ...] = ()

    @cached_property
    def factors(self) -> list[Factor]:
        """All on the right side but the grouping columns, and those of the noise."""
        terms = [*(smooth.factors for smooth in self.smooths), *self.terms]
        terms += [*(term for group in self.groups for term in group.terms), self.offsets, *self.noise_terms]
        return list({factor.label: factor for term in terms for factor in term}.values())

    @cached_property
    def group_columns(self) -> list[str]:
        return list(dict.fromkeys(column for group in self.groups for column in group.by))

    def _uses(self, factors: list[Factor]) -> tuple[list[str], list[str]]:
        values: list[str] = []
        labelled = list(self.group_columns)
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
        nodes = [factor.node.args[0] if factor.node.op == "C" else factor.node for factor in self.factors]
        return list(
            dict.fromkeys([*(name for node in nodes for name in expression.names_in(node)), *self.group_columns])
        )

    def with_noise_terms(self, terms: tuple[Term, ...]) -> "Formula":
        """Past the data, a spline of the noise's own keeps its last value, since a cubic in log σ would run wild."""
        of_the_mean = {factor.label for factor in self.factors}

        def held(factor: Factor) -> Factor:
            node = factor.node
            if node.op != "bs" or factor.label in of_the_mean or "extrapolation" in dict(node.keywords):
                return factor
            clip = ("extrapolation", expression.literal("clip"))
            return factor._replace(node=node._replace(keywords=(*node.keywords, clip)))

        return replace(self, noise_terms=tuple(tuple(map(held, term)) for term in terms))

    def with_factors(self, change: Callable[[Factor], Factor]) -> "Formula":
        def changed(terms: tuple[Term, ...]) -> tuple[Term, ...]:
            return tuple(tuple(map(change, term)) for term in terms)

        return replace(
            self,
            response=change(self.response),
            terms=changed(self.terms),
            groups=tuple(replace(group, terms=changed(group.terms)) for group in self.groups),
            offsets=tuple(map(change, self.offsets)),
            smooths=tuple(replace(own, x=change(own.x), by=own.by and change(own.by)) for own in self.smooths),
            noise_terms=changed(self.noise_terms),
        )


_TOKEN = re.compile(
    rf"\s*(?:(?P<quoted>`(?:[^`]|``)+`)|(?P<word>{WORD}(?:\.(?:{WORD}|\d\w*))*)|(?P<number>\d[\w.]*)"
    r"|(?P<sign>\*\*|\|\||%in%|[-+*/:^~|().{]))"
)
_BRACKET = re.compile(rf"{QUOTED}|[(){{}}]")


def _closing(text: str, start: int) -> int:
    depth = 0
    for match in _BRACKET.finditer(text, start):
        depth += (match[0] in "({") - (match[0] in ")}")
        if depth == 0:
            return match.end()
    raise InputError(f"The formula {brief(text)} has a bracket that is never closed.")


def _offset(code: str) -> Offset:
    factor = code_factor(code)
    return Offset(factor._replace(label=f"offset({factor.label})"))


def _tokens(text: str) -> Iterator[Token]:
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
            if match["word"] == "offset":
                yield _offset(text[match.end() : at].strip()[1:-1])
            elif match["word"] == "s":
                yield parse_smooth(text[match.start("word") : at])
            else:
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


def _in_order(terms: Terms) -> tuple[Term, ...]:
    """Without the intercept, and with interactions last."""
    return tuple(sorted(filter(None, terms.values()), key=len))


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

    def __init__(self, text: str, tokens: list[Token], others: Sequence[str] | None) -> None:
        self.text, self.others = text, others
        self.tokens = tokens[::-1]
        self.groups: list[GroupTerm] = []
        self.offsets: list[Factor] = []
        self.smooths: list[Smooth] = []
        self.verbatim: set[str] = set()
        self.depth = 0

    def terms(self) -> Terms:
        result = self._sum({frozenset(): ()})
        if self.tokens:
            raise self._unexpected(self.tokens[-1])
        return result

    def _unexpected(self, token: Token | None) -> InputError:
        if token in ("|", "||"):
            return InputError(
                f"Cannot use the `|` in {brief(self.text)}. A grouped term is added in brackets of its own, as in "
                "y ~ x + (x|g), and after the bar comes a column, or columns joined as a:b or a/b."
            )
        if isinstance(token, Offset):
            return InputError(f"{token.factor.label} must be added as a term of its own, as in y ~ x + offset(z).")
        if isinstance(token, Smooth):
            return InputError(
                f"{token.label} must be added as a term of its own. For a curve in each level of g, write s(x, by=g)."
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
            is_plain_addition = adding and not self.depth
            if is_plain_addition and isinstance(self._peek(), Offset):
                self.offsets.append(self._take().factor)
            elif is_plain_addition and isinstance(self._peek(), Smooth):
                self.smooths.append(self._take())
                if self._peek() in _PRECEDENCE.keys() - {"+", "-"}:
                    raise self._unexpected(self.smooths[-1])
                require_within_limit(len(self.smooths))
            elif is_plain_addition and self._is_at_group():
                self._group()
            elif adding:
                _union(result, self._product(2))
            else:
                for key in self._product(2):
                    result.pop(key, None)
            if self._peek() not in ("+", "-"):
                return result

    def _is_at_group(self) -> bool:
        """Whether a bracket opens here, and has a bar directly inside it."""
        depth = 0
        for token in reversed(self.tokens):
            depth += (token == "(") - (token == ")")
            if depth <= 0:
                return False
            if depth == 1 and token in ("|", "||"):
                return True
        return False

    def _group(self) -> None:
        self._take()
        self.depth += 1
        varying = self._sum({frozenset(): ()})
        self.depth -= 1
        if (bar := self._take()) not in ("|", "||"):
            raise self._unexpected(bar)
        factors = self._grouping_factors()
        if self._take() != ")" or self._peek() not in ("+", "-", None):
            raise self._unexpected("|")
        for by in factors:
            term = GroupTerm(by, _in_order(varying), frozenset() in varying, bar == "|")
            if term not in self.groups:
                self.groups.append(term)
        require_within_limit(len(self.groups))

    def _grouping_factors(self) -> list[tuple[str, ...]]:
        """a:b is one factor, and a/b is the two factors a and a:b."""
        factors, columns = [], [self._grouping_column()]
        while self._peek() in (":", "/") and len(columns) <= MAX_THETA:
            if self._take() == "/":
                factors.append(tuple(dict.fromkeys(columns)))
            columns.append(self._grouping_column())
        return [*factors, tuple(dict.fromkeys(columns))]

    def _grouping_column(self) -> str:
        token = self._take()
        if not isinstance(token, Factor):
            raise self._unexpected("|")
        is_verbatim = token.node == expression.Node("C", token.node.args[:1])
        node = token.node.args[0] if is_verbatim else token.node
        if node.op != "name":
            raise self._unexpected("|")
        if is_verbatim:
            self.verbatim.add(node.args[0])
        return node.args[0]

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


def _require_no_trials_in(left_side: str) -> None:
    """R, brms and Bambi write a binomial's trials on the left side."""
    if match := re.fullmatch(r"cbind\(([^,]+),([^,]+)\)", text := left_side.strip()):
        successes, trials = match[1].strip(), f"{match[1].strip()} + ({match[2].strip()})"
    elif match := re.fullmatch(r"(?:p|prop|proportion)\(([^,]+),([^,]+)\)|([^|]+)\|\s*trials\((.+)\)", text):
        successes, trials = (part.strip() for part in match.groups() if part)
    else:
        return
    raise InputError(
        f'For successes out of a total, write "{successes} ~ …" with family="binomial", trials="{trials}".'
    )


def parse_response(text: str) -> Factor:
    """The left side of a formula or of a non-linear model."""
    _require_no_trials_in(text)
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
        tree = right_side(text)
    except InputError:
        return ""
    names = expression.names_in(tree)
    has_groups = any(node.last_operation == "logical_or" for node in expression.walk(tree))
    # A sum of separate names, each perhaps transformed, has no parameter in it.
    terms = tree.args if tree.last_operation in ("add", "subtract") else [tree]
    if has_groups or len(names) < 2 or all(len(expression.names_in(term)) < 2 for term in terms):
        return ""
    return (
        "If this is a curve, name its parameters: br.Nonlinear(…, parameters=[…]), or on the command line "
        "--parameters A,B or --start NAME=VALUE."
    )


@lru_cache(maxsize=256)
def parse_formula(text: str, others: tuple[str, ...] | None = None) -> Formula:
    """Parse a formula, in which `.` stands for the columns `others`."""
    left, right = split_sides(text)
    response = parse_response(left)
    tokens = list(_tokens(right))
    side = _RightSide(text, tokens, others)
    terms = side.terms()
    has_dot = "." in tokens and others is None
    groups, offsets = tuple(side.groups), tuple(dict.fromkeys(side.offsets))
    smooths = named_apart([with_written_by(smooth, list(terms.values())) for smooth in side.smooths])
    pooled = [group.by[0] for group in groups if group.intercept and len(group.by) == 1]
    _union(terms, _as_terms(implied_terms(smooths, list(terms.values()), pooled)))
    intercept, verbatim = frozenset() in terms, frozenset(side.verbatim)
    return Formula(response, _in_order(terms), intercept, groups, offsets, has_dot, verbatim, smooths)


@lru_cache(maxsize=256)
def parse_noise_terms(text: str) -> tuple[Term, ...]:
    """The terms of a formula for log σ, such as "~ x + g"."""
    left, right = split_sides(text)
    if left.strip() not in ("", "sigma"):
        raise InputError(f'A formula for sigma starts at its tilde, as in sigma="~ x", but got {brief(text)}.')
    formula = parse_formula(f"sigma ~{right}")
    if formula.smooths or formula.groups or formula.offsets or formula.has_dot:
        raise InputError(
            "A formula for sigma takes plain terms, each by its name. Write bs(x, df=5) for a curve, C(g) for groups, "
            "and weights=… for a known pattern."
        )
    if not formula.intercept:
        raise InputError('A formula for sigma keeps its intercept, which carries the units of y. Write "~ g".')
    return formula.terms


@lru_cache(maxsize=256)
def _curve_parts(formula: str) -> tuple[expression.Node, tuple[Factor, ...]]:
    tree = expression.parse(split_sides(formula)[1], compares_text=True)
    tests = {
        node: expression.render(node)
        for node in expression.walk(tree)
        if not node.is_leaf and any(arg.op == "literal" and isinstance(arg.args[0], str) for arg in node.args)
    }
    named = expression.substitute(tree, {node: expression.name(label) for node, label in tests.items()})
    return named, tuple(Factor(label, node) for node, label in tests.items())


def right_side(formula: str) -> expression.Node:
    """A curve's tree, in which each comparison with text is a name: that of a column of the design."""
    return _curve_parts(formula)[0]


def text_tests(formula: str) -> tuple[Factor, ...]:
    """A curve's comparisons with text, such as state == "treated"."""
    return _curve_parts(formula)[1]


def level_factor(column: str) -> Factor:
    """A curve's design has this column of codes if a parameter has a value for each of its levels."""
    return Factor(f"C({quote(column)})", expression.Node("C", (expression.name(column),)))


@lru_cache(maxsize=256)
def curve_formula(text: str, inputs: tuple[str, ...], per: tuple[str, ...]) -> Formula:
    """A non-linear model's response, with a term for each column of its design."""
    factors = [*map(column_factor, inputs), *text_tests(text), *map(level_factor, per)]
    return Formula(parse_response(split_sides(text)[0]), tuple((factor,) for factor in factors), False)
