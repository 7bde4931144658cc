import ast
import subprocess
import sys
from pathlib import Path

import bayesreg

PACKAGE = Path(bayesreg.__file__).parent
# From the bottom up. Parts that share a line may not import each other.
LAYERS = [
    ["errors", "names", "threads"],
    ["arguments"],
    ["model", "reading"],
    ["data"],
    ["results"],
    ["optimise", "storage"],
    ["direct", "twin"],
    ["api"],
    ["reconciliation"],
    ["plot"],
    ["__init__"],
    ["cli", "sklearn"],
    ["__main__"],
]
HEIGHT = {part: height for height, parts in enumerate(LAYERS) for part in parts}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            for alias in node.names:
                package, *rest = f"{getattr(node, 'module', alias.name)}.{alias.name}".split(".")
                if package == "bayesreg":
                    yield rest[0] if rest[0] in HEIGHT else "__init__"


def test_imports_point_only_down():
    edges = {
        (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), part)
        for path in PACKAGE.rglob("*.py")
        for part in imported_parts(path)
    }
    assert ("api", "twin") in edges
    assert [(one, other) for one, other in edges if one != other and HEIGHT[other] >= HEIGHT[one]] == []


def test_the_command_starts_without_the_slow_parts_of_scipy():
    slow = {"scipy.optimize", "scipy.stats", "scipy.interpolate"}
    code = "import sys, bayesreg.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "bayesreg.cli" in loaded and not slow.intersection(loaded)


def test_a_direct_fit_loads_nothing_heavy(engel, tmp_path):
    code = f"""
import sys, bayesreg as br
path = {str(engel)!r}
line = br.Linear("foodexp ~ cr(income, df=3) - 1", sigma=br.HalfNormal(100))
for model in (line, br.Nonlinear("foodexp ~ a*income**b", start=dict(a=1, b=1))):
    br.mle(model, path), br.find_map(model, path, br.Momentum())
    br.fit(model, path).save("fit")
    repr(br.load("fit")), br.load("fit").predict(path)
print([name for name in sys.modules if name.startswith(("pymc", "pytensor", "arviz", "matplotlib", "dask"))])
"""
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        == "[]\n"
    )
