"""Responses as users have them: censored cells, two labels and trials."""

import io
import re
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesreg as br
from bayesreg.api.posing import pose

X = [1.0, 2, 3, 4, 5, 6, 7, 8]
CELLS = ["<0.05", "0.4", "< 0.1", "1.25", "≤0.05", "30", "<=.05", ">200"]
Y = [0.05, 0.4, 0.1, 1.25, 0.05, 30, 0.05, 200]
LOWER = [0.05, -np.inf, 0.1, -np.inf, 0.05, -np.inf, 0.05, -np.inf]
UPPER = [np.inf] * 7 + [200]
MARKED = pd.DataFrame({"x": X, "y": CELLS})
LINE = br.Linear("y ~ x")
YES = np.array([0, 1, 0, 0, 1, 0, 1, 1])
CHANCE = br.Linear("y ~ x", family="bernoulli")


def rows_of(model, data):
    return pose(model, data).dataset.rows


def notes_of(model, data):
    origin = pose(model, data).origin
    return " ".join([*origin.basis.notes, *origin.set_aside])


def written(frame, path, **options):
    frame.to_csv(path, index=False, **options)
    return path


def as_workbook(frame, folder):
    cells = [float(cell) if cell[0].isdigit() else cell for cell in frame.y]
    frame.assign(y=pd.Series(cells, dtype=object)).to_excel(folder / "a.xlsx", index=False)
    return folder / "a.xlsx"


def as_parquet(frame, folder):
    frame.to_parquet(folder / "a.parquet")
    return folder / "a.parquet"


def as_german(frame, folder):
    return written(frame.assign(y=frame.y.str.replace(".", ",")), folder / "a.csv", sep=";", decimal=",")


def as_partitions(frame, _):
    import dask.dataframe

    return dask.dataframe.from_pandas(frame, npartitions=3)


@pytest.mark.parametrize(
    "make",
    [
        lambda frame, _: frame,
        lambda frame, _: frame.astype({"y": "category"}),
        lambda frame, _: frame.to_dict("list"),
        lambda frame, _: [frame[:1], frame[1:2].astype(float), frame[2:]],
        lambda frame, _: iter([frame[:3], frame[3:]]),
        lambda frame, folder: written(frame, folder / "a.csv"),
        as_german,
        as_workbook,
        as_parquet,
        as_partitions,
    ],
)
def test_marked_cells_are_censored_at_their_own_limits(make, tmp_path):
    problem = pose(br.Linear("log(y) ~ x"), make(MARKED, tmp_path))
    rows = problem.dataset.rows
    assert problem.model == br.Linear("log(y) ~ x", censored=(None, None))
    assert_allclose(np.exp(rows.y), Y)
    assert_array_equal(rows.y == rows.limits.lower, np.isfinite(LOWER))
    assert_array_equal(rows.y == rows.limits.upper, np.isfinite(UPPER))
    assert "4 as below a limit (<) and 1 as above a limit (>)" in " ".join(problem.origin.set_aside)


def test_a_pipe_is_read_once(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(MARKED.to_csv(index=False).encode())))
    assert_array_equal(rows_of(LINE, "-").limits, [LOWER, UPPER])


@pytest.mark.parametrize("make", [as_german, as_parquet])
@pytest.mark.parametrize("marked", [slice(1190, None), slice(1190)])
def test_marks_come_late_or_fill_the_top_of_a_long_file(make, marked, tmp_path, in_tiny_chunks):
    in_tiny_chunks(2000)
    frame = pd.DataFrame({"x": np.arange(1200), "y": [f"{2 + k / 8}" for k in range(1200)]})
    frame.iloc[marked, 1] = "<1.5"
    expected = np.where(frame.y == "<1.5", 1.5, 2 + frame.x / 8)
    rows = rows_of(br.Linear("sqrt(y) ~ x"), make(frame, tmp_path))
    assert_allclose(rows.y**2, expected)
    assert_array_equal(rows.y == rows.limits.lower, expected == 1.5)


