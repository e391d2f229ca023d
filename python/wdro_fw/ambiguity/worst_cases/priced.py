"""The worst case of a loss with a diagram, from each sample's best move at the best price."""

import math
from functools import partial

import numpy as np

from wdro_fw.ambiguity.worst_cases.atoms import SLIVER
from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.expressions.tree import at_entries
from wdro_fw.reformulate.terms.valuation import Valuation
from wdro_fw.reformulate.wasserstein.gains import best_lengths

BISECTIONS = 70


def at_the_best_price(valuation: Valuation, entries: Array) -> WorstCase:
    """Moves just below that price overspend, and those just above do not, so they are mixed."""
    setting, moves_at = valuation.setting, partial(_best_moves, valuation, entries)
    form, norm, weight = setting.form, setting.norm, setting.weight
    assert norm is not None

    def spare(moves: Array) -> float:
        lengths = norm.row_values(moves) / form.radius
        return 0.0 if form.order == math.inf else 1 - float(weight @ lengths**form.order)

    low, high = (float(end[0]) for end in valuation.price_range(entries))
    low, high = max(low, 1e-30 * high), high * (1 + 1e-9)
    (far, slopes), share = moves_at(low), 1.0
    if spare(near := far) < 0:
        near = moves_at(high)[0]
        for _ in range(BISECTIONS):
            if spare(moves := moves_at(middle := math.sqrt(low * high))[0]) < 0:
                low, far = middle, moves
            else:
                high, near = middle, moves
        share = spare(near) / (spare(near) - spare(far))
    mass = np.append(share * weight, (1 - share) * weight)
    moves, is_attained = np.vstack([far, near]), True
    if (
        form.order == 1
        and share == 1
        and spare(far) > 0
        and (ray := _steepest_ray(valuation, entries)).any()
    ):
        # Samples whose piece is as steep can take the rest. Otherwise only a sliver can.
        is_steep = slopes @ ray >= low * (1 - 1e-9)
        if is_attained := bool(is_steep.any()):
            moves[: weight.size][is_steep] += ray * spare(far) * form.radius / (weight @ is_steep)
        else:
            mass[[0, weight.size]] = weight[0] * np.array([1 - SLIVER, SLIVER])
            moves[weight.size] += ray * spare(far) * form.radius / mass[weight.size]
    is_same = np.tile((np.abs(far - moves[weight.size :]) <= 1e-9 * np.abs(far)).all(axis=1), 2)
    mass = np.where(is_same, np.append(weight, 0 * weight), mass)
    origins = np.flatnonzero(mass) % weight.size
    points = setting.samples[origins] + moves[mass > 0]
    return WorstCase(points, mass[mass > 0], origins, 0.0, is_attained)


def _best_moves(valuation: Valuation, entries: Array, price: float) -> tuple[Array, Array]:
    """For each sample, with the slopes of the piece that it then has."""
    diagram, gains, form = valuation.diagram, valuation.gains, valuation.setting.form
    assert gains is not None
    matrix = at_entries(diagram.known, diagram.width, entries)[:, :-1].T
    walks = valuation.walks(entries, np.array([price]))
    slopes = np.hstack([matrix @ diagram.flows(diagram.best_rows(*walk[1:])) for walk in walks]).T
    if gains.prices is None:
        distinct, which = np.unique(slopes, axis=0, return_inverse=True)
        ways = np.array([*map(gains.norm.steepest, distinct)])[which.ravel()]
        steepness = (ways * slopes).sum(axis=1, keepdims=True)
        return ways * best_lengths(form, steepness, price, np.array(np.inf)), slopes
    rooms = (
        np.array(np.inf)
        if gains.rooms is None
        else np.where(slopes.T > 0, gains.rooms[1], gains.rooms[0]).T
    )
    lengths = best_lengths(form, np.abs(slopes) / gains.prices, price, rooms)
    return np.sign(slopes) * lengths / gains.prices, slopes


def _steepest_ray(valuation: Valuation, entries: Array) -> Array:
    """Of length one, along an open way; or zero."""
    gains, size = valuation.gains, valuation.diagram.width - 1
    assert gains is not None
    steepness, is_open = gains.steepness(entries)
    if not (steepness * is_open).any():
        return np.zeros(size)
    slope = gains.slopes(entries).reshape(-1, gains.size)[best := (steepness * is_open).argmax()]
    if gains.columns is None or gains.prices is None:
        return gains.norm.steepest(slope)
    return np.asarray(np.eye(1, size, gains.columns[best])[0] * np.sign(slope) / gains.prices)
