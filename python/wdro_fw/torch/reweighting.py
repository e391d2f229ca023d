"""The worst mean of a batch's losses, over a set that reweights its rows."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wdro_fw.ambiguity.reweighting import ReweightingBall
from wdro_fw.ambiguity.worst_group import ball_of, group_shares
from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_number
from wdro_fw.data.groups import RowLabels
from wdro_fw.data.weights import check_shares
from wdro_fw.plugins.registry import registry


def worst_mean(
    losses: Tensor,
    ambiguity: str | AmbiguitySet,
    radius: float | None = None,
    groups: Any = None,
    sample_weight: Any = None,
) -> Tensor:
    """Turn a batch's losses into their largest mean over a set of reweightings.

    Use it in place of `losses.mean()`. The value is exact, and the gradient is that of the mean
    under the worst weights. If a loss is not finite, neither is the result.

    Parameters
    ----------
    losses : torch.Tensor of shape (n_rows,) or (n_rows, 1)
        The loss of each row, as with `reduction="none"`.
    ambiguity : str or AmbiguitySet
        "cvar", "kl", "chi2", "tv", a `Divergence`, or "worst_group". Of a `WorstGroup`, `min_rows`
        applies only if it is given.
    radius : float, optional
        The size of the ball. Only "worst_group" does without one.
    groups : array-like of shape (n_rows,), optional
        Each row's label. The result is then that of the worst group, each within its own ball.
    sample_weight : array-like of shape (n_rows,), optional
        The weight of each row.

    Returns
    -------
    torch.Tensor
        A scalar, on the device of `losses`.

    Examples
    --------
    >>> import torch
    >>> from wdro_fw.torch import worst_mean
    >>> worst_mean(torch.tensor([1.0, 2, 3, 5]), "cvar", 0.5)
    tensor(4.)
    >>> worst_mean(torch.tensor([1.0, 2, 3, 5]), "worst_group", groups=[0, 1, 1, 0])
    tensor(3.)
    """
    is_tensor = isinstance(losses, Tensor) and losses.is_floating_point()
    if not (is_tensor and losses.ndim and 0 < losses.numel() == len(losses)):
        raise ValueError(
            "losses must be a floating-point tensor with one value for each row, as with "
            'reduction="none". Average over any other axes first.'
        )
    weights = _worst_weights(losses.detach(), ambiguity, radius, groups, sample_weight)
    counted = torch.where(weights > 0, losses.reshape(-1), 0)
    return (weights * counted).sum().to(losses.dtype)


@torch.compiler.disable
def _worst_weights(
    losses: Tensor, ambiguity: Any, radius: float | None, groups: Any, sample_weight: Any
) -> Tensor:
    found = registry().find(AmbiguitySet, ambiguity)
    ball, values = ball_of(found), losses.cpu().double().numpy().ravel()
    if radius is None and isinstance(ball, ReweightingBall):
        raise ValueError("Pass the ball's radius. At 0 the result is the plain mean.")
    radius = check_number("radius", 0 if radius is None else radius)
    if not isinstance(ball, ReweightingBall) and (radius > 0 or ball is found):
        raise ValueError(
            'worst_mean takes a set that reweights rows: "cvar", "kl", "chi2" or "tv", with or '
            'without groups, or "worst_group" at radius 0. SinkhornLoss moves the inputs.'
        )
    if found.takes_groups and groups is None:
        raise ValueError("The worst group needs each row's label: pass groups.")
    weight = check_shares(_on_host(sample_weight), values.size)
    dtype = torch.promote_types(losses.dtype, torch.float32)
    if not np.isfinite(values[weight > 0]).all():
        return torch.tensor(weight, dtype=dtype, device=losses.device)

    codes = np.zeros(values.size, np.intp)
    if groups is not None:
        codes = RowLabels.read(_on_host(groups), values.size).codes
    sizes = np.bincount(codes[weight > 0], minlength=codes.max() + 1).astype(float)
    shares = group_shares(codes, weight, sizes, getattr(found, "min_rows", None) or 0)
    cases: list[tuple[Any, Array]] = []
    for start, end in pairwise(shares.indptr):
        rows, own = shares.indices[start:end], shares.data[start:end]
        cases.append((rows, ball.worst_weights(values[rows], own, radius) if radius else own))
    rows, own = max(cases, key=lambda case: case[1] @ values[case[0]])
    return torch.tensor(np.bincount(rows, own, values.size), dtype=dtype, device=losses.device)


def _on_host(given: Any) -> Any:
    return (
        given.detach().cpu().reshape(len(given), -1).squeeze(1).tolist()
        if isinstance(given, Tensor)
        else given
    )
