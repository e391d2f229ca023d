# The modules for the other instruction sets have the same interface.

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeAlias, type_check_only

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Array: TypeAlias = NDArray[np.float64]
_Indices: TypeAlias = NDArray[np.intp]
_AffineFields: TypeAlias = tuple[_Indices, _Indices, _Array, _Array]
_RequestFields: TypeAlias = tuple[int, int, float, float, _Array, _Array, float]

@type_check_only
class _PybindType(type): ...

@type_check_only
class _Bound(metaclass=_PybindType):
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

@type_check_only
class _Enum(_Bound):
    __members__: ClassVar[dict[str, Self]]
    @property
    def name(self) -> str: ...
    @property
    def value(self) -> int: ...
    def __index__(self) -> int: ...
    def __int__(self) -> int: ...

class Rows(_Bound):
    def moments(self, weight: _Array, threads: int) -> tuple[_Array, _Array, _Array, _Array]: ...
    def scatter_matrix(self, center: _Array, weight: _Array, threads: int) -> _Array: ...
    def multiply(self, center: _Array, coef: _Array, threads: int) -> _Array: ...
    def multiply_squares(self, center: _Array, factor: _Array, threads: int) -> _Array: ...
    def multiply_transposed(self, center: _Array, v: _Array, threads: int) -> _Array: ...

def dense_rows(matrix: NDArray[np.floating]) -> Rows: ...
def distant_rows(passes: object, rows: int, cols: int) -> Rows: ...
def sparse_rows(
    values: _Array, columns: NDArray[np.integer], starts: NDArray[np.integer], cols: int
) -> Rows: ...
def compensated_product(matrix: _Array, vector: _Array) -> _Array: ...

class Loss(_Bound): ...

def piecewise_loss(knots: _Array, pieces: _Array) -> Loss: ...
def logistic_loss() -> Loss: ...
def tweedie_loss(power: float) -> Loss: ...
def linked_loss(adapter: object) -> Loss: ...
def prox_loss(adapter: object) -> Loss: ...
def derivative_loss(adapter: object, peak_curvature: float) -> Loss: ...

class Norm(_Bound):
    def project(self, x: _Array) -> _Array: ...
    def dual_prox(self, x: _Array, step: float) -> _Array: ...

def lp_norm(p: float) -> Norm: ...
def group_norm(labels: Sequence[int], weights: _Array) -> Norm: ...
def overlapping_norm(members: Sequence[Sequence[int]], weights: _Array, size: int) -> Norm: ...
def ellipsoid_norm(axes: _Array, eigenvalues: _Array) -> Norm: ...
def callback_norm(adapter: object) -> Norm: ...

class Objective(_Enum):
    mean: ClassVar[Objective]
    root_mean: ClassVar[Objective]
    label_flip: ClassVar[Objective]
    worst_shift: ClassVar[Objective]
    reweighted: ClassVar[Objective]
    softmax: ClassVar[Objective]

class Target(_Enum):
    residual: ClassVar[Target]
    margin: ClassVar[Target]
    multiclass: ClassVar[Target]
    linked: ClassVar[Target]

class Divergence(_Enum):
    kullback_leibler: ClassVar[Divergence]
    chi_square: ClassVar[Divergence]
    total_variation: ClassVar[Divergence]
    cvar: ClassVar[Divergence]

class Ball(_Bound):
    def __init__(self, divergence: Divergence, radius: float) -> None: ...
    def worst_weights(self, loss: _Array, weight: _Array) -> _Array: ...
    def pulled_inside(self, q: _Array, weight: _Array) -> _Array: ...

class DivergenceTable(_Bound):
    def __init__(self, score: _Array, density: _Array, phi: _Array, conjugate: _Array) -> None: ...
    def ball(self, radius: float) -> Ball: ...

class RowGroups(_Bound):
    def __init__(self, starts: _Indices, rows: _Indices, weight: _Array) -> None: ...

class Program(_Bound):
    def __init__(
        self,
        objective: Objective,
        loss: Loss | None,
        lipschitz: float,
        loss_floor: float,
        norm: Norm,
        penalised: Sequence[int],
        multiplier: _Array,
        fixed: float,
        weight: float,
        flip_price: float,
        strict: bool,
        typical_slope: float,
        has_new_loss: bool,
        ball: Ball = ...,
        groups: RowGroups | None = None,
    ) -> None: ...

