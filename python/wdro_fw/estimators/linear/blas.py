"""Keeps NumPy's matrix products on the calling thread.

After a product, idle BLAS threads spin on the cores that the solver needs next. A search that
alternates between the two then takes several times as long.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from wdro_fw.data.filter_lock import FILTER_LOCK

# The limit is the process's, so of fits that overlap the first sets it and the last lifts it.
_limit, _users = ExitStack(), 0


@cache
def _controller() -> Any:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _users
    with FILTER_LOCK:
        if _users == 0:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with FILTER_LOCK:
            _users -= 1
            if _users == 0:
                _limit.close()
