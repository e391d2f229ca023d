PYTHON ?= python3
VENV ?= .venv
# What the wheel is built from: this folder, or an sdist.
WDRO_SOURCE ?= .
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal
WHEEL := $$(ls $(VENV)/wheel/*.whl)
SOURCES := pyproject.toml CMakeLists.txt cpp/CMakeLists.txt $(wildcard cpp/cmake/*.cmake) \
	$(shell find cpp python -name '*.[ch]pp' -o -name '*.py' -o -name '*.pyi')
PLUGINS := $(dir $(wildcard plugins/*/pyproject.toml))
# The release whose CPU build the tests run on.
TORCH := torch==2.13.0
WITH_TOOLS := PATH="$(abspath $(BIN)):$$PATH"
CONFIGURE_TESTS := $(WITH_TOOLS) cmake -G Ninja -DWDRO_TESTS=ON -DWDRO_WERROR=ON

.PHONY: demo docs test test-slow test-lowest test-cpp test-clang test-arm test-torch lint bench run-bench clean
.PRECIOUS: $(VENV)/extra-%

demo: $(VENV)/extra-demo
	$(BIN)/python examples/flights_demo.py

# Always from scratch, so that no warning is skipped and the gallery runs on the present code.
docs: $(VENV)/extra-docs $(VENV)/prices
	rm -rf build/site docs/gallery docs/reference
	$(BIN)/python -m sphinx --quiet --fail-on-warning docs build/site
	@echo "The site is in build/site/index.html."

test: $(VENV)/extra-test $(VENV)/plugins $(VENV)/prices
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/extra-test $(VENV)/plugins $(VENV)/prices
	$(PYTEST) -m slow

# Every lower limit in pyproject.toml becomes a pin, in an environment of its own.
test-lowest:
	mkdir -p build
	$(PYTHON) tools/lowest_versions.py > build/lowest.txt
	$(MAKE) test test-slow VENV=.venv-lowest PINS="--constraint build/lowest.txt"

test-cpp: $(VENV)/tools
	$(CONFIGURE_TESTS) -S cpp -B build/cpp
	$(BIN)/cmake --build build/cpp
	build/cpp/wdro_tests

# Every module and the C++ tests. Unoptimised, which is quick and keeps Eigen's assertions on.
test-clang: $(VENV)/tools
	$(CONFIGURE_TESTS) -S . -B build/clang -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=None \
		-DWDRO_INSTRUCTION_SETS=all -DPython_EXECUTABLE="$(abspath $(BIN))/python" \
		-Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)"
	$(BIN)/cmake --build build/clang
	build/clang/cpp/wdro_tests

test-arm: $(VENV)/tools
	$(CONFIGURE_TESTS) -S cpp -B build/arm -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
		-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_EXE_LINKER_FLAGS=-static
	$(BIN)/cmake --build build/arm
	qemu-aarch64 build/arm/wdro_tests

test-torch: $(VENV)/extra-test $(VENV)/plugins
	$(PIP) install $(TORCH)
	$(PYTEST) -k torch tests

# mypy also reads the types of the packages that the tests need.
lint: $(VENV)/extra-lint $(VENV)/extra-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/stubtest --mypy-config-file pyproject.toml --allowlist tools/stubtest_allowlist.txt \
		wdro_fw._native._core_baseline wdro_fw._native._cpu
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(filter %pp,$(SOURCES))

# The peers get an environment of their own.
bench:
	$(MAKE) run-bench VENV=.venv-bench

run-bench: $(VENV)/peers
	$(BIN)/python benchmarks/run.py $(ONLY)

clean:
	rm -rf .venv .venv-bench .venv-dev .venv-lowest build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/tools: | $(BIN)/python
	$(PIP) install cmake ninja "pybind11>=3.1"
	touch $@

$(VENV)/package: $(SOURCES) | $(BIN)/python
	@echo "Building wdro_fw, which takes a few minutes."
	rm -rf $(VENV)/wheel
	$(PIP) wheel --no-deps --wheel-dir $(VENV)/wheel $(WDRO_SOURCE)
	$(PIP) install --no-deps --force-reinstall $(WHEEL)
	touch $@

$(VENV)/extra-%: $(VENV)/package
	$(PIP) install $(PINS) "$(WHEEL)[$*]"
	touch $@

$(VENV)/plugins: $(VENV)/package $(wildcard plugins/*/*.py plugins/*/pyproject.toml)
	$(PIP) install --no-deps $(PLUGINS)
	touch $@

# skfolio requires cvxpy-base, which would overwrite cvxpy's files with another release's.
$(VENV)/prices: | $(BIN)/python
	$(PIP) install --no-deps skfolio
	touch $@

$(VENV)/peers: $(VENV)/package $(VENV)/plugins $(VENV)/prices
	$(PIP) install $(TORCH) "$(WHEEL)[bench,dask]"
	$(PIP) install --no-deps skwdro
	touch $@
