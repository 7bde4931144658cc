# Each target installs what it needs into .venv. Python 3.12 or later is required.
PYTHON ?= python3
BIN := .venv/bin
export MPLBACKEND := agg

.PHONY: demo test lint wheel figures bench calibration

demo: .venv/has-test
	$(BIN)/python analyses/engel.py
	@echo "The bands are in figures/engel.png"

test: .venv/has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel: $(BIN)/uv
	.ci/check-install

figures: .venv/has-test
	for script in $(filter-out analyses/common.py,$(wildcard analyses/*.py)); do $(BIN)/python $$script || exit 1; done

# pyGAM would hold SciPy at an older release, and runs with the newer one.
bench: .venv/has-bench
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps pygam
	$(BIN)/python benchmarks/run.py

calibration: .venv/has-test
	$(BIN)/python benchmarks/calibration.py

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12) and "Python 3.12 or later is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/has-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[$*]"
	@touch $@
