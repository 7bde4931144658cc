"""Design matrices against formulaic's, and the parsers against arbitrary text."""

import contextlib
import math
import pickle

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import assert_same_fit

import bayesreg as br
from bayesreg.cli.options import read_value
from bayesreg.data.dataset import open_dataset
from bayesreg.data.new_rows import new_rows
from bayesreg.model import expression


def assert_matches_formulaic(right, frame):
    theirs = formulaic.model_matrix(right, frame)
    model = br.Linear(f"y ~ {right}")
    dataset, new = open_dataset(model, frame), frame[3:20].assign(x=frame.x[3:20] * 0.9)
    assert ["Intercept"] * (model.intercept is not False) + list(dataset.basis.columns) == list(theirs.columns)
    columns = list(dataset.basis.columns)
    assert_allclose(dataset.rows.X, theirs[columns].to_numpy(float), atol=1e-11)
    assert_allclose(
        new_rows(dataset.basis, new, None)[0].X,
        theirs.model_spec.get_model_matrix(new)[columns].to_numpy(float),
        atol=1e-11,
    )


@pytest.mark.parametrize(
    "right",
    [
        *("x * z * c", "0 + c:g", "c:g + x:c", "c / x", "x %in% c", "(x + z + c)**2 - x:z", "c - 1", "1"),
        *(
            "poly(x, 4) + poly(z, 3, raw=True)",
            "scale(x):center(z) + standardize(t)",
            "scale(x, center=1, scale=2)",
        ),
        *(
            "bs(x, df=6)",
            "bs(t, knots=[2, 5], degree=2):c",
            "bs(x, df=5, include_intercept=True)",
            "bs(t, degree=1)",
        ),
        *("cr(x, df=4)", "cr(x, df=4, constraints='center')", "cc(t, df=5)", "cr(scale(x), knots=[0.0])"),
        *(
            "C(c, contr.treatment('q'))",
            "C(g, contr.sum) * x",
            "C(g, Helmert)",
            "C(g, contr.poly)",
            "0 + C(c, contr.diff)",
        ),
        *(
            "C(c, levels=['r', 'q', 'p'])",
            "np.log(w) + I(x**2) + {x * z} + exp(-t/3)",
            "I(x > 0) + I(c == 'p')",
        ),
        *("C(x > 0)", "Q('x')", "np.sin(2*np.pi*t)", "log(w + 1e-3)"),
    ],
)
def test_designs_equal_formulaics(frame, right):
    assert_matches_formulaic(right, frame)


terms = st.recursive(
    st.sampled_from(["x", "z", "c", "g", "log(w)", "poly(t, 2)"]),
    lambda inner: st.tuples(
        st.sampled_from(["({} + {})", "{} + {}", "{}:{}", "{} * {}", "({}) / ({})"]), inner, inner
    ).map(lambda p: p[0].format(*p[1:])),
    max_leaves=6,
)


@given(right=terms, ending=st.sampled_from(["", " - 1", " + 0", " - x"]))
def test_term_algebra_equals_formulaics(frame, right, ending):
    assert_matches_formulaic(right + ending, frame)


@pytest.mark.parametrize(
    "name",
    [
        "a b",
        "a/b",
        "$x$",
        "<b>",
        "가격",
        "µg",
        "x`y",
        "class",
        "1st",
        "it's",
        'a"b',
        "a~b|c",
        "_0",
        "pi",
        "कीमत",
        "a\\b",
    ],
)
def test_any_column_name(frame, name, tmp_path):
    quoted, data = "`" + name.replace("`", "``") + "`", frame.rename(columns={"w": name})
    fit = br.fit(br.Linear(f"y ~ {quoted} + log({quoted}) + poly(x*{quoted}, 2)"), data)
    assert_allclose(fit.summary(), br.fit(br.Linear("y ~ w + log(w) + poly(x*w, 2)"), frame).summary())
    assert fit.coef.index[1] == name
    assert fit.derive(quoted)["mean"] == pytest.approx(fit.coef[name])
    assert name in fit.to_arviz(data, draws=5).posterior.term
    fit.save(tmp_path / "fit")
    assert br.load(tmp_path / "fit").predict(data).equals(fit.predict(data))


def test_every_kind_of_table_gives_one_fit(frame, tmp_path):
    model = br.Linear("y ~ x + c", weights="w")
    frame.to_csv(tmp_path / "a.csv")
    tables = [
        pl.from_pandas(frame),
        pl.from_pandas(frame).lazy(),
        frame.to_dict("list"),
        frame.convert_dtypes(),
        tmp_path / "a.csv",
    ]
    for table in [*tables, frame.astype({"c": pd.CategoricalDtype(list("pqrs"))}), frame.astype(object)]:
        assert_same_fit(br.fit(model, table), br.fit(model, frame))
    assert_same_fit(br.fit(br.Linear("y ~ x + c", weights=frame.w), frame), br.fit(model, frame))
    arrays = br.fit(br.Linear(), (frame[["x", "z"]], frame.y))
    assert_same_fit(arrays, br.fit(br.Linear("y ~ ."), frame[["x", "y", "z"]]))
    assert_allclose(arrays.predict(frame[["z", "x", "c"]]), arrays.predict(frame[["x", "z"]].to_numpy()))


