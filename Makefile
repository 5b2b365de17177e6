PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST ?= $(VENV)/lowest

# The sizes of the long runs.
EXAMPLES ?= 300
KERNELS ?= 3000
SEED ?= 0

# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint properties fuzz lowest

# Tune a few real layers on the best device, then call one from a new process.
run: $(VENV)/.has-package
	$(BIN)/tilecl tune examples/layers.toml --budget 12
	$(BIN)/python examples/tuned_layer.py

test: $(VENV)/.has-test
	$(BIN)/pytest -n logical --maxprocesses 8 --dist worksteal -ra $(ARGS)

# mypy reads the optional packages that the tests install.
lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The ops' property tests, with more examples, and every one of them on the device.
properties: $(VENV)/.has-test
	TILECL_EXAMPLES=$(EXAMPLES) $(BIN)/pytest -n logical tests/ops -k "random or oclgrind or small_devices"

# Random kernels at random configs, against the interpreter.
fuzz: $(VENV)/.has-test
	$(BIN)/python -m tests.dsl.fuzz $(SEED) $(KERNELS)

# The tests, in an environment of their own, with each `>=` of pyproject.toml held at its bound.
lowest:
	mkdir -p $(LOWEST)
	grep -oE '"[^" ]+>=[0-9.]+' pyproject.toml | sed -E 's/^"//; s/(\[.*\])?>=/==/' > $(LOWEST)/pins.txt
	$(MAKE) test VENV=$(LOWEST) PIP_ARGS="--constraint $(LOWEST)/pins.txt"

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-test $(VENV)/.has-lint: $(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_ARGS) --editable ".[$*]"
	touch $@
