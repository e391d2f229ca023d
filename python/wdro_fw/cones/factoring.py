"""Keeps a long formula from being written out in every row that uses it."""

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Cone
from wdro_fw.data.arrays import Mask

FEWEST_SAVED_ENTRIES = 50


def with_variables(builder: Builder, outputs: Affine, is_long: Mask) -> Affine:
    if not (long := np.flatnonzero(is_long)).size:
        return outputs
    own = builder.variables(long.size)
    builder.require(outputs[long] - own, Cone.ZERO)
    return (outputs * np.where(is_long, 0.0, 1.0)).tidied() + own.summed(long, len(outputs))


def substituted(builder: Builder, rows: Affine, outputs: Affine) -> Affine:
    """`rows.after(outputs)`, with variables for long outputs if that saves most entries."""
    counts, uses = outputs.counts(), np.bincount(rows.cols, minlength=len(outputs))
    is_long = (counts > 1) & ((counts - 1) * (uses - 1) > FEWEST_SAVED_ENTRIES)
    # A row has at most one entry for each variable.
    dense = np.bincount(rows.rows, counts[rows.cols]).clip(max=np.unique(outputs.cols).size).sum()
    sparse = np.where(is_long, uses + counts, uses * counts).sum()
    return rows.after(with_variables(builder, outputs, is_long & (2 * sparse < dense))).tidied()
