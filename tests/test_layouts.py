"""Every line of a file is the header, a row, or set aside with a note, in a small file and in a large one."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.cli import run

FILES = Path(__file__).parent / "files"
LINE = br.Linear("y ~ x")
X, Y = [1, 2, 3, 4, 5, 6], [3.2, 4.9, 7.4, 8.8, 11.3, 12.7]
COEF = np.polyfit(X, Y, 1)[::-1]


@pytest.fixture(params=["whole", "in chunks"], autouse=True)
def size(request, in_tiny_chunks):
    if request.param == "in chunks":
        in_tiny_chunks(10)


@pytest.fixture
def saved(tmp_path):
    def save(text, **options):
        (tmp_path / "a.txt").write_text(text, "utf-8")
        return br.DataFile(tmp_path / "a.txt", **options)

    return save


def rows(template):
    return "".join(template.format(x=x, y=y) + "\n" for x, y in zip(X, Y))


def assert_is_the_line(data, note=None):
    fit = br.fit(LINE, data)
    assert fit.n == 6
    assert_allclose(fit.coef, COEF, 1e-12)
    assert re.search(note, " ".join(fit.notes)) if note else not fit.notes


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("hash-header.txt", None),
        ("row-names.txt", "first cell is taken as its name"),
        ("tabs-and-spaces.dat", None),
        ("units-row.csv", "Line 2 .* units: .'s', 'mV', 'mV'"),
        ("footer.csv", "footer is left out, from line 9 on: 'Source"),
    ],
)
def test_files_as_they_are_published(name, note):
    assert_is_the_line(FILES / name, note)
    frame = br.DataFile(FILES / name).read()
    assert list(frame) == ["x", "y", "err"] and list(frame.y) == Y


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no-header.csv", r"first row .* looks like data.*names=\["),
        ("ditto.csv", "lines 3 to 6, and holds whole rows"),
        ("false-total.csv", "Line 8 is labelled as a total.*n_rows"),
    ],
)
def test_files_in_doubt(name, message):
    for read in (lambda path: br.fit(LINE, path), lambda path: br.DataFile(path).read()):
        with pytest.raises(br.InputError, match=message):
            read(FILES / name)


LAYOUTS = {
    "savetxt": ("# x y\n" + rows("{x:.18e} {y:.18e}") + "# the end\n", "Comments .* line 8"),
    "savetxt with commas": ("# x,y\n" + rows("{x},{y}"), None),
    "savetxt with tabs": ("# x y\n" + rows("{x}\t{y}"), None),
    "a mark against the name": ("#x\ty\n" + rows("{x}\t{y}"), None),
    "a column named by the mark": ("#,x,y\n" + rows("9{x},{x},{y}"), None),
    "a comment with the names": ("# The y for each x is below.\n#\n# x y\n" + rows("{x} {y}"), None),
    "a comment that fits": ("# used,y,x\n# by us\nx,y,z\n" + rows("{x},{y},0"), None),
    "a comment with an open quote": ('# he said, "hello\nx,y\n' + rows("{x},{y}"), None),
    "comments as wide as a row": ("x y\n# 2024\n" + rows("{x} {y}").replace("3 7", "# rerun\n3 7"), "Comments"),
    "a row commented out": ("g,x,y\n" + rows("a,{x},{y}") + "# a,7,100\n", "Comments .* line 8"),
    "names and units behind marks": ("#x y\n#s m/s\n" + rows("{x} {y}"), "Line 2 .* units"),
    "a percent sign": ("% x y\n" + rows("{x} {y}"), None),
    "a total in other words": ("a,x,y\n" + rows("r{x},{x},{y}") + "All regions,21,48.3\n", "total"),
    "a total above many notes": ("a,x,y\n" + rows("r{x},{x},{y}") + "Total,21,48.3\n" + "A note,,\n" * 4, "total"),
    "a row that only sounds like a total": ("a,x,y\n" + rows("r{x},{x},{y}").replace("r6", "All Saints"), None),
    "a title with the names": ("y against x\nx y z\n" + rows("{x} {y} 0"), None),
    "a title with an open quote": ('A 5" pipe\n\nx,y\n' + rows("{x},{y}"), None),
    "a long preamble": ("# remark\n" * 900 + "x,y\n" + rows("{x},{y}"), None),
    "units in a comment": ("# x y\n# (s) (mV)\n" + rows("{x} {y}"), "Comments .* line 2"),
    "words as row names": ("x\ty\n" + rows("r{x}\t{x}\t{y}"), "taken as its name"),
    "quoted labels among spaces": ("town x y\n" + rows('"New  York"  {x}\t{y} '), None),
    "aligned by tabs": ("x\t\ty\n" + rows("{x}\t{y}"), None),
    "a separator after each row": ("x,y\n" + rows("{x},{y},"), None),
    "a separator after the header": ("x,y,\n" + rows("{x},{y}"), None),
    "remarks left off": ("x,y,remark\n" + rows("{x},{y}").replace("4.9", "4.9,wet"), None),
    "spaces before quotes": ('"a, b", "x", "y"\n' + rows('"c, ""d""", "{x}", "{y}"'), None),
    "an address on two lines": ("x,y,place\n" + rows('{x},{y},"1 Main St\nSpringfield, IL, USA"'), None),
    "a header on two lines": ('"the\nplace",x,y\n' + rows("a,{x},{y}"), None),
    "markdown": ("```\n| x | y |\n|---|---|\n" + rows("| {x} | {y} |") + "```\n", "Line 3"),
    "empty rows": ("x,y\n" + rows("{x},{y}\n,\n"), "Empty rows .* line 3"),
    "a padded footer": ("x,y\n" + rows("{x},{y}") + ",\nSource: us,\nRevised,\n", "footer .* line 9"),
    "a total in the second column": (
        "a,b,x,y\n" + rows("p,q,{x},{y}") + ",Total,21,48.3\n",
        "line 8, which is a total",
    ),
    "a total and a mean": ("a,x,y\n" + rows("p,{x},{y}") + "\nSum,21,48.3\nMean,3.5,8.1\n\nSource: us\n", "line 9"),
    "colours, and a total": ("a,x,y\n" + rows("#ff000{x},{x},{y}") + "Total,21,48.3\n", "total"),
    "a company named Total": ("a,x,y\n" + rows("r{x},{x},{y}").replace("r5", "Total"), None),
    "a category named mean": ("a,x,y\n" + rows("mean,{x},{y}"), None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(saved, layout):
    text, note = LAYOUTS[layout]
    assert_is_the_line(saved(text), note)


# The text, what the error must say, and the options that its advice leads to.
DOUBTS = {
    "no header": (rows("{x},{y}"), "names=", {"names": ["x", "y"]}),
    "two comments that fit": (
        "# y vs x\n# x y z\n" + rows("{x} {y} 0"),
        "Line 1 or line 2.*skip_rows",
        {"skip_rows": 1},
    ),
    "a name too few after a mark": (
        "# x y\n" + rows("{x} {y} 0"),
        "2 names after its #",
        {"names": "xyz", "skip_rows": 1},
    ),
    "an unnamed last column": ("id\tx\ty\n" + rows("r{x}\t{x}\t{y}\t0"), "names", {"names": "axyz", "skip_rows": 1}),
    "a total with no label": ("a,x,y\n" + rows("r{x},{x},{y}") + ",21,48.3\n", "Line 8 has no label", {"n_rows": 6}),
    "no header, and labels": (rows("{x} {y} a"), "names=", {"names": ["x", "y", "g"]}),
    "a name too few": ("x y\n" + rows("{x} {y} 0.5"), "Line 2 .* names", {"names": ["x", "y", "z"], "skip_rows": 1}),
    "two rows of units": (
        "x,y\ns,V\nraw,raw\n" + rows("{x},{y}"),
        "line 3.*skip_rows",
        {"names": "xy", "skip_rows": 3},
    ),
    "a footer with no gap": ("x,y\n" + rows("{x},{y}") + "(6 rows)\n", "Line 8 .*n_rows", {"n_rows": 6}),
    "a footer with a quote": ("x,y\n" + rows("{x},{y}") + '"Never\n', "Line 8 .*n_rows", {"n_rows": 6}),
    "a second table": ("x,y\n" + rows("{x},{y}") + "\na,b\n1,2\n", "line 9.*n_rows", {"n_rows": 6}),
    "a cut row after a gap": ("x,y\n" + rows("{x},{y}") + "\n7\n", "Line 9 has 1 cells", {"n_rows": 6}),
    "an sd under a mean": (
        "a,x,y\n" + rows("p,{x},{y}") + "Mean,3.5,8.05\nSD,1.9,3.7\n",
        "Line 9 follows",
        {"n_rows": 6},
    ),
    "a last row named Total": ("a,x,y\n" + rows("r{x},{x},{y}").replace("r6", "Total"), "Line 7", {"n_rows": 6}),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_there_is_a_way_through(saved, doubt):
    text, message, options = DOUBTS[doubt]
    with pytest.raises(br.InputError, match=message):
        br.fit(LINE, saved(text))
    options = {name: list(value) if name == "names" else value for name, value in options.items()}
    assert_is_the_line(saved(text, **options), "n_rows" if "n_rows" in options else None)


def test_skip_rows_picks_a_table(saved):
    assert_is_the_line(saved("x,y\n0,0\n1,9\n\nx,y\n" + rows("{x},{y}"), skip_rows=4))
    assert list(saved("country,1990,2000\nPeru,1.5,2.5\nChad,3.5,4.5\n").read()) == ["country", "1990", "2000"]


def test_the_options_on_the_command_line(saved, capsys):
    path = str(saved("Title\n" + rows("{x},{y}") + "the end\n").path)
    assert run(["fit", path, "y ~ x", "--names", "x,y", "--skip-rows", "1", "--n-rows", "6"]) == 0
    assert "the table ends at line 7" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,note\n" + rows("{x},{y},a").replace("7.4,a", '7.4,"see note'), "Line 4 has a quote that is never closed"),
        ("x,y,note\n" + rows('{x},{y},"a"').replace('4.9,"a"', '4.9,"see'), "lines 3 to 4, and holds whole rows"),
        ("g,x,y\n" + rows('",{x},{y}'), "lines 2 to 3, and holds whole rows"),
        ("x,y,n\n" + rows("{x},{y},a").replace("4.9,a", '4.9,"\n# new day').replace("7.4,a", '7.4,"'), "lines 3 to 5"),
        ("g,x,y\n" + rows("{x},{x},{y}").replace("2,2", '",2').replace("3,3,7.4", '",NA,NA'), "lines 3 to 4"),
        ("g,x,y\nChad,..,..\n" + rows("r{x},{x},{y}"), "'..' in line 2"),
        ("g,x,y\n" + rows("r{x},{x},{y}") + "\nDoe, J,7,15.1\n", "Line 9 has 4 cells"),
        ("x y z\n" + rows("{x} {y} 1").replace("3 7.4", "3"), "Line 4 has 2 cells"),
        ("x,y,g\n" + rows("{x},{y},a").replace("7.4,a", "7.4"), "Line 4 has 2 cells"),
        ("g,x,y\n" + rows("#{x},{x},{y}").replace("3,7.4", "7.4"), "Line 4 has 2 cells"),
        ("g,y\n" + rows("a{x},{x},5"), "Line 2 has 3 cells"),
        ("x,y\n<1,<LOD\n" + rows("{x},{y}"), "'<LOD' in line 2"),
        ("g,x,y\na,low,low\n" + rows("a,{x},{y}"), "'low' in line 2"),
        ('x,y,note\n0,0,"two\nlines"\n\n' + rows("{x},{y},").replace("8.8", "high"), "'high' in line 8"),
    ],
)
def test_nothing_is_swallowed_or_shifted(saved, text, message):
    with pytest.raises(br.InputError, match=message):
        br.fit(br.Linear("y ~ 1"), saved(text))


