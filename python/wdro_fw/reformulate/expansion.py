"""Writes a risk out as rows, one for each piece of each sample, for a general conic solver."""

from dataclasses import replace

import numpy as np

from wdro_fw.cones.factoring import with_variables
from wdro_fw.cones.program import Builder, Program
from wdro_fw.cones.units import Units
from wdro_fw.reformulate.divergences import Reweighting, worst_mean

# An output that would repeat more entries than this, over all samples, becomes a variable.
MOST_REPEATED_ENTRIES = 5000


def expanded(program: Program) -> Program:
    """The program with no risk. Its first variables, and its first rows, are the given ones."""
    risk, builder = program.risk, Builder(program)
    assert risk is not None
    (blocks, pieces, _), n_rows = risk.shape, len(risk.weight)
    outputs = with_variables(
        builder, risk.outputs, (risk.outputs.counts() - 1) * n_rows > MOST_REPEATED_ENTRIES
    )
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
