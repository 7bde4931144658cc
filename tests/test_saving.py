import json
import pickle
import subprocess
import sys
import zipfile
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import assert_same_fit
from saved_kinds import DATA, FOLDER, KINDS, versions_of

import bayesreg as br
from bayesreg.storage import archive

TOLERANCES = {"nuts": 0.15, "importance": 0.01, "slopes": 0.005, "crossed": 1e-4, "levels": 0.3, "proportional": 0.05}
TOLERANCES |= {"binomial": 0.02, "censored": 0.02}


@pytest.mark.parametrize("kind", KINDS)
def test_a_round_trip_changes_nothing_and_old_files_open(kind, tmp_path):
    fit = KINDS[kind]()
    fit.save(tmp_path / "fit")
    loaded = br.load(tmp_path / "fit")
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]
    assert loaded.model == fit.model and repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.predict(DATA), fit.predict(DATA), check_exact=True)
    for version in versions_of(kind):
        old = br.load(FOLDER / str(version) / f"{kind}.fit")
        assert old.method == fit.method
        assert_allclose(
            old.predict(DATA),
            fit.predict(DATA),
            atol=TOLERANCES.get(kind, 1e-7),
        )


def test_a_new_process_needs_no_data(tmp_path):
    fit = KINDS["closed-form"]()
    fit.save(tmp_path / "fit")
    code = "import bayesreg as br; print(br.load('fit').predict({'x': [2.5], 'c': ['q'], 'w': [1]}).values.tolist())"
    printed = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert json.loads(printed) == fit.predict({"x": [2.5], "c": ["q"], "w": [1]}).values.tolist()


def test_a_function_is_saved_as_its_expression(tmp_path):
    fit = br.fit(br.Nonlinear(lambda x, a, b: a + b * np.sqrt(x), start={"a": 0, "b": 1}), (DATA.x, DATA.y))
    fit.save(tmp_path / "fit")
    assert br.load(tmp_path / "fit").model.expression == "y ~ a + b * sqrt(x)"
    assert br.load(tmp_path / "fit").predict([1, 2]).equals(fit.predict([1, 2]))


def test_no_rows_leave_in_a_file_or_a_pickle(rng, tmp_path):
    X, y, weights = rng.normal(size=(5000, 2)), rng.normal(size=5000), rng.uniform(1, 2, 5000)
    fit = br.fit(br.Linear(weights=weights), (X, y))
    fit.save(tmp_path / "fit")
    assert (tmp_path / "fit").stat().st_size < 4000
    assert len(pickle.dumps(br.fit(br.Linear(), (X, y)))) < 8000
    wide = br.fit(br.Linear(coef=br.Normal(0, 1), sigma=1), (X.reshape(10, -1), y[:10]))
    wide.save(tmp_path / "fit")
    assert not np.tril(archive.read_archive(tmp_path / "fit")["summary"]["factor"], -1).any()
    assert_same_fit(br.load(tmp_path / "fit"), wide)


def test_a_loaded_fit_checks_the_rows_that_it_is_given(tmp_path):
    fit = KINDS["closed-form"]()
    fit.save(tmp_path / "fit")
    loaded = br.load(tmp_path / "fit")
    assert loaded.loo(DATA).elpd == fit.loo().elpd
    assert "observed_data" not in loaded.to_arviz(draws=5).children
    for data, message in (
        (None, "data="),
        (DATA[1:], "not the rows"),
        (DATA.assign(y=DATA.y + 1e-4), "not the rows"),
    ):
        with pytest.raises(br.InputError, match=message):
            loaded.loo(data)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch, failure):
    def fail(member, *_, **__):
        member.write(b"half")
        raise failure

    (tmp_path / "fit").write_bytes(b"old")
    monkeypatch.setattr(archive.npy, "write_array", fail)
    with pytest.raises((br.InputError, KeyboardInterrupt)):
        KINDS["refined"]().save(tmp_path / "fit")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def rewritten(old, new, path):
    with zipfile.ZipFile(FOLDER / "1" / "closed-form.fit") as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new) if name.endswith("json") else source.read(name))
    return path


