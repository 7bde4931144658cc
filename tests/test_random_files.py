"""Random tables, written in every form, come back whole at any size of chunk; a fault gives one error at all sizes."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from chunking import read_in_tiny_chunks
from hypothesis import assume, given
from hypothesis import strategies as st

import bayesreg as br
from bayesreg.data.sources import open_source
from bayesreg.reading.options import Purpose

WORDS = ["dry", "Zürich", "New York", "a, b", "c; d", 'the "best"', "two\nlines", "5 mg", "l'eau", "x|y"]
FORMS = st.fixed_dictionaries(
    {
        "container": st.sampled_from(["text"] * 6 + ["gzip", "xlsx", "parquet"]),
        "separator": st.sampled_from([",", ";", "\t", "|", " "]),
        "decimal": st.sampled_from(".,"),
        "thousands": st.booleans(),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "line end": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "dates": st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y"]),
        "missing": st.sampled_from(["", "NA", "#N/A"]),
        "above": st.sampled_from(["", "Survey of towns\n\n", "# made up\n#\n"]),
        "units": st.booleans(),
        "below": st.sampled_from(["", "\n", "\nSource: made up for a test\n"]),
        "has gaps": st.booleans(),
    }
)


def random_table(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(8, 40)
    table = pd.DataFrame(
        {
            "size": rng.normal(size=n) * 10.0 ** rng.integers(-3, 7),
            "count": 1.0 * rng.integers(-50, 5000, n),
            "town": rng.choice(WORDS, n),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 2000, n), "D"),
        }
    )
    # Only the last row is sure to show whether the day comes first.
    table.loc[n - 1, "day"] = pd.Timestamp("2024-03-25")
    for name in ("size", "town"):
        table[name] = table[name].mask(rng.random(n) < 0.1)
    return table[rng.permutation(table.columns)]


def as_cells(table, form):
    def number(value):
        spelt = f"{value:,}" if form["thousands"] else repr(value)
        return spelt.translate({44: 46, 46: 44}) if form["decimal"] == "," else spelt

    spell = {"size": number, "count": lambda value: str(int(value)), "town": str, "day": f"{{:{form['dates']}}}".format}
    missing = form["missing"] or ("NA" if form["separator"] == " " else "")
    columns = [[missing if pd.isna(value) else spell[name](value) for value in table[name].tolist()] for name in table]
    return [list(row) for row in zip(*columns)]


def as_lines(rows, form):
    lines = []
    for row in rows:
        csv.writer(stream := io.StringIO(), delimiter=form["separator"], quoting=form["quoting"]).writerow(row)
        lines.append(stream.getvalue().removesuffix("\r\n") + "\n")
    return lines


def write(path, table, form, fault=as_lines):
    if form["container"] == "parquet":
        return table.to_parquet(path, row_group_size=5)
    if form["container"] == "xlsx":
        return table.to_excel(path.open("wb"), engine="openpyxl", index=False, startrow=form["above"].count("\n"))
    head = as_lines([list(table)] + [["cm"] * 4] * form["units"], form)
    rows = ("\n" if form["has gaps"] else "").join(fault(as_cells(table, form), form))
    content = (form["above"] + "".join(head) + rows + form["below"]).replace("\n", form["line end"])
    path.write_bytes((gzip.compress if form["container"] == "gzip" else bytes)(content.encode(form["encoding"])))


def outcome(path, names, characters):
    """The table or the error, when the file is read whole or in blocks of so many characters."""
    with pytest.MonkeyPatch.context() as patch:
        if characters:
            read_in_tiny_chunks(patch, characters, tail=3)
        try:
            frames = list(open_source(path, Purpose(names)).frames(names))
        except br.InputError as error:
            return str(error)
    assert len(frames) > 1 or not characters or path.read_bytes().startswith(b"PK")
    frame = pd.concat(frames, ignore_index=True)[names]
    return frame.astype({"town": object, "day": "datetime64[s]"}).astype({"town": "str"})


@given(seed=st.integers(0, 10**6), form=FORMS, characters=st.integers(1, 120))
def test_the_table_comes_back(tmp_path, seed, form, characters):
    table = random_table(seed)
    if form["container"] == "xlsx":  # A workbook keeps 15 or 16 digits.
        table["size"] = table["size"].map("{:.12g}".format).astype(float)
    write(tmp_path / "a", table, form)
    assert list(br.DataFile(tmp_path / "a").read()) == list(table)
    for size in (None, characters):
        found = outcome(tmp_path / "a", list(table), size)
        assert not isinstance(found, str), found
        pd.testing.assert_frame_equal(found, table.astype({"day": "datetime64[s]"}), check_exact=True)


@given(
    seed=st.integers(0, 10**6),
    form=FORMS,
    characters=st.integers(1, 120),
    kind=st.sampled_from(["quote", "short row", "long row", "word"]),
    share=st.floats(0, 1),
)
def test_a_fault_gives_one_error_at_any_size(tmp_path, seed, form, characters, kind, share):
    assume(form["container"] in ("text", "gzip"))
    table = random_table(seed)
    at, column = 1 + int(share * (len(table) - 3)), list(table).index("count")

    def with_fault(rows, form):
        rows[at][column : column + 1] = {"short row": [], "long row": ["1", "2"]}.get(kind, ["FAULT"])
        lines = as_lines(rows, form)
        if kind == "quote":
            lines[at] = lines[at].replace('"FAULT"', "FAULT").replace("FAULT", '"12')
        return lines

    write(tmp_path / "a", table, form, with_fault)
    whole, in_chunks = (outcome(tmp_path / "a", list(table), size) for size in (None, characters))
    assert isinstance(whole, str) and "line" in whole.lower()
    assert in_chunks == whole
