"""Writes nested sums of maxima as plain lists of affine pieces, where there are few enough."""

from dataclasses import dataclass

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.data.arrays import IndexArray
from wdro_fw.reformulate.expressions.tree import MOST_DERIVED_NUMBERS, ExpressionTree, Kind


@dataclass(frozen=True)
class Pieces:
    """`table` maps the entries to the slopes and intercepts, as in `Risk`."""

    table: Affine
    blocks: int = 1


def flattened(
    tree: ExpressionTree, values: Affine, most: int, stops_at: Kind | None = None
) -> tuple[Affine, IndexArray] | None:
    """The pieces, and the value that each belongs to. None if a value has more than `most`.

    The outermost maximum is replaced by each of its pieces in turn. One that appears twice, as in a
    mean plus a CVaR, thus takes the same piece in both places. Entries of the kind `stops_at` are
    left as they are.
    """
    owners = np.arange(len(values))
    while True:
        entries = tree.entries_of(values)
        if ((kinds := tree.kinds[entries]) > Kind.MAXIMUM)[kinds != stops_at].any():
            return None
        latest = np.zeros(len(values), np.intp)
        np.maximum.at(latest, values.rows, entries * (tree.kinds[entries] == Kind.MAXIMUM))
        if not latest.any():
            return values, owners
        if np.bincount(owners, _pieces_of(tree, latest)[1]).max() > most:
            return None
        values, source = opened(tree, values, latest)
        owners = owners[source]


def _pieces_of(tree: ExpressionTree, maxima: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Where each one's rows start among the rows in their owners' order, and their number."""
    counts = np.bincount(tree.owners, minlength=tree.kinds.size)
    return (counts.cumsum() - counts)[maxima], np.maximum(counts[maxima], 1)


def opened(tree: ExpressionTree, values: Affine, maxima: IndexArray) -> tuple[Affine, IndexArray]:
    """Each value with each piece in place of its one of `maxima`, and the value that it came from.

    A value stays as it is if that entry is 0.
    """
    entries, (first, counts) = tree.entries_of(values), _pieces_of(tree, maxima)
    is_opened = (entries == maxima[values.rows]) & (entries > 0)
    weights = np.bincount(values.rows, values.values * is_opened, len(values)).astype(float)
    source = np.repeat(np.arange(len(values)), counts)
    within = np.arange(source.size) - (counts.cumsum() - counts)[source]
    pieces = tree.rows[np.argsort(tree.owners, kind="stable")[first[source] + within]]
    return (values.where(~is_opened)[source] + pieces * weights[source]).tidied(), source


def table(tree: ExpressionTree, pieces: Affine, width: int | None = None) -> Affine:
    """Each piece's slopes and then its intercept, as functions of the entries.

    With the width 2, each piece has a single coordinate.
    """
    entries, coordinates = np.divmod(pieces.cols, tree.width)
    width = width or tree.width
    if len(pieces) * width > max(MOST_DERIVED_NUMBERS, 4 * pieces.values.size):
        raise ValueError(
            f"A maximum or a probability has {len(pieces):,} pieces in {width - 1:,} coordinates, "
            f"and the limit is {MOST_DERIVED_NUMBERS:,} for their product. Use fewer of either."
        )
    coordinates = np.where(coordinates == tree.width - 1, width - 1, coordinates % (width - 1))
    places, is_number = pieces.rows * width + coordinates, entries == 0
    constant = np.zeros(len(pieces) * width)
    constant[width - 1 :: width] = pieces.constant
    np.add.at(constant, places[is_number], pieces.values[is_number])
    return Affine(places[~is_number], entries[~is_number], pieces.values[~is_number], constant)


def by_coordinate(tree: ExpressionTree, root: Affine, most: int) -> Affine | None:
    """The table of a sum with one term for each coordinate, padded to equally many pieces."""
    size, entries = tree.width - 1, tree.entries_of(root)
    if (tree.kinds[entries] > Kind.MAXIMUM).any():
        return None
    terms = Affine(np.arange(entries.size), root.cols, root.values, np.zeros(entries.size))
    if not entries.size or (found := flattened(tree, terms, most)) is None:
        return None
    pieces, owners = found
    coordinates, term = pieces.cols % tree.width, owners[pieces.rows]
    home, is_slope = np.zeros(len(terms), np.intp), coordinates < size
    home[term[is_slope]] = coordinates[is_slope]
    if (home[term] != coordinates)[is_slope].any():
        return None
    sums = terms.summed(home, size) + np.eye(1, size)[0] * root.constant[0]
    if (found := flattened(tree, sums, most)) is None:
        return None
    pieces, owners = found
    counts = np.bincount(owners)
    padded = (counts.cumsum() - counts)[:, None] + np.arange(counts.max()) % counts[:, None]
    return table(tree, pieces[padded], 2)
