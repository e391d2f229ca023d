"""The progress bar of `verbose=True`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext


@contextmanager
def progress_bar(n_radii: int, tol: float) -> Iterator[Callable[[int, float], None]]:
    """Yield a solver's `report` function. Within a radius, the bar counts digits of the gap."""
    from tqdm.auto import tqdm

    label = "Fitting" if n_radii == 1 else f"Fitting {n_radii} radii"
    layout = "{l_bar}{bar}| {elapsed}{postfix}"
    with tqdm(total=n_radii, desc=label, bar_format=layout, miniters=0) as bar:

        def report(position: int, gap: float) -> None:
            digits = math.log(min(max(gap, tol), 1)) / math.log(tol) if gap == gap else 0
            bar.set_postfix_str(f"gap {max(gap, 0):.0e}", refresh=False)
            bar.update(min(max(position + 0.99 * digits - bar.n, 0), n_radii - bar.n))

        yield report
        bar.n = n_radii


@contextmanager
def counter(total: int, label: str, is_shown: bool) -> Iterator[Callable[[], object]]:
    """Yield the function that counts one of `total` fits."""
    from tqdm.auto import tqdm

    with tqdm(total=total, desc=label, unit="fit") if is_shown else nullcontext() as bar:
        yield (lambda: None) if bar is None else bar.update
