"""Threads that live for one call."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event
from typing import Any, TypeVar

Result = TypeVar("Result")


def on_own_thread(run: Callable[[], Result], stop: Event | None = None) -> Result:
    """Every call of HiGHS goes through this, SciPy's `linprog` and `milp` included.

    HiGHS keeps its workers until the calling thread ends, and a forked child would wait for them
    for ever. Compiled code also sees no Ctrl-C, so `run` can poll `stop` for it.
    """
    pool = ThreadPoolExecutor(1)
    job = pool.submit(run)
    try:
        while not wait([job], 0.1).done:
            pass
        return job.result()
    finally:
        if stop:
            stop.set()
        pool.shutdown(wait=bool(wait([job], 0.7).done))


def in_threads(
    n_threads: int, function: Callable[..., Result], *items: Iterable[Any]
) -> list[Result]:
    """As `map`, for work that releases the GIL. No thread outlives the call."""
    with ThreadPoolExecutor(n_threads) as threads:
        return list(threads.map(function, *items))
