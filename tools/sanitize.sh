#!/usr/bin/env bash
# Runs the tests of the native code under GCC's sanitizers, with Eigen's assertions on.
# Usage, after `make test`: tools/sanitize.sh address,undefined|thread [build|test]
set -euo pipefail
cd "$(dirname "$0")/.."
kinds=$1
step=${2:-both}
python=${VENV:-.venv}/bin/python
target=$PWD/build/sanitized-${kinds%%,*}

if [[ $step != test ]]; then
  WDRO_WERROR=OFF "$python" -m pip --quiet wheel --no-deps --wheel-dir "$target/wheel" . \
    -C build-dir="$target/cmake" -C install.strip=false \
    -C cmake.define.WDRO_SANITIZE="$kinds" -C cmake.define.WDRO_INSTRUCTION_SETS=baseline
  "$python" -m zipfile -e "$target"/wheel/*.whl "$target/package"
fi
[[ $step != build ]] || exit 0

if [[ $kinds == thread ]]; then
  runtime=libtsan.so
  tests=(tests/{estimators/prescription/test_neighbors,modelling/test_path}.py
    tests/solvers/linear/test_{interior,large,runtime}.py
    -k "not (fork or instruction or import or interrupt or factorisation)")
else
  runtime=libasan.so
  tests=(tests/{ambiguity/test_divergences,estimators/prescription/test_neighbors,test_kernels}.py
    tests/data/test_{awkward_data,dask}.py tests/modelling/test_{errors,path}.py
    tests/plugins/test_plugins.py tests/solvers/linear/test_{certificate,interior,large}.py
    tests/solvers/linear/test_{sparse_groups,variation}.py
    -n 2 -k "not (cluster or killed or joblib or flights or factorisation or full_size)")
fi
# Python is not instrumented, so the runtime is preloaded, with the C++ library for exceptions.
LD_PRELOAD="$(c++ -print-file-name=$runtime) $(c++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=halt_on_error=1 OPENBLAS_NUM_THREADS=1 \
  PYTHONPATH="$target/package" "$python" -m pytest -q --capture=sys "${tests[@]}"
