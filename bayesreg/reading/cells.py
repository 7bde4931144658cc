"""What one cell holds: a number, a date, a mark of a missing value, or other text."""

import re

from bayesreg.names import normal_text

MISSING_LABELS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "NaT", "\\N")
MISSING_NUMBERS = {text.casefold() for text in MISSING_LABELS} | {"none", "missing", ".", "?", "-nan", "+nan"}

_PLAIN_SIGNS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {
    ord(sign): plain for sign, plain in {"−": "-", "\u202f": " ", "\u2009": " ", "’": " ", "'": " "}.items()
}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} ]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
        r"|[+-]?inf(?:inity)?",
        re.IGNORECASE | re.ASCII,
    )
    for mark, other in (".,", ",.")
}
# Such as "12 kg", "<0.1" or "EUR 3".
DECORATED_NUMBER = re.compile(r"(?:[A-Z]{3} )?\W{0,3}\d[\d.,: ]*(?:\D{1,12}\d?)?")
# A reading beyond a limit, such as "<0.05" or "≥ 200". Arrow matches these patterns too, so they avoid \s and \d.
_SPACES = "[ \t\u00a0\u2009\u202f\u3000]*"
BELOW_MARK = f"{_SPACES}(?:[<＜]=?|=<|[≤≦⩽]){_SPACES}"
MARK = f"{_SPACES}(?:[<＜>＞]=?|=<|[≤≦⩽≥≧⩾]){_SPACES}"
MARKED_NUMBER = f"{MARK}[-+−.,]*[0-9０-９][-+−0-9０-９.,．，eE'’ \u00a0\u2009\u202f]*"
# A reading beyond a limit that it does not state.
_NOT_DETECTED = re.compile(rf"{MARK}[a-z. ]+|n\.?d\.?|b\.?[dq]\.?l\.?|bl[oq]{{1,2}}|blod|l?lo[dq]|not detected", re.I)
_TIME = r"(?:[ T]\d{1,2}:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d){_TIME}")
_DATE = re.compile(
    rf"{YEAR_LAST.pattern}|(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|(?:\d\d?[ -]{_MONTH}[ -]|{_MONTH} \d\d?,? )\d{{4}}){_TIME}",
    re.IGNORECASE,
)


def tidy(cell: object) -> object:
    return normal_text(cell) if isinstance(cell, str) else cell


def is_missing(cell: object) -> bool:
    return str(cell).casefold() in MISSING_NUMBERS


def with_plain_signs(text: str) -> str:
    """With ASCII signs, and a ledger's trailing minus in front. That needs decimals: 2- is a grade, 12,- a price."""
    plain = text if text.isascii() and "'" not in text else text.translate(_PLAIN_SIGNS)
    return "-" + plain[:-1] if plain.endswith("-") and re.search(r"[.,]\d+-$", plain) else plain


def decimal_marks(cell: object) -> str:
    """The decimal marks under which the cell is a number: ".", ",", both or neither."""
    if not isinstance(cell, str):
        return ".," if hasattr(cell, "__float__") else ""
    plain = with_plain_signs(cell)
    return "".join(mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(plain))


def as_number(cell: object, mark: str) -> float:
    if isinstance(cell, str):
        thousands = "," if mark == "." else "."
        cell = with_plain_signs(cell).replace(" ", "").replace(thousands, "").replace(mark, ".")
    return float(cell)  # type: ignore[arg-type]


def is_marked(cell: object) -> bool:
    return isinstance(cell, str) and bool(re.fullmatch(MARKED_NUMBER, cell))


def unmarked(cell: object) -> object:
    return re.sub(MARK, "", str(cell)) if is_marked(cell) else cell


def is_not_detected(cell: object) -> bool:
    return isinstance(cell, str) and bool(_NOT_DETECTED.fullmatch(cell))


def is_date(cell: object) -> bool:
    return bool(_DATE.fullmatch(cell)) if isinstance(cell, str) else hasattr(cell, "toordinal")


def is_value(cell: object) -> bool:
    """A number or a date, as the cells of a row are and those of a header or a note are not."""
    return bool(decimal_marks(cell)) or is_date(cell)


def label_number(label: object) -> int | float | None:
    """The number that a label spells. One with a leading zero, or with too many digits, or such as 1,000, is text."""
    text = str(label)
    if re.match(r"-?0[0-9]|-?[1-9][0-9]{0,2},[0-9]{3}$", text):
        return None
    if re.fullmatch(r"-?[0-9]{1,19}([.,]0+)?", text):
        return int(re.split("[.,]", text)[0])
    if re.fullmatch(r"-?[0-9]+([.,][0-9]+|([.,][0-9]+)?[eE][+-][0-9]{1,2})", text):
        return float(text.replace(",", "."))
    return None
