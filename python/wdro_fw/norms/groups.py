"""The group norm, whose dual is the group lasso penalty."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from wdro_fw._native import core
from wdro_fw.contracts.norm import Factoring, Norm
from wdro_fw.contracts.part import Builtin
from wdro_fw.data.alignment import keyed
from wdro_fw.data.arrays import Array, IndexArray, Mask, as_array
from wdro_fw.data.checks import check_floats, literal
from wdro_fw.norms.lp import Lp


def _memberships(groups: Any) -> tuple[list[Any], IndexArray, IndexArray]:
    """The names of the groups, then the column and the group of each membership."""
    if isinstance(groups, str) or not hasattr(groups, "__len__") or len(groups) == 0:
        raise ValueError(
            "groups must hold one label per column, or one list of columns per group; "
            f"got {literal(groups)}."
        )
    labels: list[Any] = list(range(len(groups)))
    if isinstance(groups, Mapping):
        labels, groups = list(groups), list(groups.values())
    elif np.ndim(next(iter(groups))) == 0:
        try:
            names, group = np.unique(as_array(groups), return_inverse=True)
        except (TypeError, ValueError) as error:
            raise ValueError("groups must hold labels of one type, none missing.") from error
        if any(name != name for name in names):
            raise ValueError("groups contains NaN; every column needs a label.")
        return names.tolist(), np.arange(group.size), group

    members = [np.unique(np.asarray(list(item) if np.iterable(item) else [])) for item in groups]
    if any(item.dtype.kind not in "iu" or item.min() < 0 for item in members):
        raise ValueError(
            "Each list in groups must hold one or more column numbers, from 0. "
            "Only the GWGL estimators take column names, and only for a table."
        )
    column = np.concatenate(members).astype(np.intp)
    present = np.unique(column)
    if present.size <= present[-1]:
        missing = (present != np.arange(present.size)).argmax()
        raise ValueError(f"Column {missing} is in none of the groups.")
    sizes = [item.size for item in members]
    return labels, column, np.repeat(np.arange(len(members)), sizes)


def members_by_label(groups: Any) -> dict[Any, list[int]]:
    labels, column, group = _memberships(groups)
    members: dict[Any, list[int]] = {label: [] for label in labels}
    for j, g in zip(column.tolist(), group.tolist(), strict=True):
        members[labels[g]].append(j)
    return members


@dataclass(eq=False)
class GroupNorm(Builtin, Norm):
    """The norm `max_g norm2(x_g) / weights_g`, whose dual is the group lasso penalty.

    That penalty is `sum_g weights_g * norm2(coef_g)`.

    Parameters
    ----------
    groups : array-like, list of lists or mapping
        One label per column, or one list of column numbers per group, perhaps in a mapping from
        labels. The lists may overlap, which gives the latent group lasso.
    weights : mapping or array-like, optional
        A mapping from labels, or a sequence in the order of the sorted labels (or of the lists).
        The default is the square root of a group's size. Weight 0 leaves it unpenalised, and an
        infinite weight leaves it out of the model.
    """

    groups: Any
    weights: Any = None
    selects_features = True

    def __post_init__(self) -> None:
        self.labels, column, group = _memberships(self.groups)
        weights = np.sqrt(np.bincount(group))
        if isinstance(named := keyed(self.weights, self.labels), Mapping):
            if unknown := set(named) - set(self.labels):
                raise ValueError(
                    f"weights names groups that do not exist: {literal(sorted(unknown, key=str))}."
                )
            given = [named.get(*pair) for pair in zip(self.labels, weights, strict=True)]
            weights = check_floats("weights", given, allow_infinite=True)
        elif self.weights is not None:
            weights = check_floats("weights", self.weights, allow_infinite=True)
        if weights.size != len(self.labels) or (weights < 0).any():
            raise ValueError(f"weights must be {len(self.labels)} numbers >= 0, one per group.")
        # A group of infinite weight is as good as absent. So are the columns that only it holds.
        kept = np.flatnonzero(np.isfinite(weights))
        self._kept, is_member = [self.labels[g] for g in kept], np.isfinite(weights[group])
        group = np.searchsorted(kept, group[is_member])
        self._norm = _Groups(column[is_member], group, weights[kept], int(column.max()) + 1)

    def groups_in_use(self, coef: Array) -> list[Any]:
        """List the groups that have a nonzero coefficient.

        Parameters
        ----------
        coef : ndarray of shape (n_features,) or (n_classes, n_features)
            The coefficients.

        Returns
        -------
        list
            The labels of those groups.
        """
        is_used = np.abs(np.atleast_2d(coef)).max(axis=0)[self._norm.column] > 0
        return [self._kept[g] for g in np.unique(self._norm.group[is_used])]

    def _on_columns(self, columns: IndexArray) -> Norm:
        """For the vectors that are zero elsewhere. Each group keeps its weight."""
        norm = self._norm
        is_kept = np.isin(norm.column, columns)
        used, group = np.unique(norm.group[is_kept], return_inverse=True)
        column = np.searchsorted(columns, norm.column[is_kept])
        return _Groups(column, group, norm.weights[used], columns.size)

    def sized(self, n_features: int, with_target: bool) -> Norm:
        return self._norm.sized(n_features, with_target)

    def value(self, x: Array) -> float:
        return self._norm.value(x)

    def dual(self, x: Array) -> float:
        return self._norm.dual(x)

    def project(self, x: Array) -> Array:
        return np.asarray(self._norm.project(x))

    def dual_to_cvxpy(self, x: Any) -> Any:
        return self._norm.dual_to_cvxpy(x)


def count_in_groups(norm: GroupNorm, is_counted: Mask) -> Array:
    """For each column, how many of these its group holds: the fewest if it has several, or 1."""
    column, group = norm._norm.column, norm._norm.group
    counts = np.full(is_counted.size, np.inf)
    np.minimum.at(counts, column, np.bincount(group, is_counted[column])[group])
    return np.where(np.isfinite(counts), counts, 1)


class _Groups(Norm):
    """Membership k puts `column[k]` in `group[k]`. A column in no group moves for free."""

    selects_features = True

    def __init__(self, column: IndexArray, group: IndexArray, weights: Array, size: int) -> None:
        self.column, self.group, self.weights, self.size = column, group, weights, size
        self.is_absent = np.bincount(column, minlength=size) == 0
        self.overlaps = column.size > size - self.is_absent.sum()

    def sized(self, n_features: int, with_target: bool) -> Norm:
        if self.size != n_features:
            raise ValueError(f"groups covers {self.size} columns, but X has {n_features}.")
        if not with_target:
            return self
        return _Groups(
            np.append(self.column, self.size),
            np.append(self.group, self.weights.size),
            np.append(self.weights, 1),
            self.size + 1,
        )

    def _lengths(self, x: Array) -> Array:
        entries = np.ones(self.column.size), (self.group, self.column)
        members = sparse.csr_array(entries, (self.weights.size, self.size))
        return np.asarray(np.sqrt(members @ (x**2).T).T)

    def value(self, x: Array) -> float:
        if self._lengths(x)[self.weights == 0].any():
            return math.inf
        return float(self.row_values(x))

    def row_values(self, rows: Array) -> Array:
        priced = self.weights > 0
        ratios = self._lengths(rows)[..., priced] / self.weights[priced]
        return np.asarray(ratios.max(axis=-1, initial=0))

    def unit_costs(self, size: int) -> Array:
        costs, weights = np.zeros(size), self.weights[self.group]
        with np.errstate(divide="ignore"):
            np.maximum.at(costs, self.column, 1 / weights)
        return costs

    def dual(self, x: Array) -> float:
        if x[self.is_absent].any():
            return math.inf
        # Not a dot product: BLAS would leave threads spinning on the cores that the solver needs.
        terms = self.steepest(x) * x if self.overlaps else self._lengths(x) * self.weights
        return float(terms.sum())

    def steepest(self, x: Array) -> Array:
        v = np.zeros_like(x)
        if not self.overlaps:
            lengths = self._lengths(x)
            factor = self.weights / np.where(lengths > 0, lengths, 1)
            v[self.column] = x[self.column] * factor[self.group]
        elif x.any():
            v = self._steepest_by_cvxpy(x / np.abs(x).max())
            v[self.column[self.weights[self.group] == 0]] = v[self.is_absent] = 0
        return v / max(1.0, self.value(v))

    def provides(self, method: str) -> bool:
        needs_disjoint = method in ("project", "row_duals_to_cvxpy")
        return not (needs_disjoint and self.overlaps) and super().provides(method)

    def project(self, x: Array) -> Array:
        if self.overlaps:
            return np.where(self.is_absent, x, super().project(x))
        factoring = self.factoring(self.size)
        movable = factoring.source[factoring.penalised]
        projection = np.where(self.is_absent, x, 0)
        projection[movable] = factoring.base.kernel().project(x[movable])
        return projection

    def dual_to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        # A column's first membership takes whatever its other memberships leave of it.
        if (count := self.column.size) == 0:
            return cp.Constant(0)
        present, first = np.unique(self.column, return_index=True)
        select = sparse.eye_array(count, format="csc")
        latent = select[:, first] @ x[present]
        if self.overlaps:
            others = np.setdiff1d(np.arange(count), first)
            owners = first[np.searchsorted(present, self.column[others])]
            transfer = select[:, others] - select[:, owners]
            latent += transfer @ cp.Variable(others.size)

        # Groups of one size make one vectorised cone.
        order, sizes = np.argsort(self.group, kind="stable"), np.bincount(self.group)
        total = cp.Constant(0)
        for size in np.unique(sizes):
            stacked = latent[order[sizes[self.group[order]] == size]].reshape((-1, size), order="C")
            total += self.weights[sizes == size] @ cp.norm(stacked, 2, axis=1)
        return total

    def row_duals_to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        members = (self.column[self.group == g] for g in range(self.weights.size))
        return sum(
            w * cp.norm(x[:, m], 2, axis=1) for w, m in zip(self.weights, members, strict=True)
        )

    def factoring(self, size: int) -> Factoring:
        penalised = np.flatnonzero(self.weights[self.group] > 0)
        used, group = np.unique(self.group[penalised], return_inverse=True)
        base = _Groups(np.arange(group.size), group, self.weights[used], group.size)
        return Factoring(
            base if used.size else Lp(2), self.column, penalised, np.ones(penalised.size)
        )

    def kernel(self) -> Any:
        """For the base of a factoring: groups of positive weight, if disjoint in column order."""
        if self.overlaps:
            members = [self.column[self.group == g].tolist() for g in range(self.weights.size)]
            return core.overlapping_norm(members, self.weights, self.size)
        return core.group_norm(self.group.tolist(), self.weights)


def without_copies(factoring: Factoring) -> Factoring:
    """The same dual norm with each entry once, and a base whose groups overlap.

    Each pair of classes may share an entry out among its groups in another way, so a multiclass
    model cannot have a coefficient for each copy. A plugin's factoring comes back as it is.
    """
    base, (source, entry) = factoring.base, np.unique(factoring.source, return_inverse=True)
    if source.size == entry.size or (factoring.penalised.size and not isinstance(base, _Groups)):
        return factoring
    # An entry with one free copy is free.
    owners = entry[factoring.penalised]
    is_priced = ~np.isin(owners, np.delete(entry, factoring.penalised))
    penalised, first, column = np.unique(owners[is_priced], return_index=True, return_inverse=True)
    if isinstance(base, _Groups) and penalised.size:
        used, group = np.unique(base.group[is_priced], return_inverse=True)
        order = np.argsort(column, kind="stable")
        base = _Groups(column[order], group[order], base.weights[used], penalised.size)
    multiplier = factoring.multiplier[is_priced][first]
    return Factoring(base if penalised.size else Lp(2), source, penalised, multiplier)
