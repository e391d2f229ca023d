"""Writes the user's loss on a batch as a weighted mean of one value for each row that counts."""

import inspect
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_floats

OPTIONS = ("reduction", "weight", "pos_weight", "ignore_index", "label_smoothing", "log_target")
# Torch's losses whose `weight` multiplies each entry. The first two also divide by its sum.
NORMALISED = (functional.l1_loss, functional.mse_loss)
ENTRYWISE = (
    *NORMALISED,
    functional.huber_loss,
    functional.binary_cross_entropy,
    functional.binary_cross_entropy_with_logits,
    functional.multilabel_soft_margin_loss,
    nn.BCELoss,
    nn.BCEWithLogitsLoss,
    nn.MultiLabelSoftMarginLoss,
)


class BatchLoss:
    """The mean of `shares * self(output, y)` is torch's value, with rows repeated by their weight.

    `rows` indexes the `n_rows` rows that count, and `shares` are their weights, with a mean of one.
    They are None if all rows count, and if there are no weights.
    """

    def __init__(
        self, loss: Callable[..., Tensor], y: Tensor, sample_weight: Any, is_plain: bool = False
    ) -> None:
        """With `is_plain`, the loss averages its rows, whatever its weights and ignored labels."""
        loss = getattr(loss, "_orig_mod", loss)  # a copy of a compiled loss shares its options
        self._loss, (self._unreduced, options) = loss, _with_reduction(loss, "none")
        #: Whether someone else wrote its reduction, which then need not be a mean.
        self.is_foreign = options.get("reduction", "none") != "none" and not _is_torchs(loss)
        self.rows: Tensor | None = None
        self.shares: Tensor | None = None
        self.n_rows = len(y)
        self._factor: float | None = None
        self._holds_rows = "ignore_index" not in options and any(
            isinstance(option, Tensor) for option in options.values()
        )
        counts, sizes = (None, None) if is_plain else _row_terms(loss, options, y)
        self._reduction = options.get("reduction")
        self._adds_up = sizes is not None or self._reduction == "batchmean"
        if counts is None and sample_weight is None and not self._adds_up:
            return

        weight = _check_weight(sample_weight, len(y))
        kept = weight if counts is None else weight * counts.numpy(force=True)
        divisor = weight.sum() if sizes is None else weight @ sizes.numpy(force=True)
        rows = np.flatnonzero(kept * divisor)
        self.n_rows, self._factor = rows.size, float(kept.sum() / divisor) if rows.size else 0.0
        if rows.size < len(y):
            self.rows = torch.tensor(rows, device=y.device)
        if sample_weight is not None and rows.size:
            self.shares = torch.tensor(kept[rows] / kept[rows].mean())

    def __call__(self, output: Any, y: Tensor) -> Tensor:
        """A loss for each row that counts and each draw."""
        return self._pooled(self._all_entries(output, y), y.shape[1])

    def value(self, output: Any, y: Tensor) -> Tensor:
        """The loss of the batch, from one draw for each row."""
        entries = self._all_entries(output, y)
        return self.mean(self._pooled(entries, 1)).to(entries.dtype)

    def is_plain_mean(self, output: Any, y: Tensor) -> bool:
        """Or else it is torch's. A worst expected loss has no meaning for any other function."""
        loss = _with_reduction(self._loss, "mean")[0] if self._reduction == "sum" else self._loss
        theirs = loss(*_aligned(output, y))
        for is_plain in False, True:
            ours = BatchLoss(self._loss, y, None, is_plain).value(output, y[:, None])
            slack = torch.finfo(ours.dtype).eps ** 0.5 * (ours.abs() + theirs.abs())
            if not (theirs.numel() == 1 and (ours - theirs).abs() > slack):
                return is_plain
        name = getattr(self._loss, "__name__", type(self._loss).__name__)
        raise ValueError(
            f"{name} is no mean of a loss for each sample: it gives {theirs.item():.6g}, but "
            f'{ours.item():.6g} from reduction="none". Pass a function that gives one value '
            "per sample, and apply any root or other step to the result."
        )

    def counted(self, per_row: Tensor) -> Tensor:
        return per_row if self.rows is None else per_row[self.rows]

    def mean(self, values: Tensor) -> Tensor:
        """Over the rows that count, summing over the draws. With no rows it is zero."""
        if self.shares is not None:
            values = self.shares.to(values)[:, None] * values
        return values.sum(dim=1).mean() if self.n_rows else values.sum()

    def _pooled(self, entries: Tensor, n_draws: int) -> Tensor:
        if self._factor is None:
            return (entries.mean(dim=1) if entries.shape[1] > 1 else entries).reshape(-1, n_draws)
        entries = entries.to(torch.promote_types(entries.dtype, torch.float32))
        values = entries.sum(dim=1) if self._adds_up else entries.mean(dim=1)
        return self._factor * self.counted(values.view(-1, n_draws))

    def _all_entries(self, output: Any, y: Tensor) -> Tensor:
        """`y` has the axes sample and draw, and `output` has them flattened, as the model saw."""
        n_draws, (output, y) = y.shape[1], _aligned(output, y.flatten(0, 1))
        if isinstance(output, Tensor) and self.rows is not None and len(output) == len(y):
            # A missing target in a row that does not count must not reach the gradient.
            draws = output.unflatten(0, (-1, n_draws))
            output = draws.detach().index_copy(0, self.rows, draws[self.rows]).flatten(0, 1)
        if self._holds_rows and isinstance(output, Tensor):  # such weights fit one draw at a time
            each = [self._entries(output[j::n_draws], y[j::n_draws]) for j in range(n_draws)]
            return torch.stack(each, dim=1).flatten(0, 1)
        return self._entries(output, y)

    def _entries(self, output: Any, y: Tensor) -> Tensor:
        values = self._unreduced(output, y)
        if values.shape[:1] != y.shape[:1]:
            raise ValueError(
                f"loss must return one value for each of the {len(y)} samples, as with "
                f'reduction="none"; got the shape {tuple(values.shape)}.'
            )
        return values.reshape(len(y), -1)


