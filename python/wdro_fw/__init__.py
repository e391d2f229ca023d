"""Wasserstein distributionally robust optimisation, exact and certified."""

from wdro_fw import kernels
from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.forms import (
    ConicModel,
    ConicProgram,
    Form,
    LabelFlipRisk,
    RegularisedRisk,
    RootRisk,
    ShiftedRisk,
)
from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data import Dataset
from wdro_fw.estimators.classification import DROClassifier, GWGLClassifier
from wdro_fw.estimators.regression import DRORegressor, GWGLRegressor
from wdro_fw.exceptions import (
    ConstantModelWarning,
    InfeasibleError,
    PluginError,
    PluginWarning,
    SolverError,
)
from wdro_fw.hooks import hookimpl
from wdro_fw.losses.classification import Hinge, Logistic, Multinomial
from wdro_fw.losses.piecewise import PiecewiseLoss
from wdro_fw.losses.regression import Absolute, EpsilonInsensitive, Huber, Pinball, Squared
from wdro_fw.norms.groups import GroupNorm
from wdro_fw.norms.lp import Lp
from wdro_fw.norms.weighted import Mahalanobis, Weighted
from wdro_fw.problem import Problem, RadiusPath
from wdro_fw.registry import register_plugin
from wdro_fw.solvers.conic import CvxpySolver
from wdro_fw.solvers.native import NativeSolver

__version__ = "0.1.0"

__all__ = [
    "Absolute",
    "AmbiguitySet",
    "ConicModel",
    "ConicProgram",
    "ConstantModelWarning",
    "CvxpySolver",
    "DROClassifier",
    "DRORegressor",
    "Dataset",
    "EpsilonInsensitive",
    "Form",
    "GWGLClassifier",
    "GWGLRegressor",
    "GroupNorm",
    "Hinge",
    "Huber",
    "InfeasibleError",
    "LabelFlipRisk",
    "Logistic",
    "Loss",
    "Lp",
    "Mahalanobis",
    "Multinomial",
    "NativeSolver",
    "Norm",
    "Penalty",
    "PiecewiseLoss",
    "Pinball",
    "PluginError",
    "PluginWarning",
    "Problem",
    "RadiusPath",
    "RegularisedRisk",
    "RootRisk",
    "Settings",
    "ShiftedRisk",
    "Solution",
    "Solver",
    "SolverError",
    "Squared",
    "Task",
    "Wasserstein",
    "Weighted",
    "WorstCase",
    "hookimpl",
    "kernels",
    "register_plugin",
]
