"""The one loop over folds that searches for a radius."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from wdro_fw.data.arrays import Array
from wdro_fw.plugins.workers import in_parallel
from wdro_fw.radius.search import Fold, RadiusSearch


def cross_validate(
    fold_of: Callable[[Array, Any], Fold],
    radii: Array,
    splits: Iterable[Any],
    n_jobs: int | None,
    risks: Iterable[float] = (),
) -> tuple[RadiusSearch, list[Fold]]:
    """`fold_of(radii, split)` solves one fold's path, in falling order, and scores it."""
    radii = radii[(-radii).argsort()]
    folds = in_parallel(n_jobs, (partial(fold_of, radii, split) for split in splits))
    search = RadiusSearch.of_folds(radii, folds, list(risks))
    if not search.is_reliable.any():
        warnings.warn(
            "At no radius did the uncertain constraints hold on the held-out samples. The "
            f"largest feasible one is {search.best_radius:.3g}. More samples would help.",
            stacklevel=3,
        )
    return search, folds
