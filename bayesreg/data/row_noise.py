"""The values of `weights` or `noise_sd` that text stands for: a column's name, or else an expression of columns."""

import contextlib
from collections.abc import Collection

from bayesreg.errors import InputError
from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.model.factors import TRANSFORMS, code_factor


def noise_tree(text: str, columns: Collection[str]) -> Node:
    """Text that is neither a column's name nor an expression of columns is taken for a name that is absent."""
    if text in columns:
        return expression.name(text)
    if text.lstrip().startswith("~"):
        raise InputError(f"{text!r} is a formula. Give it as sigma=…, to learn how the noise changes.")
    try:
        tree = code_factor(text).node
    except InputError:
        if not set(text) & set("(*/+"):
            return expression.name(text)
        raise
    if learned := [node.op for node in expression.walk(tree) if node.op in TRANSFORMS]:
        raise InputError(f"{text!r} can hold only arithmetic on one row's own values, and not {learned[0]}(…).")
    return tree if expression.names_in(tree) else expression.name(text)


def possible_columns(text: str) -> list[str]:
    """Those that the text may need, before the data's columns are known."""
    with contextlib.suppress(InputError):
        return list(dict.fromkeys([text, *expression.names_in(noise_tree(text, ()))]))
    return [text]
