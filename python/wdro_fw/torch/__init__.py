"""Wasserstein robustness for any PyTorch model, by Sinkhorn smoothing. It needs PyTorch."""

from wdro_fw.torch.sinkhorn import Adversary, SinkhornLoss

__all__ = ["Adversary", "SinkhornLoss"]
