"""Arithmetic as a tree. Users' text is parsed into one and is never run as Python."""

import ast
import keyword
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesreg.errors import InputError, brief, suggestion
from bayesreg.model.functions import ALIASES, BY_LEVEL, FUNCTIONS, LOGICAL, NUMPY, TESTS, arity, instead_of
from bayesreg.names import normal_text, quote
from bayesreg.threads import no_warnings

MAX_LENGTH = 100_000
MAX_DEPTH = 100
MAX_TERMS = 2_000

QUOTED = r"""`(?:[^`]|``)+`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
# Not \w, which leaves out the combining marks of many scripts.
WORD = r"(?:[A-Za-z_]|[^\x00-\x7f\s])(?:\w|[^\x00-\x7f\s])*"

_SYMBOLS: dict[type, tuple[str, str, int]] = {
    ast.Lt: ("less", "<", 0),
    ast.LtE: ("less_equal", "<=", 0),
    ast.Gt: ("greater", ">", 0),
    ast.GtE: ("greater_equal", ">=", 0),
    ast.Eq: ("equal", "==", 0),
    ast.NotEq: ("not_equal", "!=", 0),
    ast.BitOr: ("logical_or", "|", 1),
    ast.BitAnd: ("logical_and", "&", 2),
    ast.Add: ("add", "+", 3),
    ast.Sub: ("subtract", "-", 3),
    ast.Mult: ("multiply", "*", 4),
    ast.Div: ("divide", "/", 4),
    ast.FloorDiv: ("floor_divide", "//", 4),
    ast.Mod: ("remainder", "%", 4),
    ast.USub: ("negative", "-", 5),
    ast.Invert: ("logical_not", "~", 5),
    ast.Pow: ("power", "**", 6),
}
_SPELLING = {name: (symbol, level) for name, symbol, level in _SYMBOLS.values()}
# The operators that group from the left, with their precedence.
_CHAINING = {name: level for name, (_, level) in _SPELLING.items() if 1 <= level <= 4}
_MODULES = ("np.", "numpy.", "math.")


class Node(NamedTuple):
    """A call `op(*args, **keywords)`. The leaves "name" and "literal" hold a plain value in `args`.

    A run such as a + b - c is one "chain" with `operators` between its arguments, so that a long sum is not deep.
    """

    op: str
    args: tuple[Any, ...] = ()
    keywords: tuple[tuple[str, Any], ...] = ()
    operators: tuple[str, ...] = ()

    @property
    def is_leaf(self) -> bool:
        return self.op in ("name", "literal")

    @property
    def is_arithmetic(self) -> bool:
        return self.op in NUMPY or self.op == "chain"

    @property
    def last_operation(self) -> str:
        return self.operators[-1] if self.operators else self.op

    @property
    def is_truth_value(self) -> bool:
        return self.last_operation in TESTS or (self.op == "literal" and isinstance(self.args[0], bool))


def name(text: str) -> Node:
    return Node("name", (text,))


def literal(value: Any) -> Node:
    return Node("literal", (value,))


def continues(left: Node, op: str) -> bool:
    """Whether `left op right` lengthens a run of operators of one precedence."""
    return op in _CHAINING and _CHAINING.get(left.last_operation) == _CHAINING[op]


def call(op: str, *args: Node) -> Node:
    if args and continues(args[0], op):
        left, right = args
        return Node("chain", (*left.args, right), operators=(*(left.operators or [left.op]), op))
    return Node(op, args)


def combine[T](node: Node, apply: Callable[..., T], parts: Iterable[T]) -> T:
    """`apply(op, *parts)`, given a part for each of the node's arguments; for a chain, pair by pair from the left."""
    if node.op != "chain":
        return apply(node.op, *parts)
    remaining = iter(parts)
    result = next(remaining)
    for op, part in zip(node.operators, remaining):
        result = apply(op, result, part)
    return result