def _aligned(output: Any, y: Tensor) -> tuple[Any, Tensor]:
    if isinstance(output, Tensor):
        if len(y) == 1 and output.shape[:1] != (1,):
            output = output[None]  # the model's squeeze() took the axis of a batch of one
        if output.numel() == y.numel() and output.ndim != y.ndim:
            y = y.reshape(output.shape)  # (N, 1) against (N,) would broadcast to (N, N)
    return output, y


def _is_torchs(loss: Callable[..., Tensor]) -> bool:
    function = type(loss).forward if isinstance(loss, nn.Module) else getattr(loss, "func", loss)
    return function.__module__.startswith("torch.nn.")


def _with_reduction(
    loss: Callable[..., Tensor], reduction: str
) -> tuple[Callable[..., Tensor], dict[str, Any]]:
    """The loss with that reduction, and the options that it was given."""
    if isinstance(loss, nn.Module) and hasattr(loss, "reduction"):
        if isinstance(loss, torch.jit.ScriptModule):
            raise ValueError("A scripted loss has a fixed reduction. Pass the loss unscripted.")
        changed: Any = copy(loss)
        changed.reduction = reduction
        return changed, {name: getattr(loss, name) for name in OPTIONS if hasattr(loss, name)}
    if inspect.isfunction(getattr(loss, "func", loss)):
        parameters = inspect.signature(loss).parameters
        if "reduction" in parameters:
            options = {name: parameter.default for name, parameter in parameters.items()}
            return partial(loss, reduction=reduction), options
    return loss, {}


def _row_terms(
    loss: Callable[..., Tensor], options: dict[str, Any], y: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    """Whether each row counts, and what it adds to the divisor of torch's "mean".

    None stands for every row, and for its number of entries.
    """

    def is_one_of(*kinds: Any) -> bool:
        return any(kind in kinds for kind in (getattr(loss, "func", loss), *type(loss).__mro__))

    def by_row(entries: Tensor) -> Tensor:
        return entries.reshape(len(y), -1).to("cpu", torch.float64).sum(dim=1)

    weight, is_smoothed = options.get("weight"), bool(options.get("label_smoothing"))
    weight = weight.detach() if isinstance(weight, Tensor) else None
    if "ignore_index" in options and not y.is_floating_point():
        ignored = -100 if options["ignore_index"] is None else options["ignore_index"]
        labels = y.long()
        is_kept = labels != ignored
        if weight is None and is_kept.all():
            return None, None
        # A label that is no class is left for the loss itself to report.
        terms = is_kept if weight is None else is_kept * weight[labels.clamp(0, len(weight) - 1)]
        # Smoothing gives a loss even to a row whose own class has no weight.
        return by_row(is_kept if is_smoothed else terms) != 0, by_row(terms)
    if is_one_of(nn.CrossEntropyLoss, functional.cross_entropy) and not is_smoothed:
        is_weighted = weight is not None and weight.shape == y.shape[1:2]
        return by_row((y.movedim(1, -1) * weight if is_weighted else y).abs()) != 0, None
    if is_one_of(nn.KLDivLoss, functional.kl_div) and not options["log_target"]:
        return by_row(y.abs()) != 0, None
    if weight is not None and is_one_of(nn.MultiMarginLoss, functional.multi_margin_loss):
        return by_row(weight[y.clamp(0, len(weight) - 1)]) != 0, None
    if weight is not None and is_one_of(*ENTRYWISE):
        is_flat = y.numel() == len(y) == weight.numel()
        terms = weight if is_flat else torch.broadcast_tensors(weight, y)[0]
        return by_row(terms.abs()) != 0, by_row(terms) if is_one_of(*NORMALISED) else None
    return None, None


def _check_weight(sample_weight: Any, n_rows: int) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, Tensor):
        sample_weight = sample_weight.detach().cpu().double().numpy()
    if np.shape(sample_weight) not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"sample_weight must hold one number for each of the {n_rows} samples; got the shape "
            f"{np.shape(sample_weight)}. Pass further inputs of the model by name."
        )
    weight = check_floats("sample_weight", np.ravel(sample_weight))
    if (weight < 0).any():
        raise ValueError(f"sample_weight must not be negative; row {weight.argmin()} is.")
    return weight