def test_dates_are_days_unless_a_unit_is_given(frame):
    data = frame.assign(when=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(60), "D"), day=np.arange(60))
    plain, bare = br.fit(br.Linear("y ~ day"), data), br.fit(br.Linear("y ~ when"), data)
    assert bare.coef["when"] == pytest.approx(plain.coef["day"]) and "days since 1970-01-01" in repr(bare)
    assert_allclose(bare.predict({"when": ["2020-01-11"]}), plain.predict({"day": [10]}))
    assert_allclose(br.fit(br.Linear("y ~ years(when, since='2020-01-01')"), data).coef, plain.coef * [1, 365.25])
    with pytest.raises(br.InputError, match="must hold dates"):
        bare.predict({"when": [3.0]})


def test_models_are_frozen_values():
    model = br.Linear("y ~ x", coef={"x": br.Normal([1], [2])}, weights=[1, 2])
    assert pickle.loads(pickle.dumps(model)) == model and model in {model}
    assert model != br.Linear("y ~ x")
    with pytest.raises(AttributeError):
        model.sigma = 1
    with pytest.raises(TypeError):
        model.coef["z"] = br.Flat()


arithmetic = st.recursive(
    st.sampled_from(["a", "b", "2", "0.5"]),
    lambda inner: st.tuples(
        st.sampled_from(["({}+{})", "{}-{}", "{}*{}", "{}/({})", "-{}+{}", "abs({})**-{}", "atan2({},{})"]),
        inner,
        inner,
    ).map(lambda p: p[0].format(*p[1:])),
    max_leaves=8,
)


@given(arithmetic)
def test_expressions_mean_what_python_means_and_print_back(text):
    values = {"a": 1.3, "b": 0.7}
    with contextlib.suppress(ZeroDivisionError, OverflowError):
        expected, tree = eval(text, {"atan2": math.atan2}, values), expression.parse(text)
        assert expression.evaluate(tree, values) == pytest.approx(expected)
        assert expression.parse(expression.render(tree)) == tree


PIECES = [
    *"xzcgy~+-*/:^|().,{}[]`'\"=<&% 0129\n\\#é",
    *(
        "**",
        "1e400",
        "0.5",
        "(1|g)",
        "%in%",
        "True",
        "None",
        "'p'",
        "pi",
        "df=",
        "degree=",
        "knots=",
        "levels=",
        "raw=",
        "center=",
    ),
    *(
        "I(",
        "C(",
        "Q(",
        "log(",
        "bs(",
        "cr(",
        "poly(",
        "scale(",
        "years(",
        "where(",
        "contr.sum",
        "Treatment(",
        "Normal(",
        "x,",
        "x)",
        "3)",
    ),
]
noise = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)
calls = st.tuples(
    st.sampled_from(["C", "Q", "I", "bs", "cr", "cc", "poly", "scale", "center", "days", "log", "maximum"]),
    st.lists(
        st.sampled_from(
            [
                "x",
                "c",
                "3",
                "-1",
                "0.5",
                "'a'",
                "None",
                "True",
                "[0]",
                "[]",
                "[[1]]",
                "Sum",
                "Treatment('k')",
                "x>0",
                "df=4",
                "knots=2",
                "knots=['a']",
                "levels=[1]",
                "levels=[[1],[2]]",
                "ddof=60",
                "scale='a'",
                "extrapolation='na'",
                "lower_bound=0",
                "poly(x,2)",
                "C(c)",
                "c=='p'",
            ]
        ),
        max_size=4,
    ),
).map(lambda p: f"{p[0]}({', '.join(p[1])})")


@given(text=noise | calls | st.text(max_size=12))
def test_any_text_is_a_model_or_an_input_error(frame, text):
    actions = (
        lambda: br.fit(br.Linear(f"y ~ {text}"), frame).predict(frame),
        lambda: br.fit(br.Linear(f"{text} ~ x"), frame),
        lambda: br.Nonlinear(f"y ~ a*{text}", start={"a": 1}),
        lambda: br.fit(br.Linear("y ~ x + c"), frame).derive(text),
        lambda: read_value(text),
    )
    for action in actions:
        try:
            action()
        except br.InputError as error:
            assert len(str(error)) > 15
