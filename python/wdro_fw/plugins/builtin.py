"""Registers the built-in parts through the same hooks as any other package."""

import math
from collections.abc import Callable
from functools import partial

from wdro_fw.ambiguity.divergence import KL, ChiSquare, TotalVariation
from wdro_fw.ambiguity.reweighting import CVaRBall
from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.ambiguity.worst_group import WorstGroup
from wdro_fw.contracts.hooks import hookimpl
from wdro_fw.losses.classification import Hinge, Logistic, Multinomial
from wdro_fw.losses.deviances import Tweedie
from wdro_fw.losses.regression import Absolute, EpsilonInsensitive, Huber, Pinball, Squared
from wdro_fw.norms.lp import Lp
from wdro_fw.solvers.conic_solver import CvxpySolver
from wdro_fw.solvers.native_solver import NativeSolver

Factories = dict[str, Callable[[], object]]


@hookimpl
def wdro_losses() -> Factories:
    return {
        "absolute": Absolute,
        "pinball": Pinball,
        "huber": Huber,
        "epsilon_insensitive": EpsilonInsensitive,
        "squared": Squared,
        "poisson": partial(Tweedie, 1),
        "gamma": partial(Tweedie, 2),
        "tweedie": Tweedie,
        "logistic": Logistic,
        "hinge": Hinge,
        "multinomial": Multinomial,
    }


@hookimpl
def wdro_norms() -> Factories:
    return {"l1": partial(Lp, 1), "l2": partial(Lp, 2), "linf": partial(Lp, math.inf)}


@hookimpl
def wdro_ambiguity_sets() -> Factories:
    return {
        "wasserstein": Wasserstein,
        "kl": KL,
        "chi2": ChiSquare,
        "tv": TotalVariation,
        "cvar": CVaRBall,
        "worst_group": WorstGroup,
    }


@hookimpl
def wdro_solvers() -> Factories:
    return {"native": NativeSolver, "cvxpy": CvxpySolver}
