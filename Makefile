PYTHON ?= python3
BIN := .venv/bin
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

.PHONY: setup demo test test-slow bench

setup: .venv/installed

demo: setup
	$(BIN)/bioml demo --workdir runs/demo

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(PYTEST) -m "not slow"

test-slow: setup
	$(PYTEST) -m slow

bench: .peers/installed .peers-bob/installed
	.peers/bin/python -m benchmarks --json runs/bench.json

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements.txt -e .
	touch $@

.peers/installed: requirements.txt benchmarks/requirements.txt
	$(PYTHON) -m venv .peers
	.peers/bin/pip install -q -r requirements.txt -r benchmarks/requirements.txt
	touch $@

.peers-bob/installed:
	$(PYTHON) -m venv .peers-bob
	.peers-bob/bin/pip install -q bob.bio.vein "scikit-learn<1.6" "setuptools<80"
	touch $@
