"""Parquet, Arrow, polars, workbooks and compressed files."""

import bz2
import datetime
import gzip
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from oracles import assert_same_fit
from pyarrow import dataset, parquet

import bayesreg as br


@pytest.fixture(params=["whole", "in chunks"])
def any_size(request, in_tiny_chunks):
    if request.param == "in chunks":
        in_tiny_chunks()


def test_an_index_is_not_a_predictor(frame, tmp_path, any_size):
    some, model = frame.loc[frame.z > 0, ["x", "y"]], br.Linear("y ~ .")
    for data in (some, some.rename_axis("id")):
        data.to_parquet(tmp_path / "a.parquet")
        for source in (tmp_path / "a.parquet", pa.Table.from_pandas(data)):
            assert_same_fit(br.fit(model, source), br.fit(model, some))
    assert_same_fit(*(br.fit(br.Linear("y ~ id"), source) for source in (tmp_path / "a.parquet", data.reset_index())))


def test_periods_do_not_depend_on_what_was_imported(frame, tmp_path):
    data = frame.assign(month=pd.period_range("2000-01", periods=60, freq="M"))
    data.to_parquet(tmp_path / "a.parquet")
    code = "import bayesreg as br; print(br.mle(br.Linear('y ~ month'), 'a.parquet').coef['month'])"
    slope = float(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path))
    days = (data.month.dt.to_timestamp() - pd.Timestamp("1970-01-01")).dt.days
    assert slope == pytest.approx(np.polyfit(days, data.y, 1)[0])


def test_large_labels_are_not_rounded(tmp_path, any_size):
    labels = [2**60 + k % 3 for k in range(6)]
    table = pa.table({"g": [*labels, None], "y": [0.0, 10, 20, 0, 10, 20, 5]})
    parquet.write_table(table, tmp_path / "a.parquet", row_group_size=3)
    for source in (tmp_path / "a.parquet", table, pl.from_arrow(table), dict(zip("gy", table.columns))):
        coef = br.mle(br.Linear("y ~ (1|g)", missing="drop"), source).coef
        assert list(coef.index) == [f"g[{label}]" for label in labels[:3]]
        assert_allclose(coef, [0, 10, 20], atol=1e-12)


def test_levels_are_sorted_unless_an_order_is_declared(tmp_path, any_size):
    order, y = ["mid", "low", "high"], [1.0, 2, 3, 4, 5, 7]

    def baseline(source):
        names = br.mle(br.Linear("y ~ g"), source).coef.index
        (absent,) = (level for level in order if f"g[T.{level}]" not in names)
        return absent

    assert baseline(pl.DataFrame({"g": pl.Series(order * 2, dtype=pl.Categorical), "y": y})) == "high"
    assert baseline({"g": pl.Series(order * 2, dtype=pl.Categorical), "y": y}) == "high"
    assert baseline(pl.DataFrame({"g": pl.Series(order[::-1] * 2, dtype=pl.Enum(order)), "y": y})) == "mid"
    for is_ordered, expected in ((True, "mid"), (False, "high")):
        table = pa.table({"g": pa.DictionaryArray.from_arrays([2, 1, 0] * 2, order, ordered=is_ordered), "y": y})
        parquet.write_table(table, tmp_path / "a.parquet", row_group_size=2)
        assert baseline(table) == baseline(tmp_path / "a.parquet") == expected
    pd.DataFrame({"g": pd.Categorical(order * 2, order), "y": y}).to_parquet(tmp_path / "a.parquet")
    assert baseline(tmp_path / "a.parquet") == baseline(pd.read_parquet(tmp_path / "a.parquet"))


