"""Time and peak resident memory of a whole process that streams 20 columns."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from harness import seconds, table

import bayesreg as br

CHUNK = 100_000


def fit_in_this_process(source, rows):
    frame, formula = table(CHUNK, 20)
    data = (frame.copy() for _ in range(rows // CHUNK)) if source == "frames" else source
    kept = []
    took = seconds(lambda: kept.append(br.fit(br.Linear(formula), data)))
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
    assert kept[0].n == rows
    # The same chunk over and over has that chunk's least-squares solution.
    design = np.column_stack([np.ones(CHUNK), frame.values[:, :-1]])
    np.testing.assert_allclose(kept[0].coef, np.linalg.lstsq(design, frame.y)[0], atol=1e-10)
    return took, peak


def write(path, rows):
    from pyarrow import csv, parquet

    chunk = pa.Table.from_pandas(table(CHUNK, 20)[0])
    is_text = path.suffix == ".csv"
    with (
        csv.CSVWriter(path, chunk.schema)
        if is_text
        else parquet.ParquetWriter(path, chunk.schema, use_dictionary=False) as writer
    ):
        for _ in range(rows // CHUNK):
            writer.write_table(chunk)


def streams():
    """Rows of (source, rows, seconds, megabytes). The largest file takes 9 GB of temporary space."""
    for kind, sizes in (("frames", (5, 50)), ("parquet", (5, 50)), ("csv", (1, 10))):
        for millions in sizes:
            with tempfile.TemporaryDirectory() as folder:
                source = kind if kind == "frames" else Path(folder, f"rows.{kind}")
                if kind != "frames":
                    write(source, millions * 10**6)
                yield (
                    kind,
                    millions * 10**6,
                    *json.loads(subprocess.check_output([sys.executable, __file__, source, str(millions * 10**6)])),
                )


if __name__ == "__main__":
    print(json.dumps(fit_in_this_process(sys.argv[1], int(sys.argv[2]))))