def test_a_clean_file_still_streams(frame, tmp_path, in_tiny_chunks):
    in_tiny_chunks()
    problem = pose(LINE, written(frame, tmp_path / "a.csv"))
    assert problem.model is LINE and problem.dataset.source.n_rows is None and not problem.origin.set_aside


def test_a_late_mark_in_an_iterator_has_a_cure():
    def chunks():
        return iter([pd.DataFrame({"x": [0.0, 9], "y": [1.0, 2]}, [20, 21]), MARKED])

    with pytest.raises(br.InputError, match=r"'<0.05' in row 0.*censored=\(None, None\)"):
        pose(LINE, chunks())
    assert_array_equal(rows_of(br.Linear("y ~ x", censored=(None, None)), chunks()).y, [1, 2, *Y])


def test_marks_combine_with_limits():
    frame = pd.DataFrame({"x": X[:6], "y": ["<0.05", "<0.5", "0.02", "3", "<20", ">0.01"]})
    rows = rows_of(br.Linear("y ~ x", censored=(0.1, 10)), frame)
    assert_array_equal(rows.y, [0.1, 0.5, 0.1, 3, 20, 0.01])
    assert_array_equal(rows.limits, [[0.1, 0.5, 0.1, 0.1, 20, -np.inf], [10, 10, 10, 10, np.inf, 0.01]])


def test_a_falling_left_side_swaps_the_marks():
    rows = rows_of(br.Linear("I(1/y) ~ x"), MARKED)
    assert_array_equal(rows.y == rows.limits.upper, np.isfinite(LOWER))


def test_an_empty_limit_is_no_limit_and_dropped_rows_take_their_marks_along(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,lod\n1,0.1,0.5\n2,0.1,\n,<4,\n4,,0.5\n5,<2,NA\n6,3,1\n")
    model = br.Linear("y ~ .", censored=("lod", None), missing="drop")
    rows = rows_of(model, tmp_path / "a.csv")
    assert_array_equal([rows.X[:, 0], rows.y], [[1, 2, 5, 6], [0.5, 0.1, 2, 3]])
    assert_array_equal(rows.limits.lower, [0.5, -np.inf, 2, 1])
    assert "Of the 4 cells of 'y', the data mark 1 as below" in notes_of(model, tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (br.Linear("y ~ x", family="gamma"), "gamma family cannot be censored"),
        (br.Linear("y ~ x", correlation=br.AR1("x")), "AR1"),
        (br.Linear("y ~ x", sigma="evidence"), "evidence"),
        (br.Linear("y ~ (1|x)", group_sd=br.Flat()), r"write C\(g\)"),
        (br.Linear("x ~ y"), "Only the one measured column"),
        (br.Linear("I(y/x) ~ 1"), "Only the one measured column"),
        (br.Linear("I(y > 1) ~ x", family="bernoulli"), "Only the one measured column"),
    ],
)
def test_a_mark_where_there_can_be_no_censoring(model, reason, tmp_path):
    with pytest.raises(br.InputError, match=f"'y' has '<0.05' in line 2.*{reason}"):
        pose(model, written(MARKED, tmp_path / "a.csv"))


def test_update_refuses_a_mark():
    with pytest.raises(br.InputError, match="'<0.05' in row 0.*Fit all the rows together"):
        br.fit(LINE, {"x": X, "y": Y}).update(MARKED)


@pytest.mark.parametrize("cell", ["<LOD", "ND", "BDL", "n.d.", "< LOQ"])
@pytest.mark.parametrize("others", [["1.5"] * 7, ["<1", *["ND"] * 5, "2"], ["1.5", *["ND"] * 6]])
def test_a_mark_must_state_its_limit(cell, others, tmp_path):
    path = written(pd.DataFrame({"x": X, "y": [cell, *others]}), tmp_path / "a.csv")
    with pytest.raises(br.InputError, match=f"'{re.escape(cell)}' in line 2.*write that limit in the cell"):
        pose(br.Linear("log(y) ~ x"), path)


