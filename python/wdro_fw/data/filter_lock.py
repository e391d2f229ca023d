"""The lock round calls that swap the warning filters."""

import os
from threading import RLock

# scikit-learn and pandas swap the process's warning filters inside many calls. When two threads
# overlap there, the second restores the first one's filters, for good. So those calls take this
# lock. Never wait for another thread while holding it, as a Dask computation would.
FILTER_LOCK = RLock()
if hasattr(os, "register_at_fork"):
    # A child would inherit the lock from a thread that it does not have.
    os.register_at_fork(
        before=FILTER_LOCK.acquire,
        after_in_parent=FILTER_LOCK.release,
        after_in_child=FILTER_LOCK.release,
    )
