from bayesreg.reading import arrow, body, files, text


def read_in_tiny_chunks(monkeypatch, characters, tail):
    """Every file counts as large, and is read in blocks of so many characters with `tail` lines held back."""
    monkeypatch.setattr(files, "_LARGE_BYTES", 0)
    monkeypatch.setattr(arrow, "_LARGE_CELLS", 0)
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", characters)
    monkeypatch.setattr(body, "_TAIL", tail)
