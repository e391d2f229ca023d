"""Writes a risk out as rows, one for each piece of each sample, for a general conic solver."""

from dataclasses import replace

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Cone, Program
from wdro_fw.cones.units import Units
from wdro_fw.data.arrays import Mask
from wdro_fw.reformulate.divergences import Reweighting, worst_mean

# An output that would repeat more entries than this, over all samples, becomes a variable.
MOST_REPEATED_ENTRIES = 5000
FEWEST_SAVED_ENTRIES = 50


def _with_variables(builder: Builder, outputs: Affine, is_long: Mask) -> Affine:
    if not (long := np.flatnonzero(is_long)).size:
        return outputs
    own = builder.variables(long.size)
    builder.require(outputs[long] - own, Cone.ZERO)
    return (outputs * np.where(is_long, 0.0, 1.0)).tidied() + own.summed(long, len(outputs))


def substituted(builder: Builder, rows: Affine, outputs: Affine) -> Affine:
    """`rows.after(outputs)`, but long outputs become variables if that saves most of the entries."""
    counts, uses = outputs.counts(), np.bincount(rows.cols, minlength=len(outputs))
    is_long = (counts > 1) & ((counts - 1) * (uses - 1) > FEWEST_SAVED_ENTRIES)
    # A row has no more entries than there are variables in the outputs.
    dense = np.bincount(rows.rows, counts[rows.cols]).clip(max=np.unique(outputs.cols).size).sum()
    sparse = np.where(is_long, uses + counts, uses * counts).sum()
    return rows.after(_with_variables(builder, outputs, is_long & (2 * sparse < dense))).tidied()


def expanded(program: Program) -> Program:
    """The program with no risk. Its first variables, and its first rows, are the given ones."""
    risk, builder = program.risk, Builder(program)
    assert risk is not None
    (blocks, pieces, _), n_rows = risk.shape, len(risk.weight)
    outputs = _with_variables(builder, risk.outputs, (risk.outputs.counts() - 1) * n_rows > MOST_REPEATED_ENTRIES)
    block, piece, row = np.indices((blocks, pieces, n_rows)).reshape(3, -1)
    tops = builder.variables(blocks * n_rows)
    rows = builder.require(tops[block * n_rows + row] - risk.rows(block, piece, row).after(outputs))
    ball = Reweighting(risk.weight, risk.divergence, risk.radius)
    builder.pay(worst_mean(builder, ball, tops.summed(np.arange(len(tops)) % n_rows, n_rows)))
    places = np.arange(rows.start, rows.stop).reshape(blocks, pieces, n_rows)
    return replace(builder.program(), piece_rows=places)


def softened(program: Program, units: Units, ratio: float) -> Program:
    """A relaxation in which no piece is over `ratio` times as steep as its sample's mildest.

    A maximum is at least any mixture of its pieces. So a steep piece is mixed with the mildest,
    which changes nothing where it is not the largest.
    """
    rows, places = program.rows, program.piece_rows
    sizes = np.zeros(len(rows))
    np.maximum.at(sizes, rows.rows, np.abs(rows.values) * units.scale[rows.cols])
    mildest = np.take_along_axis(places, sizes[places].argmin(axis=1, keepdims=True), axis=1)
    share = np.ones(len(rows))
    share[places] = np.minimum(ratio * sizes[mildest].clip(units.objective) / sizes[places], 1)
    if (share == 1).all():
        return program
    others = np.arange(len(rows))
    others[places] = mildest
    return replace(program, rows=(rows * share + rows[others] * (1 - share)).tidied())
