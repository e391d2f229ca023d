"""Wasserstein distributionally robust optimisation, exact and certified."""

from wdro_fw import guarantees, kernels, plots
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
from wdro_fw.cross_validation import RadiusSearch
from wdro_fw.data import Dataset
from wdro_fw.estimators.classification import DROClassifier, GWGLClassifier
from wdro_fw.estimators.regression import DRORegressor, GWGLRegressor
from wdro_fw.estimators.summary import Summary
from wdro_fw.exceptions import (
    ConstantModelWarning,
    InfeasibleError,
    LevelWarning,
    ModelFileError,
    OverlapWarning,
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
from wdro_fw.outliers.detector import OutlierDetector
from wdro_fw.outliers.review import review_metrics
from wdro_fw.prescription.evaluation import Estimate, PolicyEvaluation, evaluate_policy
from wdro_fw.prescription.knn import DROKNNRegressor, Neighbors
from wdro_fw.prescription.prescriber import Prescriber, Recommendation
from wdro_fw.problem import Problem, RadiusPath
from wdro_fw.registry import register_plugin
from wdro_fw.solvers.conic import CvxpySolver
from wdro_fw.solvers.native import NativeSolver
from wdro_fw.storage.archive import load, save

__version__ = "0.1.0"

__all__ = [
    "Absolute",
    "AmbiguitySet",
    "ConicModel",
    "ConicProgram",
    "ConstantModelWarning",
    "CvxpySolver",
    "DROClassifier",
    "DROKNNRegressor",
    "DRORegressor",
    "Dataset",
    "EpsilonInsensitive",
    "Estimate",
    "Form",
    "GWGLClassifier",
    "GWGLRegressor",
    "GroupNorm",
    "Hinge",
    "Huber",
    "InfeasibleError",
    "LabelFlipRisk",
    "LevelWarning",
    "Logistic",
    "Loss",
    "Lp",
    "Mahalanobis",
    "ModelFileError",
    "Multinomial",
    "NativeSolver",
    "Neighbors",
    "Norm",
    "OutlierDetector",
    "OverlapWarning",
    "Penalty",
    "PiecewiseLoss",
    "Pinball",
    "PluginError",
    "PluginWarning",
    "PolicyEvaluation",
    "Prescriber",
    "Problem",
    "RadiusPath",
    "RadiusSearch",
    "Recommendation",
    "RegularisedRisk",
    "RootRisk",
    "Settings",
    "ShiftedRisk",
    "Solution",
    "Solver",
    "SolverError",
    "Squared",
    "Summary",
    "Task",
    "Wasserstein",
    "Weighted",
    "WorstCase",
    "evaluate_policy",
    "guarantees",
    "hookimpl",
    "kernels",
    "load",
    "plots",
    "register_plugin",
    "review_metrics",
    "save",
]
