import csv
import io
import json
import os
import pty
import select
import shutil
import signal
import subprocess
import sys
import termios

import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.cli import run
from bayesreg.twin import readable

COMMAND = [sys.executable, "-m", "bayesreg"]


@pytest.fixture
def call(frame, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame.to_csv("data.csv", index=False)
    return lambda *words: (run(list(words)), *capsys.readouterr())


@pytest.mark.parametrize(
    ("words", "model"),
    [
        (
            ["y ~ x", "--coef", "Normal(0, 2)", "--sigma", "0.3"],
            br.Linear("y ~ x", coef=br.Normal(0, 2), sigma=0.3),
        ),
        (
            ["y ~ x + z", "--coef", "Normal(0, evidence)", "--sigma", "evidence"],
            br.Linear("y ~ x + z", coef=br.Normal(0, "evidence"), sigma="evidence"),
        ),
        (
            [
                "y ~ bs(x, df=4) + (1|g)",
                "--coef",
                "bs(x, df=4)=Normal(-1, 2, relative=True)",
                "--group-sd",
                "HalfNormal(1)",
                "--weights",
                "w",
            ],
            br.Linear(
                "y ~ bs(x, df=4) + (1|g)",
                coef={"bs(x, df=4)": br.Normal(-1, 2, relative=True)},
                group_sd=br.HalfNormal(1),
                weights="w",
            ),
        ),
        (
            ["rise ~ a*(u - exp(-k*t))", "--start", "a=1", "--prior", "k=LogNormal(0, 1)", "--fixed", "u=1"],
            br.Nonlinear("rise ~ a*(1 - exp(-k*t))", start={"a": 1}, priors={"k": br.LogNormal(0, 1)}),
        ),
    ],
)
def test_options_mirror_the_arguments(call, frame, words, model):
    status, out, _ = call("fit", "data.csv", *words, "--json", "--prob", "0.8")
    printed, expected = json.loads(out), br.fit(model, frame).summary(0.8)
    assert (status, printed["n"], list(printed["summary"])) == (0, 60, list(expected.index))
    assert_allclose([list(row.values()) for row in printed["summary"].values()], expected, 1e-6)


@pytest.mark.parametrize(
    "words",
    [
        ["fit", "absent.csv", "y ~ x"],
        ["fit", ".", "y ~ x"],
        ["fit", "data.csv", "y ~ xx"],
        ["fit", "data.csv", "y x"],
        ["fit", "data.csv"],
        *(
            ["fit", "data.csv", "y ~ x", *more]
            for more in (
                ["--prob", "95"],
                ["--coef", "Norml(0, 1)"],
                ["--coef", "Normal(1, 2, 3, 4, 5, 6)"],
                ["--sigma", "-1"],
                ["--start", "a"],
                ["--plot", "a.doc"],
                ["--save", "no/such"],
                ["--save", "data.csv"],
                ["--encoding", "klingon"],
            )
        ),
        ["reconcile", "data.csv", "y ~ x", "--draws", "0"],
        ["predict", "data.csv", "data.csv"],
    ],
)
def test_a_mistake_is_one_message_and_status_2(call, words):
    status, out, err = call(*words)
    assert (status, out, err.count("Error:")) == (2, "", 1)


def test_exit_status_follows_the_verdict(call, monkeypatch):
    words = ("reconcile", "data.csv", "y ~ x", "--seed", "0")
    status, out, _ = call(*words, "--plot", "bands.png")
    assert status == 0 and "Verdict: agree" in out and os.path.getsize("bands.png") > 10_000
    assert call(*words, "--draws", "30")[0] == 3
    build = readable.write_model
    monkeypatch.setattr(
        readable,
        "write_model",
        lambda described, **more: build(described._replace(rows=described.rows.take(slice(1, None))), **more),
    )
    status, out, _ = call(*words, "--json")
    assert (status, json.loads(out)["verdict"]) == (1, "disagree")


def test_predict_keeps_the_input_and_disarms_formulas(call, frame):
    call("fit", "data.csv", "y ~ x + c", "--save", "fit")
    content = "id;x;c;=note;mean\n007;-1,5;p;=SUM(A1);@a\n008;;q;-2+3;ok\n"
    with open("new.csv", "w") as new:
        new.write(content)
    status, out, _ = call("predict", "fit", "new.csv")
    header, first, second = csv.reader(io.StringIO(out))
    assert status == 0 and header[:6] == ["id", "x", "c", "'=note", "mean", "predicted_mean"]
    assert first[:5] == ["007", "-1,5", "p", "'=SUM(A1)", "'@a"] and second[3:6] == ["'-2+3", "ok", ""]
    assert_allclose(list(map(float, first[5:])), br.load("fit").predict({"x": [-1.5], "c": ["p"]}).iloc[0], 1e-14)
    os.link("new.csv", "alias.csv")
    for target in ("new.csv", "alias.csv", "fit"):
        assert call("predict", "fit", "new.csv", "-o", target)[0] == 2
    with open("new.csv") as new:
        assert new.read() == content


def test_standard_input(engel):
    done = subprocess.run(
        [*COMMAND, "fit", "-", "foodexp ~ income", "--json"], input=engel.read_bytes(), capture_output=True
    )
    assert (done.returncode, json.loads(done.stdout)["n"], done.stderr) == (0, 235, b"")


def test_a_progress_bar_shows_and_ctrl_c_stops_the_sampler(engel):
    ours, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    words = ["reconcile", str(engel), "foodexp ~ income", "--draws", "2000000"]
    with subprocess.Popen(
        [*COMMAND, *words],
        stdout=subprocess.PIPE,
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            shown = b""
            while shown.count(b"Sampling") < 3:
                assert select.select([ours], [], [], 180)[0], shown
                shown += os.read(ours, 4096)
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=20)[0], process.returncode) == (b"", 130)
        finally:
            process.kill()
    shown += os.read(ours, 65536)
    assert b"Interrupted" in shown and b"Traceback" not in shown


