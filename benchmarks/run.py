"""Time wdro_fw and its peers side by side: `python benchmarks/run.py [case ...]`."""

import os
import sys
from pathlib import Path


def main() -> None:
    # Peers get every core and the best BLAS kernel. NumPy reads these on import.
    for name in (
        "OPENBLAS_CORETYPE",
        "OPENBLAS_L2_SIZE",
        "OPENBLAS_NUM_THREADS",
        "OMP_NUM_THREADS",
    ):
        os.environ.pop(name, None)
    sys.path.append(str(Path(__file__).parents[1] / "examples"))

    from threadpoolctl import threadpool_info

    from cases import CASES
    from measure import HEADER
    from wdro_fw import _native

    cases = {case.__name__: case for case in CASES}
    if unknown := set(sys.argv[1:]) - set(cases):
        sys.exit(f"Unknown cases {sorted(unknown)}. Choose from {', '.join(cases)}.")
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    print(f"wdro_fw: {_native.INSTRUCTION_SET}.", end=" ")
    print(
        f"BLAS: {blas['internal_api']} {blas.get('architecture')}, {blas['num_threads']} threads."
    )
    print("The ratio is our time (or memory) over theirs; the goal is the most it may be.\n")
    print(HEADER)
    for name in sys.argv[1:] or cases:
        cases[name]()


if __name__ == "__main__":
    main()
