"""Timing, memory, and the rows of the report."""

import ctypes
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

HEADER = (
    "| Fit | Time | Reads of X | Gap | Against | Its time | Ratio | Goal |\n"
    "|---|--:|--:|--:|---|--:|--:|---|"
)


def seconds(call: Callable[[], Any]) -> float:
    """The median time of up to 9 calls, or of as many as start within 4 seconds."""
    # Idle BLAS threads spin for a while, and would slow whoever runs next.
    time.sleep(0.5)
    times: list[float] = []
    while len(times) < 9 and sum(times) < 4:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def extra_bytes(call: Callable[[], Any]) -> int:
    """How far the resident memory peaks above its level before the call. Needs Linux and glibc."""

    def status(name: str) -> int:
        return 1024 * int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    call()
    return status("VmHWM") - before


def show(duration: float) -> str:
    return f"{duration * 1e3:.3g} ms" if duration < 0.9995 else f"{duration:.3g} s"


class Fit:
    """The timed `fit` call of one model. One read of X is the time of `X @ vector`."""

    def __init__(self, name: str, model: Any, X: Any, y: np.ndarray, **options: Any) -> None:
        self.name, self.seconds = name, seconds(lambda: model.fit(X, y, **options))
        self.solution = model.solution_
        if (self.solution.solver, self.solution.status) != ("native", "optimal"):
            raise RuntimeError(f"{name} did not converge natively: {self.solution}")
        vector = np.ones(X.shape[1], X.dtype)
        self.reads = self.seconds / seconds(lambda: X @ vector)

    def check(self, optimum: float) -> None:
        if abs(self.solution.objective / optimum - 1) > 2e-6:
            raise RuntimeError(f"{self.name}: found {self.solution.objective}, not {optimum}.")

    def compare(self, peer: str, peer_seconds: float, most: float | None = None) -> None:
        """Print a row. The goal is to take at most `most` times the peer's time."""
        cells = f"{self.name} | {show(self.seconds)} | {self.reads:.0f} | {self.solution.gap:.0e}"
        print_row(cells, peer, show(peer_seconds), self.seconds / peer_seconds, most)


def compare_times(name: str, ours: float, peer: str, theirs: float, most: float | None) -> None:
    print_row(f"{name} | {show(ours)} | |", peer, show(theirs), ours / theirs, most)


def compare_memory(name: str, used: int, peer: str, peer_bytes: int, most: float) -> None:
    cells = f"{name}, extra memory | {used / 1e6:.0f} MB | |"
    print_row(cells, peer, f"{peer_bytes / 1e6:.0f} MB", max(used, 1) / peer_bytes, most)


def print_row(cells: str, peer: str, amount: str, ratio: float, most: float | None) -> None:
    def as_text(value: float) -> str:
        return f"1/{1 / value:,.0f}" if value < 0.13 else f"{value:.3g}"

    goal = "" if most is None else f"{as_text(most)}: {'met' if ratio <= most else 'MISSED'}"
    print(f"| {cells} | {peer} | {amount} | {as_text(ratio)} | {goal} |", flush=True)