def unquote(token: str) -> str:
    """The name inside backticks, where a doubled backtick stands for one."""
    return normal_text(token[1:-1].replace("``", "`"))


def check_length(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"The {what} must be text, but got {brief(text)}.")
    if len(text) > MAX_LENGTH:
        raise InputError(f"The {what} has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    return text


def parse(text: str, calls: Collection[str] = (), compares_text: bool = False) -> Node:
    """Parse arithmetic, in which `calls` may appear besides the mathematical functions.

    With any of those, or if it `compares_text`, it may hold a test such as g == "a".
    """
    return _Parser(check_length(text, "expression"), calls, compares_text or bool(calls)).tree()


class _Parser:
    def __init__(self, text: str, calls: Collection[str], compares_text: bool) -> None:
        self.text, self.calls, self.compares_text = text, calls, compares_text
        self.hidden: dict[str, str] = {}

    def tree(self) -> Node:
        source = re.sub(rf"{QUOTED}|(?<!\w){WORD}|\^|\s|#", self._hide, self.text).strip()
        try:
            with no_warnings():
                body = ast.parse(source, mode="eval").body
        except (RecursionError, MemoryError):
            raise self._too_deep() from None
        except (SyntaxError, ValueError) as error:
            if "too many nested" in str(error):
                raise self._too_deep() from None
            raise InputError(
                f"Cannot read {brief(self.text)}: {getattr(error, 'msg', error)}. "
                "Put a name with spaces or signs in backticks."
            ) from None
        tree = self._convert(body, 0)
        if tree.op == "literal" and not isinstance(tree.args[0], int | float):
            raise self._refusal()
        return tree

    def _hide(self, match: re.Match[str]) -> str:
        """Stand an identifier in for each name that Python would reject or respell."""
        token = match[0]
        if token in "^#" or token.isspace():
            return {"^": "**", "#": "?"}.get(token, " ")
        plain = token.isascii() and not keyword.iskeyword(token) and not token.startswith("_")
        if token[0] in "\"'" or token in ("True", "False", "None") or (plain and token[0] != "`"):
            return token
        stand_in = f"_{len(self.hidden)}"
        self.hidden[stand_in] = unquote(token) if token[0] == "`" else normal_text(token)
        return f" {stand_in} "

    def _too_deep(self) -> InputError:
        return InputError(
            f"{brief(self.text)} nests more than {MAX_DEPTH} operations, or has more than {MAX_TERMS:,} terms in a "
            "row, which are the limits."
        )

    def _refusal(self) -> InputError:
        return InputError(
            f"{brief(self.text)} is not allowed. An expression holds names, numbers, arithmetic, "
            "comparisons and mathematical functions, and is never run as Python."
        )

    def _dotted(self, node: ast.expr) -> str:
        parts = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            raise self._refusal()
        return ".".join(self.hidden.get(part, part) for part in [node.id, *reversed(parts)])

    def _convert(self, node: ast.expr, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise self._too_deep()
        match node:
            case ast.Constant(value=bool() | str() | None):
                return literal(node.value)
            case ast.Constant(value=int() | float() as value):
                if not abs(value) <= 1e308:
                    raise InputError(f"A number in {brief(self.text)} is past 1e308, which is the limit.")
                return literal(value if abs(value) < 2**63 else float(value))
            case ast.Name() | ast.Attribute():
                word = self._dotted(node)
                if word in ("pi", "np.pi", "math.pi") and getattr(node, "id", "") not in self.hidden:
                    return Node("pi")
                return literal(math.e) if word in ("np.e", "math.e") else name(word)
            case ast.UnaryOp(op=ast.UAdd()):
                return self._convert(node.operand, depth + 1)
            case ast.BinOp(op=op) if type(op) in _SYMBOLS and _SYMBOLS[type(op)][0] in _CHAINING:
                return self._run(node, depth)
            case ast.UnaryOp(op=op) | ast.BinOp(op=op) | ast.Compare(ops=[op]) if type(op) in _SYMBOLS:
                operands = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
                return self._arithmetic([_SYMBOLS[type(op)][0]], operands, depth)
            case ast.List() | ast.Tuple() if self.calls:
                return Node("list", tuple(self._convert(item, depth + 1) for item in node.elts))
            case ast.Call():
                return self._call(node, depth)
        raise self._refusal()

    def _call(self, node: ast.Call, depth: int) -> Node:
        word = self._dotted(node.func)
        if word in self.calls and all(item.arg for item in node.keywords):
            args = tuple(self._convert(arg, depth + 1) for arg in node.args)
            keywords = tuple((str(item.arg), self._convert(item.value, depth + 1)) for item in node.keywords)
            return Node(word, args, keywords)
        plain = word.partition(".")[2] if word.startswith(_MODULES) else word
        plain = ALIASES.get(plain, plain)
        if plain not in FUNCTIONS:
            raise InputError(
                f"{brief(word)} in {brief(self.text)} is not an allowed function. "
                + (instead_of(plain) or suggestion(plain, [*self.calls, *FUNCTIONS]))
            )
        if node.keywords or len(node.args) != arity(plain):
            raise InputError(f"{word} takes {arity(plain)} unnamed argument(s), in {brief(self.text)}.")
        return self._arithmetic([plain], node.args, depth)

    def _run(self, last: ast.BinOp, depth: int) -> Node:
        """Python nests a + b - c to the left, one level for each term."""
        level, operators, operands = _SYMBOLS[type(last.op)][2], [], []
        node: ast.expr = last
        while isinstance(node, ast.BinOp) and type(node.op) in _SYMBOLS and _SYMBOLS[type(node.op)][2] == level:
            operators.append(_SYMBOLS[type(node.op)][0])
            operands.append(node.right)
            node = node.left
        if len(operands) >= MAX_TERMS:
            raise self._too_deep()
        return self._arithmetic(operators[::-1], [node, *reversed(operands)], depth)

    def _arithmetic(self, operators: Sequence[str], operands: list[ast.expr], depth: int) -> Node:
        op, args = operators[0], tuple(self._convert(operand, depth + 1) for operand in operands)
        result = Node(op, args) if len(operators) == 1 else Node("chain", args, operators=tuple(operators))
        for arg in result.args:
            is_text = arg.op == "literal" and not isinstance(arg.args[0], int | float)
            if arg.op == "list" or (is_text and not (self.compares_text and op in ("equal", "not_equal"))):
                raise self._refusal()
        if _is_constant(result):
            if any(arg.op == "literal" and isinstance(arg.args[0], str) for arg in result.args):
                raise InputError(f"{render(result)} compares text with a constant. Put a column's name in backticks.")
            with np.errstate(all="ignore"):
                if not np.isfinite(evaluate(result, {})):
                    raise InputError(f"{render(result)} is not a finite number: the limit is about 1e308.")
        return result


def walk(node: Node) -> Iterator[Node]:
    """Every node, each before its arguments."""
    pending = [node]
    while pending:
        part = pending.pop()
        yield part
        if not part.is_leaf:
            pending.extend(reversed(part.args))


def names_in(node: Node) -> list[str]:
    return list(dict.fromkeys(part.args[0] for part in walk(node) if part.op == "name"))


def _is_constant(node: Node) -> bool:
    return all(part.is_arithmetic or part.op in ("literal", "pi") for part in walk(node))


def truth_columns(node: Node, columns: Collection[str]) -> list[str]:
    """The columns that `&`, `|` or `~` act on. Anything else that they act on must be a truth value."""
    found = []
    for part in walk(node):
        if part.last_operation not in LOGICAL:
            continue
        for arg in part.args:
            if arg.op == "name" and arg.args[0] in columns:
                found.append(arg.args[0])
            elif not arg.is_truth_value:
                is_group = part.op == "logical_or" and part.args[0] == literal(1)
                raise InputError(
                    f"In {brief(render(part))}, {_SPELLING[part.last_operation][0]} needs truth values, such as "
                    f"(x > 0) or a column of True and False, and {brief(render(arg))} is a number."
                    + (" A (1|g) term belongs in a linear model's formula, outside any function." if is_group else "")
                )
    return found


def _degree_of(op: str, *degrees: int) -> int:
    if op in ("add", "subtract", "negative", BY_LEVEL):
        return max(degrees)
    if op == "multiply" or (op == "divide" and not degrees[1]):
        return sum(degrees)
    return 2 if any(degrees) else 0


def degree(node: Node, names: Collection[str]) -> int:
    """0 if the tree is free of the names, 1 if it is linear in them, and otherwise more."""
    if node.is_leaf:
        return int(node.op == "name" and node.args[0] in names)
    return combine(node, _degree_of, (degree(arg, names) for arg in node.args))


def substitute(node: Node, replacements: Mapping[Node, Node]) -> Node:
    """The tree with some of its leaves, or of its comparisons, replaced."""
    if node.is_leaf or not node.args or (node.is_truth_value and node in replacements):
        return replacements.get(node, node)
    return node._replace(args=tuple(substitute(arg, replacements) for arg in node.args))


def evaluate(node: Node, values: Mapping[str, Any], table: Mapping[str, Callable[..., Any]] = NUMPY) -> Any:
    """The tree's value, with the functions of `table`. Truth values come out as 0 and 1."""
    if node.op == "name":
        return values[node.args[0]]
    if node.op == "literal":
        return float(node.args[0]) if isinstance(node.args[0], int) else node.args[0]
    if node.op == "pi":
        return math.pi
    result = combine(node, lambda op, *args: table[op](*args), (evaluate(arg, values, table) for arg in node.args))
    return result.astype("float64") if str(getattr(result, "dtype", "")) == "bool" else result


def render(node: Node, context: int = 0) -> str:
    """Text that parses back to the same value, spaced as Python and formulaic space it."""
    if node.op == "name":
        return "`pi`" if node.args[0] == "pi" else quote(node.args[0])
    if node.op == "literal":
        text = repr(node.args[0])
        return f"({text})" if text.startswith("-") and context else text
    if node.op == "pi":
        return "pi"
    if node.last_operation not in _SPELLING:
        inside = [render(arg) for arg in node.args] + [f"{key}={render(arg)}" for key, arg in node.keywords]
        return f"[{', '.join(inside)}]" if node.op == "list" else f"{node.op}({', '.join(inside)})"
    symbol, level = _SPELLING[node.last_operation]
    if len(node.args) == 1:
        text = symbol + render(node.args[0], level)
    else:
        # Powers group from the right, comparisons do not group, and the rest group from the left.
        text = render(node.args[0], level if node.last_operation in _CHAINING else level + 1)
        for op, arg in zip(node.operators or [node.op], node.args[1:]):
            text += f" {_SPELLING[op][0]} {render(arg, level if op == 'power' else level + 1)}"
    return f"({text})" if level < context else text


def constant(node: Node, constructors: Mapping[str, Callable[..., Any]] | None = None) -> Any:
    """The plain value of an argument that holds no column: a number, text, a list or a constructor's."""
    constructors = constructors or {}
    if node.op == "literal":
        return node.args[0]
    if node.op == "list":
        return [constant(item, constructors) for item in node.args]
    if node.op == "name" and node.args[0] in constructors:
        node = Node(node.args[0])
    if node.op in constructors:
        args = [constant(arg, constructors) for arg in node.args]
        keywords = {key: constant(arg, constructors) for key, arg in node.keywords}
        try:
            return constructors[node.op](*args, **keywords)
        except TypeError as error:
            raise InputError(f"{brief(render(node))} has the wrong arguments: {error}.") from None
    if not _is_constant(node):
        raise InputError(f"Expected a plain value, such as a number, but got {brief(render(node))}.")
    value = float(evaluate(node, {}))
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