def test_damaged_foreign_and_newer_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = (FOLDER / "1" / "closed-form.fit").read_bytes()
    for content in (b"", whole[:-30], whole[:200] + b"?" + whole[201:], pickle.dumps([1])):
        (tmp_path / "fit").write_bytes(content)
        with pytest.raises(br.InputError, match="not a saved bayesreg posterior, or is truncated"):
            br.load("fit")
    with pytest.raises(br.InputError, match="version 99, from a newer"):
        br.load(rewritten(b'"version": 1', b'"version": 99', "fit"))
    with pytest.raises(br.InputError, match="not an allowed function"):
        br.load(rewritten(b"bs(x, df=5)", b"open('f', 'w')", "fit"))
    assert not (tmp_path / "f").exists()


@pytest.mark.parametrize(
    "model",
    [
        br.Linear("y ~ x + c", weights="w"),
        br.Linear("y ~ x + z", coef=br.Normal(0, br.HalfCauchy(1))),
        br.Linear("y ~ x + z", coef=br.Normal(0, "evidence"), sigma="evidence"),
        br.Linear("y ~ x + (1|g)", group_sd=br.HalfNormal(1), weights="w"),
        br.Linear("y ~ x + (1|g)", group_sd=br.Flat()),
    ],
)
def test_update_equals_a_fit_of_both(frame, tmp_path, model):
    is_first = (frame.g < "e") & (frame.index < 45)
    br.fit(model, frame[is_first]).save(tmp_path / "fit")
    assert_same_fit(br.load(tmp_path / "fit").update(frame[~is_first]), br.fit(model, frame))


def test_update_keeps_the_first_basis_and_default_prior(frame):
    first = frame[:30]
    held = br.Linear(
        f"y ~ I((x - {first.x.mean()})/{first.x.std()}) + (1|g)", group_sd=br.HalfStudentT(3, first.y.std())
    )
    assert_allclose(
        br.fit(br.Linear("y ~ scale(x) + (1|g)"), first).update(frame[30:]).summary(),
        br.fit(held, frame).summary(),
        1e-8,
    )


def test_chunks_of_any_size_in_any_order(rng):
    X = rng.normal(10, 1, (508, 3))
    y, prior = X @ [1, 2, 3] + rng.normal(size=508), br.Normal(0, 3, relative=True)
    model = br.Linear(coef=prior, intercept=prior, sigma=br.InvGammaVariance(2, 1))
    for sizes in ([1, 7, 500], [500, 1, 7], [7] * 72 + [4], [1] * 508):
        first, *rest = np.split(rng.permutation(508), np.cumsum(sizes)[:-1])
        fit = br.fit(model, (X[first], y[first]))
        for rows in rest:
            fit = fit.update((X[rows], y[rows]))
        assert_same_fit(fit, br.fit(model, (X, y)), 1e-10)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 3)):
            yield from places(value[key], (*path, key))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("version", "kind"),
    [(1, "quadrature"), (1, "laplace"), (2, "importance"), *((versions_of(kind)[-1], kind) for kind in KINDS)],
)
def test_any_key_of_the_wrong_type_is_refused_or_harmless(version, kind, tmp_path):
    with zipfile.ZipFile(FOLDER / str(version) / f"{kind}.fit") as source:
        members = {name: source.read(name) for name in source.namelist()}
    original, refused = members.pop("posterior.json"), 0
    for *parents, key in list(places(json.loads(original)))[1:]:
        for wrong in (None, "text", 3, [["a"]], {}, {"array": "0.npy"}):
            content = json.loads(original)
            reduce(getitem, parents, content)[key] = wrong
            with zipfile.ZipFile(tmp_path / "fit", "w") as target:
                for name, member in (members | {"posterior.json": json.dumps(content)}).items():
                    target.writestr(name, member)
            try:
                fit = br.load(tmp_path / "fit")
                repr(fit), fit.predict(DATA[:1]), fit.draws(2), fit.save(tmp_path / "again")
                if kind in ("closed-form", "refined", "quadrature"):
                    fit.update(DATA)
            except br.InputError:
                refused += 1
            except Exception as error:
                pytest.fail(f"{(*parents, key)} = {wrong!r}: {error!r}")
    assert refused > 200