def test_a_prediction_has_a_row_for_each_row(saved, tmp_path, capsysbinary):
    fit = br.fit(LINE, {"x": X, "y": Y})
    fit.save(tmp_path / "fit")
    for text, x in (
        ("id,x\na,1\nb,\n,\n\nc,NA\nd,4\n,\n", [1, np.nan, np.nan, np.nan, 4, np.nan]),
        ("id,x\na,1\nb,2\n,\nc,\n", [1, 2, np.nan, np.nan]),
        ('x\n1\n\n""\n4\n\n', [1, np.nan, np.nan, 4]),
    ):
        expected = COEF[0] + COEF[1] * np.array(x)
        assert_allclose(fit.predict(saved(text))["mean"], expected)
        assert run(["predict", str(tmp_path / "fit"), str(saved(text).path)]) == 0
        assert_allclose(pd.read_csv(io.BytesIO(capsysbinary.readouterr().out))["mean"], expected)


def test_the_notes_are_kept_with_the_fit(tmp_path):
    br.fit(LINE, FILES / "footer.csv").update(FILES / "units-row.csv").save(tmp_path / "fit")
    assert [note[:6] for note in br.load(tmp_path / "fit").notes] == ["A foot", "Line 2"]
    assert "footer" in repr(br.mle(LINE, FILES / "footer.csv"))


