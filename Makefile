PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet
SOURCES := pyproject.toml CMakeLists.txt $(shell find cpp python -type f -not -name '*.pyc')
PLUGINS := $(dir $(wildcard plugins/*/pyproject.toml))

.PHONY: demo test lint bench clean
.PRECIOUS: $(VENV)/extra-%

demo: $(VENV)/extra-demo
	$(BIN)/python examples/flights_demo.py

test: $(VENV)/extra-test $(VENV)/plugins
	$(BIN)/python -m pytest -q

lint: $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(filter cpp/%,$(SOURCES))

bench: $(VENV)/extra-bench
	$(BIN)/python benchmarks/run.py $(ONLY)

clean:
	rm -rf $(VENV) build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/package: $(SOURCES) | $(BIN)/python
	@echo "Building wdro_fw, which takes a few minutes."
	rm -rf $(VENV)/wheel
	$(PIP) wheel --no-deps --wheel-dir $(VENV)/wheel .
	$(PIP) install --no-deps --force-reinstall $(VENV)/wheel/*.whl
	touch $@

$(VENV)/extra-%: $(VENV)/package
	$(PIP) install "$$(ls $(VENV)/wheel/*.whl)[$*]"
	touch $@

$(VENV)/plugins: $(VENV)/package $(wildcard plugins/*/*.py plugins/*/pyproject.toml)
	$(PIP) install --no-deps $(PLUGINS)
	touch $@
