"""Array types, and plain arrays from what users pass."""

from contextlib import nullcontext
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import for_numpy

Array = NDArray[np.float64]
IndexArray = NDArray[np.intp]
Mask = NDArray[np.bool_]
LabelArray = NDArray[np.generic]


def unmasked(value: Any, as_objects: bool = False) -> Any:
    """`value` with NaN in any masked cells, or None if it is not numeric or `as_objects` is set.

    Arrow's nulls count as masked.
    """
    if isinstance(value, list | tuple):
        if not any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, value))):
            return value
        return [unmasked(item, as_objects) for item in value]
    if not isinstance(value, np.ma.MaskedArray):
        return for_numpy(value)
    data, mask = np.ma.getdata(value), np.ma.getmaskarray(value)
    if data.dtype.names or not mask.any():
        return data
    empty: Any = np.nan if data.dtype.kind in "biuf" and not as_objects else None
    return np.where(mask, empty, data)[()]


def as_array(value: Any, as_objects: bool = False) -> Any:
    """A plain NumPy array, with masked cells as in `unmasked`."""
    with FILTER_LOCK if type(value).__module__.startswith("pandas") else nullcontext():
        return np.asarray(unmasked(value, as_objects))


def as_floats(name: str, value: Any, ndim: int) -> Array:
    try:
        array = as_array(value)
        if array.dtype == object and all(isinstance(v, Real | Decimal | None) for v in array.flat):
            array = array.astype(np.float64)
        array = array.astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from error
    if array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} dimension(s); got the shape {array.shape}.")
    return array