def test_a_later_row_settles_how_a_column_is_read(saved):
    days = saved("d\n" + "01/02/2024\n" * 1200 + "13/02/2024\n")
    assert set(days.read().d) == {pd.Timestamp("2024-02-01"), pd.Timestamp("2024-02-13")}
    sizes = saved("y;z\n" + "1.234;\n" * 1200 + "2,5;\n" + "1;7\n" * 3)
    assert br.mle(br.Linear("y ~ 1"), sizes).coef["Intercept"] == pytest.approx((1234 * 1200 + 5.5) / 1204)
    assert br.mle(br.Linear("z ~ 1", missing="drop"), sizes).coef["Intercept"] == pytest.approx(7)


def test_a_byte_far_down_that_does_not_decode(tmp_path, monkeypatch):
    monkeypatch.setattr("bayesreg.reading.text.HEAD_BYTES", 100)
    (tmp_path / "a.csv").write_bytes(("x,y,g\n" + rows("{x},{y},a") * 30 + "1,3,é\n").encode("cp1252"))
    with pytest.raises(br.InputError, match="encoding="):
        br.fit(LINE, tmp_path / "a.csv")
    assert br.fit(LINE, br.DataFile(tmp_path / "a.csv", encoding="cp1252")).n == 181


@pytest.mark.parametrize("right", ["0 + C(g)", "(1|g)"])
def test_a_label_keeps_its_identity(saved, right):
    model = br.Linear(f"y ~ {right}", group_sd=br.Flat() if "|" in right else None)
    fit = br.fit(model, FILES / "labels.csv")
    assert_allclose(fit.predict(saved("g\n1.10\n"))["mean"], [100])
    assert_allclose(fit.predict(saved("g\n1.1\n"))["mean"], [10])
    updated = fit.update(saved("g,y\n1.10,103\n"))
    assert_allclose(updated.predict({"g": ["1.10", "1.1"]})["mean"], [101, 10])
    assert fit.loo(FILES / "labels.csv").n_data_points == 6


