"""The examples in the docs, and the analyses, all run."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayesreg as br
from bayesreg.cli import run

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCRIPTS = sorted(path for path in (ROOT / "analyses").glob("*.py") if path.name != "common.py")


def fenced(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "analyses" / "data", tmp_path / "analyses" / "data")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    plt.close("all")


@pytest.mark.parametrize("page", [p for p in PAGES if fenced(p, "python") or fenced(p, "sh")], ids=lambda p: p.name)
def test_examples(page, scratch, capsys):
    exec("\n".join(fenced(page, "python")), {})
    printed = capsys.readouterr().out
    assert all(output in printed for output in fenced(page, "text"))
    for line in "".join(fenced(page, "sh")).splitlines():
        assert run(shlex.split(line)[1:]) == 0, line


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_analyses(script, scratch, monkeypatch, capsys):
    monkeypatch.setenv("FIGURES", str(scratch))
    monkeypatch.syspath_prepend(script.parent)
    sys.modules.pop("common", None)
    runpy.run_path(str(script), run_name="__main__")
    made, gallery = [path.name for path in scratch.glob("*.*")], (ROOT / "docs" / "gallery.md").read_text("utf-8")
    assert made and capsys.readouterr().out and script.name in gallery
    assert all(f"figures/{name}" in gallery for name in made)


def test_links_lead_somewhere_and_figures_stay_small():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
    assert sum(path.stat().st_size for path in (ROOT / "figures").iterdir()) < 5e6


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert [name for name in [*br.__all__, *br.plot.__all__] if not re.search(rf"[`.]{name}\b", reference)] == []
