#!/usr/bin/env bash
# Repairs a Linux wheel, installs it in a clean environment outside the checkout, and fits there.
# Usage: tools/check_wheel.sh WHEEL
set -euo pipefail
wheel=$(realpath "$1")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

python3 -m venv clean
export PATH=$folder/clean/bin:$PATH
pip --quiet install auditwheel patchelf
auditwheel repair --wheel-dir repaired "$wheel"
pip --quiet install --no-compile repaired/*.whl
python - <<'PYTHON'
import numpy as np
import wdro_fw as wdro

X = np.random.default_rng(0).standard_normal((1000, 3))
model = wdro.DRORegressor().fit(X, X @ [1, 2, 3])
assert model.solution_.solver == "native" and np.allclose(model.coef_, [1, 2, 3]), model.coef_
PYTHON

package=$(echo clean/lib/python*/site-packages/wdro_fw)
test -f "$package/py.typed"
if [[ $(uname -m) == x86_64 ]]; then
  # Every AVX instruction has a name that starts with v. The avx2 module shows that the count works.
  count() { objdump -d --no-show-raw-insn "$@" | awk '$2 ~ /^v/ { n++ } END { print n + 0 }'; }
  test "$(count "$package"/_native/_core_avx2*.so)" -gt 0
  test "$(count "$package"/_native/{_core_baseline,_cpu}*.so)" -eq 0
fi
echo "$(basename repaired/*.whl) installs and runs."
