"""The distributions in a Wasserstein ball that make a polyhedral event most and least likely.

Each sample either pays for the shortest way across the event's boundary or stays. The budget goes
to the nearest first.
"""

import math
from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from wdro_fw.ambiguity.worst_cases.atoms import pulled_inside
from wdro_fw.cones.affine import Affine
from wdro_fw.cones.epigraphs import require_dual_norms
from wdro_fw.cones.program import Builder
from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.contracts.forms import take_in_order
from wdro_fw.contracts.supports import Region, slack_of
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.norms.lp import Lp
from wdro_fw.norms.weighted import Weighted
from wdro_fw.reformulate.wasserstein.space import Space, check_moves
from wdro_fw.solvers.backends.runners import solve_auxiliary
from wdro_fw.threads import on_own_thread

# In typical lengths: the solver's accuracy, and how far past a face a point is put.
ACCURACY, PAST = 1e-7, 1e-9
LARGEST_MULTIPLIER = 1e5


def extreme_case(space: Space, event: Region, largest: bool) -> WorstCase:
    """Its `expected_loss` is the event's probability."""
    A, b = event.faces(space.stretch.size)
    slack = slack_of(A, b, space.points)
    is_inside = np.all(slack >= 0, axis=1)
    lengths = np.linalg.norm(A * space.stretch, axis=1)
    faces, slack = A * space.stretch / lengths[:, None], slack / lengths
    rows = np.flatnonzero((is_inside != largest) & (space.weight > 0) & (space.radius > 0))

    way = _way_in if largest else _way_out
    move, distance = way(space, rows, faces, slack)

    moved = _affordable(
        distance / max(space.radius, 1e-300), space.weight[rows], space.order, largest
    )
    stayed = space.weight - np.bincount(rows, moved, space.weight.size)
    mass = np.concatenate([stayed, moved])
    points = np.vstack([space.points, space.points[rows] + move * space.stretch])
    probability = float(space.weight @ is_inside + (moved.sum() if largest else -moved.sum()))
    # The event is closed, so mass must go past its boundary to leave: a spent budget falls short.
    is_spent = space.order < math.inf and bool(
        (moved < space.weight[rows])[distance < np.inf].any()
    )
    kept, origin = mass > 1e-15 * space.weight.max(), np.append(np.arange(stayed.size), rows)
    return WorstCase(
        points[kept], mass[kept], origin[kept], min(max(probability, 0), 1), largest or not is_spent
    )


def _way_in(space: Space, rows: IndexArray, faces: Array, slack: Array) -> tuple[Array, Array]:
    """Each row's shortest move into the event, and its cost."""
    move = np.zeros((rows.size, space.size))
    if not rows.size or (depth := _depth(space, faces, slack[0])) <= -ACCURACY:
        return move, np.full(rows.size, np.inf)
    room = slack[rows] - PAST * (depth > ACCURACY)
    if _moves_by_coordinate(space, faces):
        for face, column in zip(*np.nonzero(faces), strict=True):
            move[:, column] += np.minimum(room[:, face], 0) / faces[face, column]
        is_reached = ~move[:, space.norm.immovable(space.size)].any(axis=1)
    else:
        move, is_reached = _shortest_moves(space, rows, faces, room)
    return move, np.where(is_reached, space.norm.row_values(move), np.inf)


def _way_out(space: Space, rows: IndexArray, faces: Array, slack: Array) -> tuple[Array, Array]:
    """Likewise, through whichever face is nearest."""
    move, distance = np.zeros((rows.size, space.size)), np.full(rows.size, np.inf)
    for face, room in zip(faces, slack.T, strict=True) if rows.size else []:
        if _depth(space, -face[None], -room[:1]) <= ACCURACY:
            continue
        needed, is_straight = room[rows] + PAST, _moves_by_coordinate(space, face[None])
        if is_straight or not space.faces.size:
            if (steepness := space.norm.dual(face)) == 0:
                continue
            direction = face if is_straight else space.norm.steepest(face)
            cost = needed / steepness
            is_nearer = cost < distance
            move[is_nearer] = np.outer(needed[is_nearer], direction / (direction @ face))
        else:
            found, is_reached = _shortest_moves(space, rows, -face[None], -needed[:, None])
            cost = np.where(is_reached, space.norm.row_values(found), np.inf)
            is_nearer = cost < distance
            move[is_nearer] = found[is_nearer]
        distance = np.minimum(cost, distance)
    return move, distance


