"""Writes nested sums of maxima as plain lists of affine pieces, where there are few enough."""

import numpy as np

from wdro_fw.data.arrays import IndexArray
from wdro_fw.solvers.models.algebra import Algebra, Entry
from wdro_fw.solvers.programs.affine import Affine


def flattened(algebra: Algebra, values: Affine, most: int) -> tuple[Affine, IndexArray] | None:
    """The pieces, and the value that each belongs to. None if a value has more than `most`.

    The outermost maximum is replaced by each of its pieces in turn. One that appears twice, as in a
    mean plus a CVaR, thus takes the same piece in both places.
    """
    owners = np.arange(len(values))
    while True:
        entries = algebra.entries_of(values)
        if (algebra.kinds[entries] > Entry.MAXIMUM).any():
            return None
        latest = np.zeros(len(values), np.intp)
        np.maximum.at(latest, values.rows, entries * (algebra.kinds[entries] == Entry.MAXIMUM))
        if not latest.any():
            return values, owners
        is_opened = (entries == latest[values.rows]) & (entries > 0)
        weights = np.bincount(values.rows, values.values * is_opened, len(values)).astype(float)
        by_owner = np.argsort(algebra.owners, kind="stable")
        first, last = (
            np.searchsorted(algebra.owners[by_owner], latest, s) for s in ("left", "right")
        )
        counts = np.maximum(last - first, 1)
        source = np.repeat(np.arange(len(values)), counts)
        if np.bincount(owners := owners[source]).max() > most:
            return None
        within = np.arange(source.size) - (counts.cumsum() - counts)[source]
        pieces = algebra.rows[by_owner[first[source] + within]] * weights[source]
        rest = Affine(values.rows, values.cols, values.values * ~is_opened, values.constant)
        values = (rest[source] + pieces).tidied()


def table(algebra: Algebra, pieces: Affine, width: int | None = None) -> Affine:
    """Each piece's slopes and then its intercept, as functions of the entries.

    With the width 2, each piece has a single coordinate.
    """
    entries, coordinates = np.divmod(pieces.cols, algebra.width)
    width = width or algebra.width
    coordinates = np.where(coordinates == algebra.width - 1, width - 1, coordinates % (width - 1))
    places, is_number = pieces.rows * width + coordinates, entries == 0
    constant = np.zeros(len(pieces) * width)
    constant[width - 1 :: width] = pieces.constant
    np.add.at(constant, places[is_number], pieces.values[is_number])
    return Affine(places[~is_number], entries[~is_number], pieces.values[~is_number], constant)


def by_coordinate(algebra: Algebra, root: Affine, most: int) -> Affine | None:
    """The table of a sum with one term for each coordinate, padded to equally many pieces."""
    size, entries = algebra.width - 1, algebra.entries_of(root)
    if (algebra.kinds[entries] > Entry.MAXIMUM).any():
        return None
    terms = Affine(np.arange(entries.size), root.cols, root.values, np.zeros(entries.size))
    if not entries.size or (found := flattened(algebra, terms, most)) is None:
        return None
    pieces, owners = found
    coordinates, term = pieces.cols % algebra.width, owners[pieces.rows]
    home, is_slope = np.zeros(len(terms), np.intp), coordinates < size
    home[term[is_slope]] = coordinates[is_slope]
    if (home[term] != coordinates)[is_slope].any():
        return None
    sums = terms.summed(home, size) + np.eye(1, size)[0] * root.constant[0]
    if (found := flattened(algebra, sums, most)) is None:
        return None
    pieces, owners = found
    counts = np.bincount(owners)
    padded = (counts.cumsum() - counts)[:, None] + np.arange(counts.max()) % counts[:, None]
    return table(algebra, pieces[padded], 2)