@pytest.mark.parametrize("right", ["C(g)", "(1|g)"])
def test_numbers_sort_and_match_as_numbers(saved, right):
    model, text = br.Linear(f"y ~ {right}"), "g,y\n" + "10,1\n2.50,4\n9,2\n10,1.5\n2.50,5\n9,2.2\n"
    fit, expected = br.fit(model, saved(text)), br.fit(model, pd.read_csv(io.StringIO(text), dtype=float))
    assert_allclose(fit.summary(), expected.summary())
    assert [re.search(r"[\d.]+(?=\])", name)[0].lstrip(".") for name in fit.summary().index if "]" in name][-2:] == [
        "9",
        "10",
    ]
    assert fit.loo(saved(text)).elpd == pytest.approx(expected.loo().elpd)
    assert_allclose(fit.predict(saved("g\n2.5\n10.0\n")), expected.predict({"g": [2.5, 10]}))
    assert_allclose(fit.update(saved("g,y\n9.0,3\n")).summary(), expected.update({"g": [9], "y": [3]}).summary())


def test_labels_that_would_merge_or_part(saved):
    model = br.Linear("y ~ (1|g)", group_sd=1, sigma=1)
    with pytest.raises(br.InputError, match="both '1.1' and '1.10'"):
        br.fit(model, saved("g,y\n1.1,1\n1.2,2\n")).update(saved("g,y\n1.1,1\n1.10,2\n"))
    with pytest.raises(br.InputError, match="Did you mean '007'"):
        br.fit(model, saved("g,y\n007,1\n008,2\n")).predict({"g": [7]})
    words = br.fit(model, saved("g,y\n" + "10,1\n9,2\n" * 9 + "none,3\n"))
    assert list(words.summary().index)[1:] == ["g[10]", "g[9]", "g[none]"]


