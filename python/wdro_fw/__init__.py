"""Wasserstein distributionally robust optimisation, exact and certified."""

from importlib import import_module
from typing import TYPE_CHECKING

from wdro_fw.ambiguity.divergence import KL, ChiSquare, Divergence, TotalVariation
from wdro_fw.ambiguity.reweighting import CVaRBall
from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.ambiguity.worst_group import WorstGroup
from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask, SampleLoss
from wdro_fw.contracts.forms import (
    ConicModel,
    ConicProgram,
    Form,
    LabelFlipRisk,
    RegularisedRisk,
    RootRisk,
    ShiftedRisk,
    StagedProgram,
    Statement,
)
from wdro_fw.contracts.hooks import hookimpl
from wdro_fw.contracts.loss import LinkedLoss, Loss
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.solver import (
    Attempt,
    ConstraintReport,
    GroupReport,
    Settings,
    Solution,
    Solver,
)
from wdro_fw.contracts.supports import Box, Polyhedron
from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.dataset import Dataset
from wdro_fw.estimators.linear.classification import DROClassifier, GWGLClassifier
from wdro_fw.estimators.linear.inference.result import Inference
from wdro_fw.estimators.linear.quantiles import DROQuantileRegressor
from wdro_fw.estimators.linear.regression import DRORegressor, GWGLRegressor
from wdro_fw.estimators.linear.summary import Summary
from wdro_fw.exceptions import (
    ConstantModelWarning,
    InfeasibleError,
    LevelWarning,
    ModelFileError,
    OverlapWarning,
    PluginError,
    PluginWarning,
    SolverError,
    UnboundedError,
)
from wdro_fw.losses.classification import Hinge, Logistic, Multinomial
from wdro_fw.losses.deviances import Tweedie
from wdro_fw.losses.of_samples import ConvexLoss, MaxAffine, MinAffine
from wdro_fw.losses.piecewise import PiecewiseLoss
from wdro_fw.losses.regression import Absolute, EpsilonInsensitive, Huber, Pinball, Squared
from wdro_fw.modelling.distance import wasserstein_distance
from wdro_fw.modelling.events import ProbabilityBounds, event_probability
from wdro_fw.modelling.problem import Problem, RadiusPath
from wdro_fw.norms.groups import GroupNorm
from wdro_fw.norms.lp import Lp
from wdro_fw.norms.weighted import Mahalanobis, Weighted
from wdro_fw.plugins.registry import register_plugin
from wdro_fw.radius.search import Evaluation, RadiusSearch
from wdro_fw.solvers.conic_solver import CvxpySolver
from wdro_fw.solvers.native_solver import NativeSolver

if TYPE_CHECKING:
    from wdro_fw import guarantees, kernels, plots
    from wdro_fw.estimators.decisions.newsvendor import Newsvendor
    from wdro_fw.estimators.decisions.portfolio import Portfolio
    from wdro_fw.estimators.outliers.detector import OutlierDetector
    from wdro_fw.estimators.outliers.review import review_metrics
    from wdro_fw.estimators.prescription.evaluation import evaluate_policy
    from wdro_fw.estimators.prescription.knn import DROKNNRegressor
    from wdro_fw.estimators.prescription.policy_tree import PolicyTree
    from wdro_fw.estimators.prescription.prescriber import Prescriber, Recommendation
    from wdro_fw.estimators.prescription.reference import Neighbors
    from wdro_fw.estimators.prescription.report import PolicyEvaluation
    from wdro_fw.estimators.prescription.summary import PolicySummary
    from wdro_fw.estimators.report import Estimate
    from wdro_fw.estimators.stress.curve import StressTest, stress_test
    from wdro_fw.losses.expressions import Recourse, Uncertain, cvar, expectation, probability
    from wdro_fw.storage.archive import load, save

__version__ = "0.4.0"

# These load on first use, which keeps the import quick and free of cvxpy.
_LAZY_NAMES = {
    "estimators.decisions.newsvendor": ["Newsvendor"],
    "estimators.decisions.portfolio": ["Portfolio"],
    "estimators.outliers.detector": ["OutlierDetector"],
    "estimators.outliers.review": ["review_metrics"],
    "estimators.report": ["Estimate"],
    "estimators.prescription.evaluation": ["evaluate_policy"],
    "estimators.prescription.knn": ["DROKNNRegressor"],
    "estimators.prescription.policy_tree": ["PolicyTree"],
    "estimators.prescription.prescriber": ["Prescriber", "Recommendation"],
    "estimators.prescription.reference": ["Neighbors"],
    "estimators.prescription.report": ["PolicyEvaluation"],
    "estimators.prescription.summary": ["PolicySummary"],
    "estimators.stress.curve": ["StressTest", "stress_test"],
    "losses.expressions": ["Recourse", "Uncertain", "cvar", "expectation", "probability"],
    "storage.archive": ["load", "save"],
}


def __getattr__(name: str) -> object:
    if name in ("guarantees", "kernels", "plots", "torch"):
        return import_module(f"wdro_fw.{name}")
    for module, names in _LAZY_NAMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"wdro_fw.{module}"), name))
    raise AttributeError(f"module 'wdro_fw' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "KL",
    "Absolute",
    "AmbiguitySet",
    "Attempt",
    "Box",
    "CVaRBall",
    "ChiSquare",
    "ConicModel",
    "ConicProgram",
    "ConstantModelWarning",
    "ConstraintReport",
    "ConvexLoss",
    "CvxpySolver",
    "DROClassifier",
    "DROKNNRegressor",
    "DROQuantileRegressor",
    "DRORegressor",
    "Dataset",
    "DecisionTask",
    "Divergence",
    "EpsilonInsensitive",
    "Estimate",
    "Evaluation",
    "Form",
    "GWGLClassifier",
    "GWGLRegressor",
    "GroupNorm",
    "GroupReport",
    "Hinge",
    "Huber",
    "InfeasibleError",
    "Inference",
    "LabelFlipRisk",
    "LevelWarning",
    "LinkedLoss",
    "Logistic",
    "Loss",
    "Lp",
    "Mahalanobis",
    "MaxAffine",
    "MinAffine",
    "ModelFileError",
    "Multinomial",
    "NativeSolver",
    "Neighbors",
    "Newsvendor",
    "Norm",
    "OutlierDetector",
    "OverlapWarning",
    "Penalty",
    "PiecewiseLoss",
    "Pinball",
    "PluginError",
    "PluginWarning",
    "PolicyEvaluation",
    "PolicySummary",
    "PolicyTree",
    "Polyhedron",
    "Portfolio",
    "Prescriber",
    "ProbabilityBounds",
    "Problem",
    "RadiusPath",
    "RadiusSearch",
    "Recommendation",
    "Recourse",
    "RegularisedRisk",
    "RootRisk",
    "SampleLoss",
    "Settings",
    "ShiftedRisk",
    "Solution",
    "Solver",
    "SolverError",
    "Squared",
    "StagedProgram",
    "Statement",
    "StressTest",
    "Summary",
    "Task",
    "TotalVariation",
    "Tweedie",
    "UnboundedError",
    "Uncertain",
    "Wasserstein",
    "Weighted",
    "WorstCase",
    "WorstGroup",
    "cvar",
    "evaluate_policy",
    "event_probability",
    "expectation",
    "guarantees",
    "hookimpl",
    "kernels",
    "load",
    "plots",
    "probability",
    "register_plugin",
    "review_metrics",
    "save",
    "stress_test",
    "wasserstein_distance",
]