def test_the_report_in_a_browser(call, frame, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser is None and not os.environ.get("CI"):
        pytest.skip("no Chromium on PATH")
    levels = frame.c.map({"p": "<script>document.title='run'</script>", "q": "$q$", "r": "서울"})
    frame.assign(c=levels).rename(columns={"y": "가격", "x": "<b>$x$"}).to_csv("data.csv")
    assert (
        call(
            "report",
            str(tmp_path / "data.csv"),
            "가격 ~ `<b>$x$` + c + (1|g)",
            "-o",
            "page.html",
            "--seed",
            "3",
        )[0]
        == 0
    )
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    page = subprocess.run(
        [browser, *flags, "--dump-dom", (tmp_path / "page.html").as_uri()],
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    ).stdout
    assert page.count("<svg") == 5 and "Verdict: agree" in page and "--seed 3" in page and "pymc 6" in page
    assert "&lt;b&gt;$x$</text>" in page and "가격</text>" in page and "<td>c[T.서울]</td>" in page
    assert not any(text in page for text in ("<b>", "<script", 'src="http', 'href="http', str(tmp_path)))


def test_a_crash_is_not_a_verdict(call, monkeypatch):
    monkeypatch.setattr(br, "fit", lambda *_: 1 / 0)
    status, _, errors = call("fit", "data.csv", "y ~ x")
    assert status == 4 and "ZeroDivisionError" in errors and "not a verdict" in errors


def test_a_closed_pipe_is_not_a_verdict(engel):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "bayesreg", "fit", engel, "foodexp ~ income"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_an_unwritable_home_and_single_precision(engel, tmp_path):
    # Nobody can make a folder inside a file.
    (tmp_path / "home").touch()
    settings = {"HOME": str(tmp_path / "home"), "PYTENSOR_FLAGS": "floatX=float32", "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "bayesreg", "reconcile", engel, "foodexp ~ income", "--seed", "1"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0 and "Verdict: agree" in done.stdout, done.stderr
    assert not list(tmp_path.glob("bayesreg-*"))
