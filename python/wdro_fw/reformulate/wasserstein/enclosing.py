"""A larger ball, in which the worst point of a sample is a corner of a box."""

import math
from dataclasses import replace

import numpy as np

from wdro_fw.cones.epigraphs import row_duals
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.supports import Box
from wdro_fw.norms.lp import Lp
from wdro_fw.norms.weighted import Weighted
from wdro_fw.reformulate.wasserstein.pricing import lp_prices


def enclosing(form: DecisionRisk) -> DecisionRisk | None:
    """At order inf, a box about each sample. At a finite order, all of a bounded box."""
    box, size = form.support if isinstance(form.support, Box) else None, form.task.samples.shape[1]
    if form.norm is None:
        return None
    reach = row_duals(form.norm, np.eye(size))  # of a move of length one along each coordinate
    norm = Weighted(np.where(reach > 0, 1 / reach.clip(1e-300), np.inf), Lp(math.inf))
    if form.order == math.inf:
        if lp_prices(form.norm, math.inf, size) is None or box is not form.support:
            return replace(form, norm=norm, support=box)
    elif box is not None:
        widths = np.diff(box.bounds(size), axis=0)[0][reach > 0] / reach[reach > 0]
        if np.isfinite(widths).all():
            return replace(form, norm=norm, order=math.inf, radius=float(widths.max()))
    return None
