import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from chunking import read_in_tiny_chunks
from hypothesis import HealthCheck, settings

os.environ["MPLBACKEND"] = "agg"
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=60_000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

ROOT = Path(__file__).parent.parent


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frame():
    """Sixty rows with numbers, a weight, a three-level category and a six-level group."""
    rng, n = np.random.default_rng(1), 60
    data = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.normal(size=n),
            "t": np.linspace(0, 10, n),
            "w": rng.uniform(0.5, 2, n),
        }
    )
    data["c"], data["g"] = rng.choice(list("pqr"), n), rng.choice(list("abcdef"), n)
    data["y"] = 1 + 2 * data.x + data.g.map(dict(zip("abcdef", rng.normal(size=6)))) + rng.normal(size=n)
    data["rise"] = 5 * (1 - np.exp(-0.5 * data.t)) + rng.normal(0, 0.2, n)
    return data


@pytest.fixture
def engel():
    return ROOT / "analyses" / "data" / "engel.csv"


@pytest.fixture
def reference():
    """Reads a file of outside reference results: JSON as an object, and any other as its path."""
    folder = ROOT.parent / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the NIST and posteriordb reference files are not beside this checkout")
    return lambda name: json.loads((folder / name).read_text()) if name.endswith(".json") else folder / name


@pytest.fixture
def in_tiny_chunks(monkeypatch):
    """Makes every file count as large, and be read a few lines at a time."""
    return lambda characters=60: read_in_tiny_chunks(monkeypatch, characters, tail=8)
