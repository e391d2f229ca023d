"""Says which uncertain constraints cannot be met, and up to which radius they can."""

import math
from collections.abc import Callable
from typing import Any

from wdro_fw.exceptions import InfeasibleError

# The largest radius is found to this share, and shown to three digits.
ACCURACY, MOST_STEPS = 1e-3, 40

# Whether these uncertain constraints, by position, can be met at a radius.
IsFeasible = Callable[[tuple[int, ...], float], bool]


def explained(
    is_feasible: IsFeasible, names: dict[int, str], safe: set[int], radius: float
) -> InfeasibleError | None:
    """None if the certain constraints are at fault alone. `safe` are probabilities in that form."""
    every = tuple(names)
    if not is_feasible((), 0.0):
        return None
    low, high = 0.0, radius
    if radius == 0 or not is_feasible(every, 0.0):
        high, advice = 0.0, "No radius works, not even 0."
    else:
        for _ in range(MOST_STEPS):
            middle = math.sqrt(low * high) if low else high / 10
            low, high = (middle, high) if is_feasible(every, middle) else (low, middle)
            if high < low * (1 + ACCURACY) or high < 1e-12 * radius:
                break
        advice = f"The largest radius that works is {_rounded_down(low):g}."
    needed = every
    for position in every if len(every) > 1 else ():
        others = tuple(k for k in needed if k != position)
        needed = needed if is_feasible(others, high) else others
    culprits = " together with ".join(names[position] for position in needed)
    if safe.intersection(needed):
        advice = (
            "A probability is met through its safe form, a limit on the CVaR, which is stricter. "
            f"In that form, {advice[0].lower()}{advice[1:]} Try exact=True."
        )
    return InfeasibleError(f"At radius {radius:g}, no decision meets {culprits}. {advice}")


def _rounded_down(value: float) -> Any:
    unit = 10.0 ** (math.floor(math.log10(value)) - 2) if value else 1
    return math.floor(value / unit) * unit