@pytest.mark.parametrize(("right", "verbatim"), [("g", "C(g)"), ("(1|g)", "(1|C(g))")])
def test_a_label_spelt_once_in_another_case(saved, right, verbatim):
    data = saved("g,y\n" + rows("low,{y}\nhigh,{x}") + "Low,5\n")
    with pytest.raises(br.InputError, match=r"'Low' in line 14, and 'low' elsewhere.*C\(g\)"):
        br.fit(br.Linear(f"y ~ {right}"), data)
    assert br.mle(br.Linear(f"y ~ {verbatim}"), data).predict({"g": ["Low"]})["mean"][0] == pytest.approx(5)


def test_a_word_among_numbered_labels_keeps_its_row(saved):
    fit = br.mle(br.Linear("y ~ C(dose)"), saved("dose,y\ncontrol,0\n10,10\n20,20\n20,22\n"))
    assert_allclose(fit.predict(saved("dose\ncontrol\n10\n20\n\ncontrol\n"))["mean"], [0, 10, 21, np.nan, 0], atol=1e-9)
    with pytest.raises(br.InputError, match="'low' in line 2"):
        br.fit(LINE, {"x": X, "y": Y}).predict(saved("id,x\na,low\nb,2\nc,3\n"))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('"","y"\n"1",79\n"2",83\n"3",57\n', ["y"]),
        ("# x y\n# generated 2024\n1 3.5\n2 4.5\n3 5.5\n", ["x", "y"]),
        ("unit,geo\tx \ty\nkg,AT\t1\t2\nkg,BE\t3\t4\nkg,CH\t5\t6\n", ["unit,geo", "x", "y"]),
        ("0,1\n1.5,2.5\n3.5,4.5\n5.5,6.5\n", ["0", "1"]),
    ],
)
def test_the_header_with_no_names_to_go_by(saved, text, names):
    frame = saved(text).read()
    assert list(frame) == names and len(frame) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("labels", [("°C", "°F"), ("€", "$"), ("a", "±"), ("µg", "½")])
def test_labels_that_are_symbols(tmp_path, encoding, labels):
    (tmp_path / "a.csv").write_text(f"{labels[0]}g,x\n{labels[0]},1\n{labels[1]},2\n", encoding)
    assert br.DataFile(tmp_path / "a.csv").read().to_dict("list") == {f"{labels[0]}g": list(labels), "x": [1, 2]}
