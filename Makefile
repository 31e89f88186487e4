PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: run test lint bench

run: $(VENV)/examples-installed
	$(BIN)/python examples/tag_sequences.py

test: lint
	$(BIN)/pytest -q -n auto $(ARGS)

lint: $(VENV)/dev-installed
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/examples-installed
	benchmarks/peers.sh
	$(BIN)/python benchmarks/run.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/examples-installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q -e ".[examples]"
	touch $@

$(VENV)/dev-installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q -e ".[examples,dev]"
	touch $@