class Polyhedron(_Bound):
    def __init__(
        self,
        starts: Sequence[int],
        columns: Sequence[int],
        values: _Array,
        constant: _Array,
        equations: int,
    ) -> None: ...

class Data(_Bound):
    def __init__(
        self,
        rows: Rows,
        mean: _Array,
        variance: _Array,
        features: Sequence[int],
        intercept: bool,
        kind: Target,
        target: _Array,
        target_scale: float,
        weight: _Array,
        constant_score: float,
        typical_change: float,
    ) -> None: ...

class Request(_Bound):
    @property
    def is_band(self) -> bool: ...
    @property
    def fields(self) -> _RequestFields: ...

class Algorithm(_Enum):
    variation_screening: ClassVar[Algorithm]
    interior_point: ClassVar[Algorithm]
    working_sets: ClassVar[Algorithm]
    screening: ClassVar[Algorithm]
    rounds: ClassVar[Algorithm]

class Try(_Bound):
    @property
    def algorithm(self) -> Algorithm: ...
    @property
    def gap(self) -> float: ...
    @property
    def seconds(self) -> float: ...

class Result(_Bound):
    @property
    def tries(self) -> list[Try]: ...
    @property
    def coef(self) -> _Array: ...
    @property
    def intercept(self) -> _Array: ...
    @property
    def objective(self) -> float: ...
    @property
    def lower_bound(self) -> float: ...
    @property
    def highest_bound(self) -> float: ...
    @property
    def close_fit(self) -> float: ...
    @property
    def mixture(self) -> _Array: ...
    @property
    def steps(self) -> int: ...
    @property
    def has_minimiser(self) -> bool: ...

class Solver(_Bound):
    def __init__(
        self,
        data: Data,
        threads: int,
        remote: tuple[int, int] | None,
        constraints: Polyhedron | None,
    ) -> None: ...
    def dismiss_threads(self) -> None: ...
    @property
    def is_feasible(self) -> bool: ...
    def solve(
        self,
        program: Program,
        tolerance: float,
        step_limit: int,
        seconds: float,
        check_minimiser: bool,
        is_trial: bool,
        report: Callable[[float], None] | None,
        ask: Callable[[Request, int], _Array | None] | None,
    ) -> Result: ...

def answer(fields: _RequestFields, data: Data, program: Program) -> _Array: ...
def solve_decision(
    cost: _Array,
    offset: float,
    constraints: _AffineFields,
    kinds: _Indices,
    sizes: _Indices,
    blocks: int,
    samples: _Array,
    weight: _Array,
    outputs: _AffineFields,
    ball: Ball,
    accuracy: float,
    steps: int,
    seconds: float,
    threads: int,
) -> tuple[_Array, _Array, _Array, float, int]: ...
def walk_vertices(rows: _Array, constant: _Array, weight: _Array, costs: _Array) -> _Array: ...

class RareColumns(_Bound): ...

class SearchTree(_Bound):
    def __init__(self, reference: _Array, weight: _Array, threads: int) -> None: ...
    def nearest(self, queries: _Array, k: int, threads: int) -> tuple[_Array, _Indices]: ...
    def has_any(self, queries: _Array, reach: float, threads: int) -> NDArray[np.bool_]: ...
    def averages(
        self,
        reference: _Array,
        queries: _Array,
        totals: _Array,
        ks: Sequence[int],
        own: _Array,
        rare: RareColumns | None,
        threads: int,
    ) -> _Array: ...
    def tied_neighbors(
        self,
        reference: _Array,
        queries: _Array,
        counts: ArrayLike,
        k: int,
        rare: RareColumns | None,
        threads: int,
    ) -> list[_Array]: ...

class Forest(_Bound):
    def __init__(
        self, trees: Sequence[tuple[_Indices, _Array, _Indices, _Indices, _Array]]
    ) -> None: ...
    def predict(self, rows: _Array) -> _Array: ...

def softmax_prescription(cost: _Array, xi: float, threads: int) -> _Array: ...
def best_root_split(
    ranks: NDArray[np.intp], scores: _Array, depth: int, least_rows: int, threads: int
) -> tuple[int, int, float]: ...