def test_classes_with_signs_are_still_labels(tmp_path):
    frame = pd.DataFrame({"x": ["<65", "≥65"] * 4, "y": np.where(YES, ">50", "<=50")})
    path = written(frame, tmp_path / "a.csv")
    assert_array_equal(rows_of(CHANCE, path).y, YES)
    assert pose(CHANCE, path).dataset.basis.columns == ("x[T.≥65]",)


@pytest.mark.filterwarnings("ignore:The leave-one-out score")
def test_a_censored_fit_rereads_its_rows_and_equals_one_with_stated_limits(tmp_path):
    path = written(MARKED, tmp_path / "a.csv")
    stated = pd.DataFrame({"x": X, "y": Y, "low": LOWER, "high": UPPER})
    priors = {"coef": br.Normal(0, 2), "intercept": br.Normal(0, 5), "sigma": br.HalfNormal(3)}
    expected = br.fit(br.Linear("log(y) ~ x", censored=("low", "high"), **priors), stated)
    br.fit(br.Linear("log(y) ~ x", **priors), path).save(tmp_path / "fit")
    loaded = br.load(tmp_path / "fit")
    assert_allclose(loaded.summary(), expected.summary(), rtol=1e-6)
    assert "censored there" in " ".join(loaded.notes)
    assert_allclose(loaded.loo(data=path).elpd, expected.loo().elpd, rtol=1e-6)
    with pytest.raises(br.InputError, match="not the rows that were fitted"):
        loaded.loo(data=stated)


def labelled(no, yes):
    return [yes if own else no for own in YES]


@pytest.mark.parametrize("in_a_file", [False, True])
@pytest.mark.parametrize(
    ("left", "y", "success"),
    [
        ("y", labelled(False, True), "y is 1 or True"),
        ("y", labelled("no", "yes"), "y is 'yes', and not 'no'"),
        ("y", labelled("no", "Yes"), "y is 'Yes', and not 'no'"),
        ("y", labelled("FALSE", "TRUE"), "y is (1 or True|'TRUE')"),
        ("C(y)", labelled(9, 10), "y is 10, and not 9"),
        ("C(y, levels=['well', 'ill'])", labelled("well", "ill"), "y is 'ill', and not 'well'"),
        ("I(y == 'a')", labelled("b", "a"), "chance that y == .a."),
        ("I(y == 1)", labelled(2, 1), r"chance that y == 1\."),
    ],
)
def test_the_success_is_printed(left, y, success, in_a_file, tmp_path):
    frame, model = pd.DataFrame({"x": X, "y": y}), br.Linear(f"{left} ~ x", family="bernoulli")
    data = written(frame, tmp_path / "a.csv") if in_a_file else frame
    assert_array_equal(rows_of(model, data).y, YES)
    assert re.search(success, notes_of(model, data))


@pytest.mark.parametrize(
    ("y", "success"),
    [
        (labelled("no", "yes"), "'yes'"),
        (np.array(labelled("no", "yes"))[:, None], "'yes'"),
        (pd.Categorical(labelled("well", "ill"), ["well", "ill"]), "'ill'"),
        (pd.Series(labelled(False, True), dtype="boolean"), "1"),
        (YES, "1"),
    ],
)
def test_labels_in_arrays(y, success):
    curve = br.Nonlinear("y ~ expit(a*x)", parameters=["a"], family="bernoulli")
    for model in (br.Linear(family="bernoulli"), curve):
        dataset = pose(model, (X, y)).dataset
        assert_array_equal(dataset.rows.y, YES)
        assert f"chance that y is {success}" in dataset.basis.notes[0]


