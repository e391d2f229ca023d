"""Shapes that could be slow, each beside a fit that is at least as large."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from timeit import timeit
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import wdro_fw as wdro
from measure import compare_memory, compare_times, extra_bytes, seconds

Call = Callable[[], Any]


def codes(n: int, levels: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    code, age = rng.integers(levels, size=n), rng.standard_normal(n)
    y = age + rng.standard_normal(levels)[code] + rng.standard_normal(n)
    return pd.DataFrame({"code": pd.Categorical(code), "age": age}), y


def words(n: int, p: int, per_row: int = 30, signal: float = 1) -> tuple[Any, np.ndarray]:
    rng = np.random.default_rng(0)
    places = np.repeat(np.arange(n), per_row), rng.integers(p, size=n * per_row)
    X = sparse.csr_array((rng.lognormal(size=n * per_row), places), (n, p))
    coef = signal * rng.standard_normal(p) * (rng.random(p) < 0.1)
    return X, X @ coef + rng.standard_normal(n)


def classes(n: int, p: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    return X, (X @ rng.standard_normal((p, count)) / 2 + rng.gumbel(size=(n, count))).argmax(axis=1)


def certified(model: Any, X: Any, y: np.ndarray) -> None:
    if (found := model.fit(X, y).solution_).status != "optimal" or found.solver != "native":
        raise RuntimeError(f"{model} did not converge natively: {found}")


def pairs() -> dict[str, tuple[Call, str, Call]]:
    plain, grouped = (
        partial(certified, kind()) for kind in (wdro.DRORegressor, wdro.GWGLRegressor)
    )
    hashed, y = words(1000, 2**20)
    noise, many = words(1000, 27_000, signal=0), classes(5000, 20, 100)
    wide = np.random.default_rng(0).standard_normal((200, 5000))
    table, outcome = codes(40_000, 8000)
    model, new = wdro.DRORegressor(radius=0.1).fit(table, outcome), table[:10_000]
    return {
        "25,000 rows, 5,000 levels": (
            partial(plain, *codes(25_000, 5000)),
            "6,200 levels",
            partial(plain, *codes(25_000, 6200)),
        ),
        "Sparse 4,000 x 20,000": (
            partial(plain, *words(4000, 20_000)),
            "7,000 rows",
            partial(plain, *words(7000, 20_000)),
        ),
        "Hashed text, 1,000 x 2^20": (
            partial(plain, hashed, y),
            "empty columns dropped",
            partial(plain, hashed[:, np.unique(hashed.indices)], y),
        ),
        "GWGL, sparse 1,000 x 27,000, noise": (
            partial(grouped, *noise),
            "DRORegressor",
            partial(plain, *noise),
        ),
        "The same at radius 0.02, which interpolates": (
            partial(certified, wdro.GWGLRegressor(radius=0.02), *noise),
            "DRORegressor",
            partial(plain, *noise),
        ),
        "100 classes, 5,000 x 20": (
            partial(certified, wdro.DROClassifier(), *many),
            "LogisticRegression",
            partial(LogisticRegression(max_iter=1000).fit, *many),
        ),
        "A table of 200 x 5,000": (
            partial(plain, pd.DataFrame(wide).add_prefix("x"), wide[:, 0] + wide[::-1, 1]),
            "the array",
            partial(plain, wide, wide[:, 0] + wide[::-1, 1]),
        ),
        "kNN, 25,000 rows, 1,000 levels": (
            partial(wdro.DROKNNRegressor().fit, *codes(25_000, 1000)),
            "20 levels",
            partial(wdro.DROKNNRegressor().fit, *codes(25_000, 20)),
        ),
        "kNN, 25,000 rows, 10,000 levels": (
            partial(wdro.DROKNNRegressor().fit, *codes(25_000, 10_000)),
            "20 levels",
            partial(wdro.DROKNNRegressor().fit, *codes(25_000, 20)),
        ),
        "10,000 rows of an unseen level among 8,000": (
            partial(model.predict, new.assign(code=-1)),
            "known levels",
            partial(model.predict, new),
        ),
    }


def corners() -> None:
    warnings.simplefilter("ignore", wdro.LevelWarning)
    cases = pairs()
    for name, (ours, beside, theirs) in cases.items():
        compare_times(name, seconds(ours), beside, seconds(theirs), 2 if "table" in name else 3)
    used = {name: extra_bytes(ours) for name, (ours, *_) in cases.items()}
    name = max(used, key=used.__getitem__)
    compare_memory(f"The largest: {name}", used[name], "a fixed limit", 200_000_000, 1)


def sweep() -> None:
    """On each grid, the point that is slowest beside a neighbour that is larger in one way."""

    def coded(kind: Any, n: int, levels: int) -> Call:
        return partial(certified, kind(), *codes(n, levels))

    def worded(kind: Any, n: int, p: int, per_row: int) -> Call:
        return partial(certified, kind(), *words(n, p, per_row))

    def labelled(n: int, p: int, count: int) -> Call:
        return partial(certified, wdro.DROClassifier(), *classes(n, p, count))

    def grouped(n: int, p: int, size: int) -> Call:
        X = np.random.default_rng(0).standard_normal((n, p))
        y = X[:, :10].sum(axis=1) + X[::-1, 0]
        return partial(certified, wdro.GWGLRegressor(np.arange(p) // size), X, y)

    levels = (5000, 25_000), (100, 400, 1500, 5000)
    sparse_shapes = (500, 2000, 8000), (300, 1200, 5000, 20_000), (5, 30)
    grids: dict[str, tuple[Callable[..., Call], tuple[tuple[int, ...], ...]]] = {
        "rows, levels": (partial(coded, wdro.DRORegressor), levels),
        "GWGL: rows, levels": (partial(coded, wdro.GWGLRegressor), levels),
        "rows, columns, nonzeros per row": (partial(worded, wdro.DRORegressor), sparse_shapes),
        "GWGL: rows, columns, nonzeros per row": (
            partial(worded, wdro.GWGLRegressor),
            sparse_shapes,
        ),
        "rows, columns, classes": (labelled, ((1000, 5000), (5, 20), (3, 10, 30, 60))),
        "GWGL: rows, columns, group size": (grouped, ((200, 1000), (100, 600, 3000), (1, 10))),
    }
    for name, (make, axes) in grids.items():
        times = {point: timeit(make(*point), number=1) for point in product(*axes)}
        neighbours = [
            (point, (*point[:k], axis[axis.index(point[k]) + 1], *point[k + 1 :]))
            for point in times
            for k, axis in enumerate(axes)
            if point[k] != axis[-1] and not (k == 2 and "group size" in name)
        ]
        point, larger = max(neighbours, key=lambda pair: times[pair[0]] / times[pair[1]])
        compare_times(f"Sweep of {name}: {point}", times[point], str(larger), times[larger], 3)
