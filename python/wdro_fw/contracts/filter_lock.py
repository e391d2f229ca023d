"""Keeps threads from changing the process's warning filters through our dependencies.

scikit-learn and pandas use `warnings.catch_warnings` inside. When two threads overlap in it, the
second restores the first one's filters, for good. So such calls run one at a time, under this lock.
Never wait for another thread while holding it, as a Dask computation would.
"""

import os
from threading import RLock

FILTER_LOCK = RLock()

if hasattr(os, "register_at_fork"):
    # A child would inherit the lock from a thread that it does not have.
    os.register_at_fork(
        before=FILTER_LOCK.acquire,
        after_in_parent=FILTER_LOCK.release,
        after_in_child=FILTER_LOCK.release,
    )
