"""Plots, after scikit-learn's Display convention. They need matplotlib: `wdro_fw[plot]`."""

from wdro_fw.plots.forest import ForestDisplay
from wdro_fw.plots.groups import WorstGroupDisplay
from wdro_fw.plots.policy import PolicyValueDisplay
from wdro_fw.plots.radius import CoefficientPathDisplay, ReliabilityDisplay, ValidationCurveDisplay
from wdro_fw.plots.residuals import ResidualDisplay
from wdro_fw.plots.shapes import ShapeDisplay
from wdro_fw.plots.stress import StressDisplay
from wdro_fw.plots.worst_case import WorstCaseDisplay

__all__ = [
    "CoefficientPathDisplay",
    "ForestDisplay",
    "PolicyValueDisplay",
    "ReliabilityDisplay",
    "ResidualDisplay",
    "ShapeDisplay",
    "StressDisplay",
    "ValidationCurveDisplay",
    "WorstCaseDisplay",
    "WorstGroupDisplay",
]
