"""How the names and labels in users' data are spelt."""

import keyword
import unicodedata


def normal_text(text: object) -> str:
    """One spelling for text that looks the same: composed accents, nothing invisible at the ends."""
    return unicodedata.normalize("NFC", str(text)).replace("\xa0", " ").strip("\0\u200b\ufeff").strip()


def quote(text: str) -> str:
    """A name as a formula spells it."""
    if text.isidentifier() and not keyword.iskeyword(text):
        return text
    return "`" + text.replace("`", "``") + "`"


def plain_spelling(label: str) -> str:
    """A term's or a parameter's name, without the differences of spacing and quoting that a user may type."""
    return label.replace(" ", "").replace("`", "").replace('"', "'")
