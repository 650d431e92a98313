# Each target sets up what it needs, in .venv. To choose a Python: make demo PYTHON=python3.15
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint dist

demo: $(VENV)/.installed
	$(BIN)/feedercast demo --out out/demo

# One thread each, because the test processes fill the cores. A file's tests share their fits.
test: $(VENV)/.installed-dev
	$(BIN)/feedercast setup-r
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
		$(BIN)/pytest --numprocesses logical --maxprocesses 8 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The wheel is built from the sdist, so a file that either lacks is missed in the wheel.
dist: $(VENV)/.installed-dev
	rm -rf dist
	$(BIN)/python -m build

# Checked first, so that an old Python leaves no environment for the next attempt to reuse.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || \
		{ echo "This needs Python 3.15 or later. Name one: make PYTHON=python3.15" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
