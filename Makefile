PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Python compiles what is imported, once. That is far less than pip would compile.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run docs test test-standin lint wheel bench bench-inference test-gpu bench-gpu

run: $(VENV)/examples-installed
	$(BIN)/python examples/tag_sequences.py

# Each fused kernel takes a run of the C++ compiler on the stand-in. So `test` leaves the layers' own gradient checks to
# `test-standin`, and keeps the cases that cover every op type, primitive and CUDA kernel.
STANDIN_TESTS := tests/conformance tests/ops tests/runtime tests/torch_modules \
	tests/fluid/layers/sequence tests/fluid/layers/test_lambda_layer.py

test: lint
	$(BIN)/pytest -q -n auto $(ARGS)
ifeq ($(shell uname -s),Linux)
	$(BIN)/pytest -q -n auto --place standin $(STANDIN_TESTS) $(ARGS)
endif

test-standin: $(VENV)/dev-installed
	$(BIN)/pytest -q -n auto --place standin $(ARGS)

docs: $(VENV)/docs-installed
	$(BIN)/python tools/write_docs.py
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . site

lint: $(VENV)/dev-installed
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(VENV)/examples-installed
	$(BIN)/python tools/build_wheel.py

bench: $(VENV)/examples-installed
	benchmarks/peers.sh
	$(BIN)/python benchmarks/run.py $(ARGS)

bench-inference: $(VENV)/examples-installed
	$(BIN)/python benchmarks/inference/run.py $(ARGS)

# These two install nothing. They use the Python that has CuPy, and graphcore from this folder.
test-gpu bench-gpu: export PYTHONPATH := $(CURDIR):$(CURDIR)/ops:$(CURDIR)/runtime:$(PYTHONPATH)

test-gpu:
	$(PYTHON) -m pytest -q -n auto --maxprocesses 8 --place cuda $(ARGS)

bench-gpu:
	$(PYTHON) benchmarks/run.py --gpu $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/examples-installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q -e ".[examples]"
	touch $@

# The reference imports every module that it describes.
$(VENV)/docs-installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q -e ".[docs,onnx,tagging,torch]"
	touch $@

$(VENV)/dev-installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q --no-compile -e ".[examples,dev]"
	touch $@
