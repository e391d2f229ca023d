"""Whether the adversary of a program with no support would stay inside one.

If so, that adversary is also in the smaller ball, so the program's lower bound holds there too.
"""

import numpy as np

from wdro_fw.cones.risk import Risk
from wdro_fw.contracts.supports import Box, Region, slack_of
from wdro_fw.data.arrays import Array, IndexArray

# Shares of the largest shift, and of a piece's mass, that are a solver's noise.
NOISE = 1e-10
ROWS_AT_ONCE = 1024


def blocked_shares(risk: Risk, z: Array, shifts: Array, support: Region, order: float) -> Array:
    """For each block and piece, the share of its shift that the samples have no room for.

    At order 1 any rows may carry a shift. Otherwise all of a piece's rows move alike.
    """
    blocked, size = np.zeros(z.shape[:2]), risk.samples.shape[1]
    shifts = np.where(np.abs(shifts) > NOISE * np.abs(shifts).max(), shifts, 0)
    for block, piece in np.argwhere(shifts.any(axis=2)):
        shift, mass = np.zeros(size), z[block, piece]
        shift[block * risk.width : (block + 1) * risk.width] = shifts[block, piece]
        rows, carried = np.flatnonzero(mass > NOISE * mass.mean()), 0.0
        longest = np.inf if order == 1 else 1 / mass.sum()
        for some in np.split(rows, range(ROWS_AT_ONCE, rows.size, ROWS_AT_ONCE)):
            carried += (
                mass[some] * _room(risk.samples, some, shift, support).clip(0, longest)
            ).sum()
            if carried >= 1:
                break
        blocked[block, piece] = max(1 - carried, 0)
    return blocked


def _room(samples: Array, rows: IndexArray, shift: Array, support: Region) -> Array:
    """How many times each of these rows can take the shift."""
    if isinstance(support, Box):
        moved = np.flatnonzero(shift)
        lower, upper = support.bounds(shift.size)
        face = np.where(shift > 0, upper, lower)[moved]
        return ((face - samples[np.ix_(rows, moved)]) / shift[moved]).min(axis=1)
    C, d = support.faces(shift.size)
    rates = C @ shift
    ahead = rates > NOISE * (np.abs(C) @ np.abs(shift))
    return (slack_of(C[ahead], d[ahead], samples[rows]) / rates[ahead]).min(axis=1, initial=np.inf)
