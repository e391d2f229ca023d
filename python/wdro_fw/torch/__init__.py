"""Robust losses for any PyTorch model: moved inputs, or reweighted rows. It needs PyTorch."""

from wdro_fw.torch.reweighting import worst_mean
from wdro_fw.torch.sinkhorn import Adversary, SinkhornLoss

__all__ = ["Adversary", "SinkhornLoss", "worst_mean"]
