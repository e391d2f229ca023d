"""Convex atoms that are not piecewise linear, such as a square, a norm or minus a logarithm."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm
from scipy import sparse

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.canonical import template
from wdro_fw.cones.program import Builder, Program
from wdro_fw.cones.violation import dense, value_of
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.losses.expressions import quoted


@dataclass(frozen=True)
class Curve:
    """Each of `entries` is `sign` times one entry of the cvxpy atom `node`.

    Its inputs are arrays of these `shapes`, one after another; an argument with None is a constant.
    `asymptote` is the piecewise-linear function, in symbols, that the entries approach far out.
    """

    node: Any
    sign: float
    shapes: list[tuple[int, ...] | None]
    entries: IndexArray
    asymptote: Affine | None

    def __str__(self) -> str:
        return quoted(self.node)

    @cached_property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes if shape is not None)

    def _arguments(self, inputs: Any) -> list[Any]:
        found, start = [], 0
        for given, shape in zip(self.node.args, self.shapes, strict=True):
            end = start if shape is None else start + math.prod(shape)
            found.append(given if shape is None else inputs[start:end].reshape(shape, order="C"))
            start = end
        return found

    @cached_property
    def _epigraph(self) -> Program:
        def constraints(given: cp.Variable) -> list[cp.Constraint]:
            return [self.sign * self.node.copy(self._arguments(given)) <= given[-1]]

        return template(self.size + 1, constraints)

    def require(self, builder: Builder, inputs: Affine, tops: Affine) -> None:
        """That each top is at least the value at its run of inputs."""
        count = len(tops)
        places = np.column_stack(
            [np.arange(len(inputs)).reshape(count, -1), len(inputs) + np.arange(count)]
        )
        builder.require_copies(self._epigraph, Affine.stacked([inputs, tops])[places], count)

    @cached_property
    def p(self) -> float | None:
        """If it is an lp norm."""
        return float(self.node.p) if isinstance(self.node, Pnorm) and self.sign > 0 else None

    @cached_property
    def factor(self) -> sparse.csr_array | None:
        """If it is the squared length of factor @ inputs."""
        node, is_alone = self.node, self.shapes[0] is not None and not any(self.shapes[1:])
        if isinstance(node, Power) and node.p.value == 2:
            return sparse.eye_array(1, format="csr")
        if isinstance(node, cp.quad_over_lin) and self.shapes[1] is None and node.args[1].value > 0:
            return sparse.eye_array(self.size, format="csr") / math.sqrt(node.args[1].value.item())
        if isinstance(node, QuadForm) and is_alone:
            values, vectors = np.linalg.eigh(self.sign * dense(value_of(node.args[1])))
            return sparse.csr_array((vectors * values.clip(0) ** 0.5).T)
        return None

    @np.errstate(all="ignore")
    def values(self, inputs: Array) -> Array:
        """For each row of inputs. It is infinite outside the atom's domain."""
        if self.factor is not None:
            return np.asarray(np.square(inputs @ self.factor.T).sum(axis=1))
        if self.p:
            return np.asarray(np.linalg.norm(inputs, self.p, axis=1))
        if isinstance(self.node, Elementwise):
            return self._within_domain([*inputs.T])
        if self._has_domain:
            return np.hstack([self._within_domain(self._arguments(row)).max() for row in inputs])
        constants = [
            value_of(a) if s is None else None
            for a, s in zip(self.node.args, self.shapes, strict=True)
        ]
        atom = self.node.copy(self._arguments(cp.Variable(self.size)))
        rows = (
            [a if c is None else c for a, c in zip(self._arguments(row), constants, strict=True)]
            for row in inputs
        )
        return self.sign * np.array([*map(atom.numeric, rows)]).ravel()

    @cached_property
    def _has_domain(self) -> bool:
        atom = self.node.copy(self._arguments(cp.Variable(self.size)))
        return any(limit.variables() for limit in atom.domain)

    def _within_domain(self, arguments: list[Any]) -> Array:
        atom = self.node.copy(
            [
                cp.Expression.cast(np.nan_to_num(a) if isinstance(a, np.ndarray) else a)
                for a in arguments
            ]
        )
        values = self.sign * dense(value_of(atom))
        for limit in atom.domain:
            values = np.where(limit.residual > 0, np.inf, values)
        return np.where(np.isnan(values), np.inf, values)

    def slopes(self, inputs: Array) -> Array:
        """The gradients of a norm, which the search for a steep direction follows. Others are 0."""
        if not self.p:
            return np.zeros(inputs.shape)
        shares = np.abs(inputs) / self.values(inputs).clip(1e-300)[:, None]
        return np.asarray(np.sign(inputs) * shares ** (self.p - 1))


def asymptote_of(node: Any) -> Any:
    """A piecewise-linear atom of the same arguments and a factor, with the same slopes far out."""
    match type(node).__name__:
        case "HuberAtom":
            return cp.abs(*node.args), 2 * float(node.M.value)
        case "logistic":
            return cp.maximum(*node.args, 0), 1.0
        case "log_sum_exp":
            return cp.max(*node.args, axis=node.axis, keepdims=node.keepdims), 1.0
    return None
