"""Built-in parts written again as Python plugins, to compare the two routes."""

import numpy as np

import wdro_fw as wdro


class ProxAbsolute(wdro.Loss):
    lipschitz = 1.0
    lower_bound = 0.0

    def value(self, x: np.ndarray) -> np.ndarray:
        return abs(x)

    def prox(self, x: np.ndarray, step: float) -> np.ndarray:
        return x - x.clip(-step, step)


class ProxHinge(wdro.Loss):
    kind = "margin"
    lipschitz = 1.0
    lower_bound = 0.0

    def value(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(1 - x, 0)

    def prox(self, x: np.ndarray, step: float) -> np.ndarray:
        return x + (1 - x).clip(0, step)


class DerivativeHuber(wdro.Loss):
    lipschitz = 1.0
    lower_bound = 0.0

    def value(self, x: np.ndarray) -> np.ndarray:
        slope = x.clip(-1, 1)
        return slope * (x - slope / 2)

    def derivative(self, x: np.ndarray) -> np.ndarray:
        return x.clip(-1, 1)


class PythonL2(wdro.Norm):
    def value(self, x: np.ndarray) -> float:
        return float(np.linalg.norm(x))

    def dual(self, x: np.ndarray) -> float:
        return self.value(x)

    def project(self, x: np.ndarray) -> np.ndarray:
        return x / max(1, self.value(x))

    def projection_jacobian(self, x: np.ndarray) -> np.ndarray:
        length, identity = self.value(x), np.eye(x.size)
        return identity if length <= 1 else (identity - np.outer(x, x) / length**2) / length


class PythonLinf(wdro.Norm):
    """It leaves its Jacobian to finite differences."""

    def value(self, x: np.ndarray) -> float:
        return float(abs(x).max())

    def dual(self, x: np.ndarray) -> float:
        return float(abs(x).sum())

    def project(self, x: np.ndarray) -> np.ndarray:
        return x.clip(-1, 1)
