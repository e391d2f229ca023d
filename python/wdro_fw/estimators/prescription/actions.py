"""Action labels and masks, as users give them."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from wdro_fw.data.arrays import Array, IndexArray, Mask, as_array, unmasked
from wdro_fw.data.checks import check_mask, literal, some_of
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table
from wdro_fw.data.labels import check_labels, listed, sorted_labels
from wdro_fw.data.spelling import plain_text
from wdro_fw.data.vectors import empty_rows

FEWEST_ROWS = 3
BEYOND_CHANCE = 30


def find_actions(action: Any, n_rows: int, fewest: int = FEWEST_ROWS) -> tuple[Any, IndexArray]:
    """The sorted labels, and the position of each row's label among them."""
    if isinstance(action, str):
        raise ValueError(
            f"action must hold one label for each row, such as table[{literal(action)}]."
        )
    labels = check_labels(action, n_rows, role="action")
    actions, codes, counts = sorted_labels(
        labels, "action", return_inverse=True, return_counts=True
    )
    if len(actions) < 2:
        raise ValueError(f"action has only {some_of(actions.tolist())}, so there is no choice.")
    if (is_rare := counts < fewest).any():
        raise ValueError(
            f"Each action needs at least {fewest} rows, and these have fewer: "
            f"{some_of(actions[is_rare].tolist())}. Drop their rows, or merge them with another."
        )
    return actions, codes


def check_action_is_hidden(X: Array, codes: IndexArray, names: list[str] | None) -> None:
    """Refuse a column that is constant within each action, as the action's own would be."""
    firsts = X[np.unique(codes, return_index=True)[1]]
    for j in np.flatnonzero(np.ptp(firsts, axis=0)):
        if codes.size >= BEYOND_CHANCE and np.array_equal(X[:, j], firsts[codes, j]):
            raise ValueError(
                f"Column {literal(names[j]) if names else j} of X gives away the action, so no "
                "patient resembles those who had another. Drop it: X may hold only what was known "
                "before the action was chosen."
            )


def action_positions(name: str, given: Any, actions: Any, n_rows: int) -> IndexArray:
    """The position of each patient's action, such as the current therapy, or -1 for none."""
    positions = np.full(n_rows, -1)
    if given is None:
        return positions
    given = unmasked(given, as_objects=True)
    given = [given] * n_rows if np.ndim(given) == 0 else given
    if np.shape(given) != (n_rows,):
        raise ValueError(f"{name} must hold one action for each of the {n_rows} patients.")
    is_given = ~empty_rows(given if hasattr(given, "dtype") else np.array(given, object))
    if is_given.any():
        given = np.asarray(given, actions.dtype if actions.dtype.kind in "mM" else object)[is_given]
        labels = listed(check_labels(given, given.size, actions, name))
        known = {label: k for k, label in enumerate(listed(actions))}
        if unknown := sorted(set(labels) - set(known), key=str):
            raise ValueError(
                f"{name} has {some_of(unknown)}, but the actions are {some_of(list(known))}."
            )
        positions[is_given] = [known[label] for label in labels]
    return positions


def rule_positions(name: str, rule: Any, actions: Any, n_rows: int) -> IndexArray:
    positions = action_positions(name, rule, actions, n_rows)
    if (positions < 0).any():
        raise ValueError(
            f"{name} gives no action for row {positions.argmin()}. A rule needs one for every row."
        )
    return positions


def _is_keyed(given: Any, actions: Any) -> bool:
    """Whether it is a Series with one entry per action, as from value_counts, in any order."""
    return nw.dependencies.is_pandas_series(given) and len(given) <= len(actions)


def by_patient(name: str, given: Any, actions: Any) -> dict[str, Any]:
    """The parts of an argument of `by_action` that may have one entry per patient, by name."""
    if isinstance(given, Mapping):
        return {f"{name}[{literal(key)}]": values for key, values in given.items()}
    return {} if _is_keyed(given, actions) else {name: given}


def by_action(name: str, given: Any, actions: Any, default: Any = None) -> Any:
    """A mapping or a table that is keyed by action becomes an array with one column per action."""
    with FILTER_LOCK:
        if (table := as_table(given)) is not None:
            given = {column.name: as_array(column.to_native()) for column in table.iter_columns()}
    if _is_keyed(given, actions):
        given = given.to_dict()
    if not isinstance(given, Mapping):
        return as_array(given)
    found = one_per_action(name, given, actions, complete=default is None)
    columns = [unmasked(found[k]) if k in found else default for k in range(len(actions))]
    if len(shapes := {np.shape(column) for column in columns} - {(), (1,)}) > 1:
        raise ValueError(f"The entries of {name} must be of one length; got {sorted(shapes)}.")
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def one_per_action(name: str, given: Any, actions: Any, complete: bool = False) -> dict[int, Any]:
    """The entries of a mapping or a Series that is keyed by action, by the action's position."""
    if given is None:
        return {}
    labels = listed(actions)
    if not (isinstance(given, Mapping) or nw.dependencies.is_pandas_series(given)):
        raise ValueError(
            f"{name} must map actions to numbers, such as {{{literal(labels[-1])}: 0.3}}; got "
            f"{literal(given)}."
        )
    spelt = {plain_text(str(label)): k for k, label in enumerate(labels)}
    found = {
        labels.index(key) if key in labels else spelt.get(plain_text(str(key)), -1): value
        for key, value in given.items()
    }
    if -1 in found or (complete and len(found) < len(labels)):
        raise ValueError(
            f"{name} has {some_of(list(given.keys()))}, but the actions are {some_of(labels)}."
        )
    return found


def allowed_mask(allowed: Any, actions: Any, n_rows: int) -> Mask:
    shape = (n_rows, len(actions))
    if allowed is None:
        return np.ones(shape, bool)
    mask = by_action("allowed", allowed, actions, default=True)
    if empty_rows(mask).any():
        raise ValueError("allowed has empty cells; each must be True or False.")
    return check_mask(mask, shape)
