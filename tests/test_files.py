"""Files as people save them give the clean file's fit, or an error that names the cause."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import assert_same_fit

import bayesreg as br

MODEL = br.Linear("cost ~ größe + town + day", missing="drop")


@pytest.fixture
def table(rng):
    n = 40
    data = pd.DataFrame(
        {"town": rng.choice(["Zürich", "Köln", "St Étienne"], n), "größe": rng.normal(0, 2000, n).round(2)}
    )
    data["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, n), "D")
    data["cost"] = (data.größe + rng.normal(0, 100, n)).round(2).mask(data.index == 4)
    return data


def csv(table, **options):
    return table.to_csv(index=False, **options)


def numbers_as(table, spell):
    return table.assign(**{name: table[name].map(spell, na_action="ignore") for name in ("größe", "cost")})


FORMS = {
    "tabs": lambda t: csv(t, sep="\t").encode(),
    "semicolons and decimal commas": lambda t: csv(t, sep=";", decimal=",").encode(),
    "quoted decimal commas": lambda t: csv(t, decimal=",").encode(),
    "thousands commas": lambda t: csv(numbers_as(t, "{:,.2f}".format)).encode(),
    "thousands points": lambda t: csv(
        numbers_as(t, lambda v: f"{v:,.2f}".translate({44: 46, 46: 44})), sep=";"
    ).encode(),
    "typographic minus": lambda t: csv(numbers_as(t, lambda v: str(v).replace("-", "−"))).encode(),
    "byte-order mark": lambda t: csv(t).encode("utf-8-sig"),
    "utf-16": lambda t: csv(t, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "windows": lambda t: csv(t, lineterminator="\r\n").encode("cp1252"),
    "old mac": lambda t: csv(t, lineterminator="\r").encode(),
    "decomposed accents": lambda t: csv(t).replace("ö", "o\u0308").replace("ü", "u\u0308", 1).encode(),
    "title": lambda t: ("Costs, by town\n# exported\n,,,\n\n" + csv(t)).encode(),
    "separator hint": lambda t: ("sep=;\n" + csv(t, sep=";")).encode(),
    "empty rows": lambda t: (csv(t).replace("\nK", "\n\n  \nK") + ",,,\n,,,\n").encode(),
    "spaces": lambda t: csv(t).replace(",", " , ").encode(),
    "upper-case header": lambda t: csv(t.rename(columns=str.title)).encode(),
    "index column": lambda t: t.to_csv().encode(),
    "total": lambda t: (csv(t) + f"Total,{t.größe.sum()},2024-12-31,{t.cost.sum()}\n").encode(),
    "day first": lambda t: csv(t, date_format="%d/%m/%Y").encode(),
    "month first": lambda t: csv(t, date_format="%m/%d/%y").encode(),
    "month names": lambda t: csv(t, date_format="%d %b %Y").encode(),
    **{f"missing as {word}": lambda t, word=word: csv(t, na_rep=word).encode() for word in ("NA", "#N/A", "NULL", ".")},
}


@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_text(table, tmp_path, in_tiny_chunks, form, is_long):
    if is_long:
        in_tiny_chunks()
    (tmp_path / "data.txt").write_bytes(FORMS[form](table))
    fit = br.fit(MODEL, tmp_path / "data.txt")
    assert_same_fit(fit, br.fit(MODEL, table))
    assert fit.dropped == 1


def test_other_formats(table, tmp_path):
    table.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(csv(table).encode()))
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["notes"]}).to_excel(book, sheet_name="notes")
        table.to_excel(book, sheet_name="data", startrow=2, startcol=1, index=False)
    for name in ("a.parquet", "a.csv.gz", "a.xlsx"):
        assert_same_fit(br.fit(MODEL, tmp_path / name), br.fit(MODEL, table))
    with pd.ExcelWriter(tmp_path / "b.xlsx") as book:
        table[:20].to_excel(book, sheet_name="2023")
        table.to_excel(book, sheet_name="2024")
    with pytest.raises(br.InputError, match="--sheet"):
        br.fit(MODEL, tmp_path / "b.xlsx")
    assert br.fit(MODEL, br.DataFile(tmp_path / "b.xlsx", sheet="2024")).n == 39


@pytest.mark.parametrize(
    ("content", "message", "options", "x"),
    [
        ("y;x\n1;1.234\n2;2.500\n", "--decimal", {"decimal": ","}, [1234, 2500]),
        ('y,x\n1,"1,234"\n2,"2,500"\n', "--decimal", {"decimal": ","}, [1.234, 2.5]),
        (
            "y,x\n1,01/02/2024\n2,03/04/2024\n",
            "--day-first",
            {"day_first": True},
            pd.to_datetime(["2024-02-01", "2024-04-03"]),
        ),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(tmp_path, content, message, options, x):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(br.InputError, match=f"line 2.*{message}"):
        br.mle(br.Linear("y ~ x"), tmp_path / "a.csv")
    assert list(br.DataFile(tmp_path / "a.csv", **options).read().x) == list(x)


def test_dates_that_lost_their_format(tmp_path):
    (tmp_path / "a.csv").write_text("y,date\n1,45292\n2,45294\n")
    with pytest.raises(br.InputError, match="--serial-dates"):
        br.mle(br.Linear("y ~ date"), tmp_path / "a.csv")
    assert br.DataFile(tmp_path / "a.csv", serial_dates=True).read().date[0] == pd.Timestamp("2024-01-01")
    assert br.mle(br.Linear("y ~ date"), br.DataFile(tmp_path / "a.csv", serial_dates=False)).n == 2


def test_utf_8_is_not_mistaken_for_windows(tmp_path):
    (tmp_path / "a.csv").write_bytes(("y,x\n" + "−1.309,1\n2.5,−3.25\n" * 15).encode())
    assert list(br.DataFile(tmp_path / "a.csv").read().y[:2]) == [-1.309, 2.5]


def test_a_stated_encoding(tmp_path):
    (tmp_path / "a.csv").write_bytes("가격,x\n1,2\n3,5\n".encode("cp949"))
    assert br.mle(br.Linear("가격 ~ x"), br.DataFile(tmp_path / "a.csv", encoding="cp949")).coef["x"] == pytest.approx(
        2 / 3
    )


def test_a_ledgers_negatives(tmp_path):
    (tmp_path / "a.csv").write_text("x;y\n1;1.234,50-\n2;3,25\n3;0,75-\n")
    assert br.DataFile(tmp_path / "a.csv").read().y.tolist() == [-1234.5, 3.25, -0.75]
    (tmp_path / "a.csv").write_text("x,y\n1,(1.5)\n2,3.25\n3,0.75\n")
    with pytest.raises(br.InputError, match="brackets could mark a negative"):
        br.fit(br.Linear("y ~ x"), tmp_path / "a.csv")


@pytest.mark.parametrize("missing", ["raise", "drop"])
@pytest.mark.parametrize("cell", ["12 kg", "n.a.", "#DIV/0!", "(3.5)", "<0.1", "1_000", "2-", "12,-", "-1.5-"])
def test_text_in_a_number_column(frame, tmp_path, cell, missing):
    frame.assign(x=frame.x.astype(object).mask(frame.index == 7, cell)).to_csv(tmp_path / "a.csv")
    with pytest.raises(br.InputError, match=f"'x' has '{re.escape(cell)}' in line 9"):
        br.fit(br.Linear("y ~ x", missing=missing), tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"y,x\n", "no rows"),
        (b"y,x,x\n1,2,3\n", "2 columns named 'x'"),
        (b"y,x\n1,5,2,5\n", "Line 2 has 4 cells"),
        (b"y;x\n1;1.5\n2;2,5\n3;3.5\n", "mixes decimal points and commas: '2,5' in line 3"),
        (b'y,x\n1,"a\n2,b\n3,a\n', "never closed"),
        (b"y,x\n1,low\n2,Low\n3,low\n4,high\n", "'Low' in line 3"),
        (b"y,x\n1,1 kg\n2,2 kg\n3,4 kg\n4,5 kg\n", "'1 kg' in line 2"),
        (b"n,y,x\nBP,1,2\nEni,3,5\nTotal,9,4\n", "Line 4 is labelled as a total"),
        (b"PAR1 and no more", "Cannot read"),
        (b"PK\x03\x04 and no more", "spreadsheet"),
    ],
)
def test_broken_files(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(br.InputError, match=message):
        br.fit(br.Linear("y ~ x"), tmp_path / "a.csv")


def test_labels_keep_their_spelling(tmp_path):
    pd.DataFrame({"g": ["007", "7", "1.10", "1.1"] * 2, "y": np.arange(8) ** 2}).to_csv(tmp_path / "a.csv")
    assert list(br.mle(br.Linear("y ~ (1|g)"), tmp_path / "a.csv").coef.index) == [
        "g[007]",
        "g[1.1]",
        "g[1.10]",
        "g[7]",
    ]


PIECES = [
    *'xy,;\t\n\r" .-e#012',
    "y,x\n",
    "1,2\n",
    "3;4\n",
    "NA",
    "sep=",
    "Total",
    "1/2/24",
    "2024-13-01",
    "inf",
    "é",
    "\0",
]


@given(
    content=st.lists(st.sampled_from(PIECES), max_size=25).map(lambda p: "".join(p).encode()) | st.binary(max_size=40),
    head=st.sampled_from([b"", b"y,x\n1,2\n"]),
)
def test_any_bytes_are_a_fit_or_an_input_error(tmp_path, content, head):
    (tmp_path / "a.csv").write_bytes(head + content)
    try:
        assert np.isfinite(br.fit(br.Linear("y ~ x", coef=br.Normal(0, 1), sigma=1), tmp_path / "a.csv").coef).all()
    except br.InputError as error:
        assert len(str(error)) > 15