def test_missing_labels_and_chunks_with_one_label_each():
    y = labelled("no", "yes")
    frame = pd.DataFrame({"x": [0, *X], "y": [None, *y]})
    for formula, data in (("y ~ x", frame), (None, (frame.x, [None, *y]))):
        with pytest.raises(br.InputError, match="missing: 'y' in row 0"):
            pose(br.Linear(formula, family="bernoulli"), data)
        assert_array_equal(rows_of(br.Linear(formula, family="bernoulli", missing="drop"), data).y, YES)
    chunks = (own.astype({"y": "category"}) for _, own in frame[1:].groupby("y"))
    assert_array_equal(rows_of(CHANCE, chunks).y, np.sort(YES))


@pytest.mark.parametrize(
    ("y", "cure"), [(labelled(1, 2), "I(y == 2)"), ([*labelled("a", "c")[:-1], "b"], "I(y == 'c')")]
)
def test_other_outcomes_are_refused_with_a_cure(y, cure):
    with pytest.raises(br.InputError, match=re.escape(cure)):
        pose(CHANCE, {"x": X, "y": y})
    assert_array_equal(rows_of(br.Linear(f"{cure} ~ x", family="bernoulli"), {"x": X, "y": y}).y[:-1], YES[:-1])


def test_cures_for_arrays_and_for_a_forgotten_family(tmp_path):
    for y in (labelled(-1, 1), list("abcabcab")):
        with pytest.raises(br.InputError, match="pass y == (1|'c') in place of y"):
            pose(br.Linear(family="bernoulli"), (X, y))
    with pytest.raises(br.InputError, match="labels 'no', 'yes'.*family=.bernoulli."):
        pose(LINE, written(pd.DataFrame({"x": X, "y": labelled("no", "yes")}), tmp_path / "a.csv"))


def test_a_misspelt_success_is_refused():
    with pytest.raises(br.InputError, match="Did you mean 'yes'"):
        pose(br.Linear("I(y == 'Yes') ~ x", family="bernoulli"), {"x": X, "y": labelled("no", "yes")})


def test_trials(tmp_path):
    frame = pd.DataFrame({"x": X[:4], "dead": [1, 0, 3, 2], "alive": [4, 0, 0, 7], "n all": [5, 0, 3, 9]})
    path = written(frame.assign(share=frame.dead / frame["n all"]), tmp_path / "a.csv")
    for left, trials in (("dead", "n all"), ("dead", "dead + alive"), ("I(share*`n all`)", "n all")):
        rows = rows_of(br.Linear(f"{left} ~ x", family="binomial", trials=trials), path)
        assert_array_equal([rows.y, rows.trials], [[1, 3, 2], [5, 3, 9]])
        assert rows.dropped == 1
    assert_array_equal(rows_of(br.Linear("dead ~ x", family="binomial", trials=9), path).trials, [9] * 4)
    with pytest.raises(br.InputError, match="3 out of 0 in line 4"):
        pose(br.Linear("dead ~ x", family="binomial", trials="alive"), path)
    with pytest.raises(br.InputError, match="not their share"):
        pose(br.Linear("share ~ x", family="binomial", trials="n all"), path)


@pytest.mark.parametrize("as_arrays", [False, True])
def test_a_limit_that_was_rounded_to_single_precision_still_censors(as_arrays):
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    y = np.maximum(1 + x + rng.normal(size=40), 1.1)
    model = br.Linear(None if as_arrays else "y ~ x", censored=(1.1, None))
    double, single = (br.mle(model, (x, own) if as_arrays else {"x": x, "y": own}) for own in (y, y.astype("float32")))
    assert single.log_likelihood == pytest.approx(double.log_likelihood, rel=1e-6)
    assert f"Of the 40 rows, {np.sum(y == 1.1)} are censored." in str(single)


def test_a_limit_that_no_row_reaches_is_noted():
    fit = br.mle(br.Linear("y ~ x", censored=(-9, None)), {"x": [1, 2, 3, 4], "y": [1.0, 3, 2, 5]})
    assert "none is censored" in str(fit)
