"""A loss as it is far from the data, where only its slopes are left."""

from copy import copy

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.reformulate.expressions.tree import ExpressionTree, Kind


def far_out(tree: ExpressionTree, root: Affine) -> tuple[ExpressionTree, Affine]:
    """Its recession function: without intercepts, and with asymptotes for all curves but norms."""
    far, width, is_needed = copy(tree), tree.width, tree.needed_by(root)
    stand_ins = Affine.of_variables((np.arange(tree.kinds.size) + 1) * width - 1)
    stand_ins *= (tree.kinds > Kind.CONVEX).astype(float)
    for curve in tree.curves:
        if curve.asymptote is not None:
            stand_ins = stand_ins.where(~np.isin(stand_ins.rows, curve.entries))
            stand_ins += curve.asymptote.summed(curve.entries, len(stand_ins))
        elif not curve.p and is_needed[curve.entries].any():
            raise ValueError(
                f"{curve} has no steepest slope that is known, so its worst case at order 1 may be "
                "infinite. Use order=2 for squares, or a divergence ball."
            )

    def slopes_of(rows: Affine) -> Affine:
        is_slope, none = (rows.cols + 1) % width > 0, np.zeros(len(rows))
        others = Affine(rows.rows, rows.cols // width, rows.values, none).where(~is_slope)
        return (
            Affine(rows.rows, rows.cols, rows.values, none).where(is_slope)
            + others.after(stand_ins)
        ).tidied()

    far.rows = slopes_of(tree.rows)
    return far, slopes_of(root)