def _are_bounds(space: Space, sides: Array) -> bool:
    """Whether the sides and the support each bound one coordinate."""
    return all((np.count_nonzero(own, axis=1) == 1).all() for own in (sides, space.faces))


def _moves_by_coordinate(space: Space, sides: Array) -> bool:
    """In these norms no coordinate's move makes another's cheaper, so each stops at its bound."""
    norm = space.norm.norm if isinstance(space.norm, Weighted) else space.norm
    is_once = len(np.unique(np.sign(sides), axis=0)) == len(sides) if len(sides) > 1 else True
    return isinstance(norm, Lp) and _are_bounds(space, sides) and is_once


def _affordable(cost: Array, mass: Array, order: float, may_touch: bool) -> Array:
    """The mass that a budget of one moves."""
    if order == math.inf:
        return np.asarray(mass * (cost <= 1 + ACCURACY * (1 if may_touch else -1)))
    price = np.maximum(cost.clip(max=1e50) ** order, 1e-100)
    taken = take_in_order(np.argsort(price), mass * price, 1)
    return np.where(cost < np.inf, np.where(taken < mass * price, taken / price, mass), 0)


def _depth(space: Space, sides: Array, room: Array) -> float:
    """How far inside all the sides a point of the support can lie, up to one."""
    if len(sides) == 1 and not space.faces.size:
        return 1.0
    if _are_bounds(space, sides):
        # Two opposite bounds leave their total room, of which each side among them takes the depth.
        faces, rooms = np.vstack([sides, space.faces]), np.append(room, space.slack[0])
        one, other = np.nonzero(faces[: len(sides)] @ faces.T < 0)
        return float(np.min((rooms[one] + rooms[other]) / (1 + (other < len(sides))), initial=1))
    is_side = np.append(np.ones(len(sides)), np.zeros(len(space.faces)))
    solve = partial(
        linprog,
        np.append(np.zeros(sides.shape[1]), -1),
        np.column_stack([np.vstack([sides, space.faces]), is_side]),
        np.append(room, space.slack[0]),
        bounds=[(None, None)] * sides.shape[1] + [(None, 1)],
    )
    result = on_own_thread(solve)
    return -float(result.fun)


def _shortest_moves(
    space: Space, rows: IndexArray, sides: Array, room: Array
) -> tuple[Array, Mask]:
    """The cheapest v with sides @ v <= room inside the support, as multipliers of the dual."""
    is_fixed = space.norm.immovable(sides.shape[1])
    faces, slack = np.vstack([sides, space.faces]) * ~is_fixed, np.hstack([room, space.slack[rows]])
    check_moves(rows.size * sum(faces.shape))
    builder, size = Builder(), faces.shape[1]
    pushes = builder.variables(slack.size)
    builder.require(pushes)
    builder.pay(pushes * slack.ravel())
    turns = sparse.kron(sparse.eye_array(rows.size), sparse.coo_array(faces.T))
    net = Affine.of_matrix(turns, np.zeros(rows.size * size))
    ways = require_dual_norms(builder, space.norm, net, Affine.of_numbers(np.ones(rows.size)))
    if is_fixed.any():  # some rows may then have no way at all
        builder.require(pushes * -1.0 + LARGEST_MULTIPLIER)
    move = -ways(solve_auxiliary(builder.program()).multipliers.y)
    move = pulled_inside(move * ~is_fixed, faces, slack)
    return move, np.asarray(np.all(move @ faces.T <= slack + ACCURACY, axis=1))