def test_other_containers(frame, tmp_path, any_size):
    model, text = br.Linear("y ~ x + c"), frame.to_csv().encode()
    frame.to_parquet(tmp_path / "inside.parquet.gz", compression="gzip")
    frame.to_parquet(tmp_path / "parts", partition_cols=["c"])
    (tmp_path / "parts" / "_SUCCESS").touch()
    contents = {
        "a.parquet.gz": gzip.compress(frame.to_parquet()),
        "a.csv.GZ": gzip.compress(text),
        "a.bz2": bz2.compress(text),
        "plain.gz": text,
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    arrow = pa.Table.from_pandas(frame)
    sources = [tmp_path / name for name in (*contents, "inside.parquet.gz", "parts")]
    sources += [dataset.dataset(tmp_path / "parts", partitioning="hive"), dataset.dataset(arrow), arrow.to_reader(30)]
    for source in sources:
        assert_same_fit(br.fit(model, source), br.fit(model, frame))
    assert len(br.fit(model, frame).predict(dataset.dataset(arrow))) == 60


def test_broken_containers(frame, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "texts").mkdir()
    frame.to_csv(tmp_path / "texts" / "a.csv")
    (tmp_path / "cut.gz").write_bytes(gzip.compress(frame.to_csv().encode())[:-200])
    for name in ("empty", "texts", "cut.gz"):
        with pytest.raises(br.InputError, match=name):
            br.fit(br.Linear("y ~ x"), tmp_path / name)


def workbook(path, rows, epoch=None):
    book = openpyxl.Workbook()
    book.epoch = epoch or book.epoch
    for row in rows:
        book.active.append(row)
    hidden = book.create_sheet("old")
    hidden.sheet_state = "hidden"
    for row in rows[:3]:
        hidden.append(row)
    book.save(path)
    return path


def test_times_and_durations_in_a_workbook(tmp_path):
    rows = [[datetime.time(hour, 30), datetime.timedelta(hours=10 * hour), 2.0 * hour] for hour in range(1, 6)]
    path = workbook(tmp_path / "a.xlsx", [["clock", "lapse", "y"], *rows])
    assert_allclose(br.mle(br.Linear("y ~ hours(clock)"), path).coef, [-1, 2])
    assert_allclose(br.mle(br.Linear("y ~ hours(lapse)"), path).coef, [0, 0.2], atol=1e-9)
    assert len(br.DataFile(path, sheet="old").read()) == 2


@pytest.mark.parametrize(("epoch", "serial"), [(None, 45292), (CALENDAR_MAC_1904, 43830)])
def test_a_workbooks_own_epoch(tmp_path, epoch, serial):
    path = workbook(tmp_path / "a.xlsx", [["date", "kept"], [serial, datetime.date(2024, 1, 1)]], epoch)
    assert list(br.DataFile(path, serial_dates=True).read().iloc[0]) == [pd.Timestamp("2024-01-01")] * 2


def test_what_surrounds_a_table_in_a_workbook(tmp_path):
    rows = [["Title"], [], ["n", "x", "y"], [None, "s", "V"], *([f"r{x}", x, 1.5 * x] for x in range(4))]
    rows += [["Total", 6, 9], [], ["Source: us"]]
    fit = br.mle(br.Linear("y ~ x"), workbook(tmp_path / "a.xlsx", rows))
    assert fit.n == 4 and all(word in repr(fit) for word in ("units", "total", "footer"))
    named = br.DataFile(tmp_path / "a.xlsx", skip_rows=5, n_rows=2, names=["a", "b", "c"])
    assert named.read().to_dict("list") == {"a": ["r1", "r2"], "b": [1, 2], "c": [1.5, 3]}


def test_parts_in_their_own_order_and_a_filtered_dataset(frame, tmp_path, any_size):
    for part in range(12):
        frame[5 * part : 5 * part + 5].to_parquet(tmp_path / f"part.{part}.parquet")
    fit = br.fit(br.Linear("y ~ x"), frame)
    assert_allclose(fit.predict(tmp_path), fit.predict(frame))
    positive = dataset.dataset(tmp_path).filter(dataset.field("z") > 0)
    assert_same_fit(br.fit(fit.model, positive), br.fit(fit.model, frame[frame.z > 0]))


def test_columns_of_objects(frame):
    model, expected = br.Linear("y ~ c"), br.fit(br.Linear("y ~ c"), frame).summary()
    assert_allclose(br.fit(model, frame.assign(c=[(label, 1) for label in frame.c])).summary(), expected)
    objects = pl.DataFrame({"c": pl.Series(list(frame.c), dtype=pl.Object), "y": frame.y.to_numpy()})
    assert_allclose(br.fit(model, objects).summary(), expected)
