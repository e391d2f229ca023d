"""A sum of one loss per coordinate, when the cost and the support also split by coordinate.

Each entry of each sample is then a sample of its own on a line, and they share one budget.
"""

from dataclasses import replace

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.losses.of_samples import SumOfMaxAffine
from wdro_fw.norms.lp import Lp
from wdro_fw.solvers.conic.atoms import Atoms
from wdro_fw.solvers.conic.transport import Piece, Space


def on_a_line(space: Space) -> Space | None:
    """The entries, row after row; or None if the space does not split."""
    size = space.stretch.size
    sides = [sign for sign in (-1, 1) if (sign * space.faces > 0).any()]
    box = np.kron(np.reshape(sides, (-1, 1)), np.eye(size))
    if space.norm != Lp(space.order) or not np.array_equal(space.faces, box):
        return None
    slack = space.slack.reshape(len(space.points), len(sides), size).transpose(0, 2, 1)
    return replace(
        space,
        points=space.points.reshape(-1, 1),
        weight=np.repeat(space.weight, size) / size,
        stretch=space.stretch[:1],
        unit=space.unit * size ** (1 / space.order),
        faces=np.reshape(sides, (-1, 1)).astype(float),
        slack=slack.reshape(space.points.size, len(sides)),
    )


def line_pieces(loss: SumOfMaxAffine, space: Space, unit: float) -> list[Piece]:
    """In units of `unit` for the whole sum, which is the mean over entries times their number."""
    size = space.stretch.size
    entries = np.arange(space.points.size).reshape(space.points.shape)
    return [
        Piece(
            entries[:, j], level * (size / unit), np.array([slope * size * space.stretch[j] / unit])
        )
        for j in range(size)
        for slope, level in loss.lines(space.points, j)
    ]


def rejoined(atoms: Atoms, space: Space) -> Atoms:
    """Whole samples again. Each sample's entries are matched by their cumulative shares."""
    size = space.stretch.size
    # The smallest shares come first, where their digits survive the sums.
    order = np.lexsort([atoms.mass, atoms.origin])
    by_entry = np.split(
        order, np.searchsorted(atoms.origin[order], np.arange(1, space.points.size))
    )
    parts: list[tuple[Array, ...]] = []
    for row in np.flatnonzero(space.weight):
        entries = by_entry[row * size : (row + 1) * size]
        ends = [total / total[-1] for total in (atoms.mass[own].cumsum() for own in entries)]
        cuts = np.unique(np.concatenate(ends))
        moves = [
            atoms.move[own[end.searchsorted(cuts)], 0]
            for own, end in zip(entries, ends, strict=True)
        ]
        mass = space.weight[row] * np.diff(cuts, prepend=0)
        parts.append((np.full(cuts.size, row), mass, np.column_stack(moves), 0 * mass))
    return Atoms(*map(np.concatenate, zip(*parts, strict=True)))
