"""Loads the compiled module for the best instruction set that this processor runs."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

AVAILABLE: tuple[str, ...] = tuple(
    name
    for name in import_module(f"{__name__}._cpu").instruction_sets()
    if find_spec(f"{__name__}._core_{name}")
)
INSTRUCTION_SET: str = os.environ.get("WDRO_FW_INSTRUCTION_SET") or AVAILABLE[0]
if INSTRUCTION_SET not in AVAILABLE:
    raise ImportError(
        f"WDRO_FW_INSTRUCTION_SET is {INSTRUCTION_SET!r}, but this build and processor support "
        f"only {', '.join(AVAILABLE)}."
    )

__all__ = ["AVAILABLE", "INSTRUCTION_SET", "core"]

if TYPE_CHECKING:
    from wdro_fw._native import _core_baseline as core
else:
    core = import_module(f"{__name__}._core_{INSTRUCTION_SET}")
