"""The rows of the transport dual for a decision's listed pieces."""

from collections.abc import Callable

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Cone
from wdro_fw.cones.risk import Risk
from wdro_fw.losses.of_samples import MinAffine
from wdro_fw.reformulate.expressions.pieces import Pieces
from wdro_fw.reformulate.expressions.stage import Rows
from wdro_fw.reformulate.wasserstein.dual import MovingRows
from wdro_fw.reformulate.wasserstein.space import Space, check_moves

# It may add variables of the rows' own to the builder.
MakeRows = Callable[[Builder], MovingRows]


def of_maximum(space: Space, pieces: Pieces) -> tuple[Space, MovingRows]:
    """With several blocks, the space that is returned is on a line."""
    risk = Risk(space.points, space.weight, pieces.table, pieces.blocks)
    blocks, count, width = risk.shape
    block, piece, row = np.indices((blocks, count, len(space.points))).reshape(3, -1)
    places = np.arange(len(pieces.table)).reshape(risk.shape)[..., :-1]
    stretch = np.broadcast_to(space.stretch.reshape(blocks, 1, width - 1), places.shape)
    rows = MovingRows(
        row * blocks + block,
        block * count + piece,
        Rows.of_entries(risk.rows(block, piece, row).after(pieces.table)),
        Rows.of_entries(pieces.table[places] * stretch.ravel()),
    )
    return space.on_a_line() if blocks > 1 else space, rows


def of_minimum(space: Space, loss: MinAffine, unit: float = 1) -> MakeRows:
    """A minimum of pieces is the least of their mixtures, and is concave in the sample."""
    slopes = np.array([slope.value for slope in loss.slopes]) / unit
    intercepts = np.ravel([intercept.value for intercept in loss.intercepts]) / unit
    (n_rows, size), count = space.points.shape, len(slopes)
    check_moves(n_rows * (count + size))
    levels, steps = space.points @ slopes.T + intercepts, slopes * space.stretch
    least, (row, piece) = levels.min(axis=1), np.indices(levels.shape).reshape(2, -1)

    def make(builder: Builder) -> MovingRows:
        mixture = builder.variables(levels.size)
        builder.require(mixture)
        builder.require(mixture.summed(row, n_rows) + -1.0, Cone.ZERO)
        excess = (mixture * (levels - least[:, None]).ravel()).summed(row, n_rows)
        mixed = Affine(
            (row[:, None] * size + np.arange(size)).ravel(),
            mixture.cols.repeat(size),
            steps[piece].ravel(),
            np.zeros(n_rows * size),
        )
        own = Rows.of_own(excess + least), Rows.of_own(mixed)
        return MovingRows(np.arange(n_rows), np.zeros(n_rows, np.intp), *own, has_own_slopes=True)

    return make
