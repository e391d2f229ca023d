PYTHON ?= python3
VENV ?= .venv
# What the wheel is built from: this folder, or an sdist.
WDRO_SOURCE ?= .
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet
WHEEL := $$(ls $(VENV)/wheel/*.whl)
SOURCES := pyproject.toml CMakeLists.txt $(shell find cpp python -name '*.[ch]pp' -o -name '*.py' -o -name '*.pyi')
PLUGINS := $(dir $(wildcard plugins/*/pyproject.toml))
# The release whose CPU build the tests run on.
TORCH := torch==2.13.0

.PHONY: demo test test-torch lint bench run-bench clean
.PRECIOUS: $(VENV)/extra-%

demo: $(VENV)/extra-demo
	$(BIN)/python examples/flights_demo.py

test: $(VENV)/extra-test $(VENV)/plugins
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

test-torch: $(VENV)/extra-test
	$(PIP) install $(TORCH)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 -k torch tests

lint: $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/stubtest --mypy-config-file pyproject.toml --allowlist tools/stubtest_allowlist.txt \
		wdro_fw._native._core_baseline wdro_fw._native._cpu
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(filter cpp/%,$(SOURCES))

# The peers get an environment of their own.
bench:
	$(MAKE) run-bench VENV=.venv-bench

run-bench: $(VENV)/peers
	$(BIN)/python benchmarks/run.py $(ONLY)

clean:
	rm -rf .venv .venv-bench build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/package: $(SOURCES) | $(BIN)/python
	@echo "Building wdro_fw, which takes a few minutes."
	rm -rf $(VENV)/wheel
	$(PIP) wheel --no-deps --wheel-dir $(VENV)/wheel $(WDRO_SOURCE)
	$(PIP) install --no-deps --force-reinstall $(WHEEL)
	touch $@

$(VENV)/extra-%: $(VENV)/package
	$(PIP) install "$(WHEEL)[$*]"
	touch $@

$(VENV)/plugins: $(VENV)/package $(wildcard plugins/*/*.py plugins/*/pyproject.toml)
	$(PIP) install --no-deps $(PLUGINS)
	touch $@

# skfolio requires cvxpy-base, which would overwrite cvxpy's files with another release's.
$(VENV)/peers: $(VENV)/package
	$(PIP) install $(TORCH) "$(WHEEL)[bench,dask]"
	$(PIP) install --no-deps skfolio skwdro
	touch $@
