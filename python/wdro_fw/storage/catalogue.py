"""The class behind each record of the schema, and the attribute behind each of its fields.

These are the only classes that a file can make `load` build. To move or rename a class or an
attribute, change its entry here: no file changes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from wdro_fw.ambiguity.divergence import KL, ChiSquare, TotalVariation
from wdro_fw.ambiguity.reweighting import CVaRBall
from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.ambiguity.worst_group import WorstGroup
from wdro_fw.contracts.solver import GroupReport, Solution
from wdro_fw.contracts.supports import Box, Polyhedron
from wdro_fw.data.basis import Basis, Curve, Product
from wdro_fw.data.tables.columns import CategoryColumn, NumberColumn
from wdro_fw.data.tables.encoding import Encoding
from wdro_fw.estimators.decisions.items import Items
from wdro_fw.estimators.decisions.newsvendor import Newsvendor
from wdro_fw.estimators.decisions.portfolio import Portfolio
from wdro_fw.estimators.linear.calibration import Calibration
from wdro_fw.estimators.linear.classification import DROClassifier, GWGLClassifier
from wdro_fw.estimators.linear.quantiles import DROQuantileRegressor
from wdro_fw.estimators.linear.regression import DRORegressor, GWGLRegressor
from wdro_fw.estimators.outliers.band import Band, Spread
from wdro_fw.estimators.outliers.detector import OutlierDetector
from wdro_fw.estimators.outliers.leverage import Leverage
from wdro_fw.estimators.outliers.ranges import Ranges
from wdro_fw.estimators.outliers.transformation import Transformation
from wdro_fw.estimators.prescription.guard import Guard
from wdro_fw.estimators.prescription.knn import DROKNNRegressor, Trend
from wdro_fw.estimators.prescription.learning.forest import Tree
from wdro_fw.estimators.prescription.learning.pooled import FoldModel, PooledModel
from wdro_fw.estimators.prescription.learning.scaling import Scaling
from wdro_fw.estimators.prescription.learning.surface import Surface
from wdro_fw.estimators.prescription.learning.terms import PooledTerms
from wdro_fw.estimators.prescription.outcomes import OutcomeModel
from wdro_fw.estimators.prescription.policy_tree import PolicyTree
from wdro_fw.estimators.prescription.prescriber import Prescriber
from wdro_fw.estimators.prescription.reference import RareEntries, Reference
from wdro_fw.estimators.prescription.support import Support
from wdro_fw.losses.classification import Hinge, Logistic, Multinomial
from wdro_fw.losses.deviances import Tweedie
from wdro_fw.losses.regression import Absolute, EpsilonInsensitive, Huber, Pinball, Squared
from wdro_fw.norms.groups import GroupNorm
from wdro_fw.norms.lp import Lp
from wdro_fw.norms.weighted import Mahalanobis, Weighted
from wdro_fw.radius.search import RadiusSearch
from wdro_fw.reformulate.expressions.matrices import VECTOR

Estimator = (
    DRORegressor
    | GWGLRegressor
    | DROQuantileRegressor
    | DROClassifier
    | GWGLClassifier
    | OutlierDetector
    | DROKNNRegressor
    | Prescriber
    | PolicyTree
    | Portfolio
    | Newsvendor
)


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Attribute:
    """An attribute that takes more than a name.

    `record` picks one where its class has several. `may_be_absent` stores its absence as null.
    `to_file` and `from_file` convert its value.
    """

    name: str
    record: str | None = None
    may_be_absent: bool = False
    to_file: Callable[[Any], Any] = _same
    from_file: Callable[[Any], Any] = _same


Attributes = dict[str, str | Attribute]


@dataclass(frozen=True)
class Binding:
    """A field that `attributes` leaves out has the attribute of its own name.

    `constants` are further arguments of the constructor. For an estimator, `fit` names the record
    of its fitted attributes.
    """

    cls: type
    attributes: Attributes = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    fit: str | None = None


CERTIFICATE: Attributes = {"gap_floor": "close_fit"}
DECISION_VECTOR = Attribute(
    "decisions", to_file=itemgetter(VECTOR), from_file=lambda values: {VECTOR: values}
)

COSTS = Attribute("costs_", to_file=np.ndarray.tolist, from_file=np.array)

CLASSES = {
    "regressor": Binding(DRORegressor, fit="regressor_fit"),
    "grouped_regressor": Binding(GWGLRegressor, fit="grouped_regressor_fit"),
    "quantile_regressor": Binding(DROQuantileRegressor, fit="quantile_regressor_fit"),
    "classifier": Binding(DROClassifier, fit="classifier_fit"),
    "grouped_classifier": Binding(GWGLClassifier, fit="grouped_classifier_fit"),
    "detector": Binding(OutlierDetector, fit="detector_fit"),
    "knn": Binding(DROKNNRegressor, fit="knn_fit"),
    "prescriber": Binding(Prescriber, fit="prescriber_fit"),
    "policy_tree": Binding(PolicyTree, fit="policy_tree_fit"),
    "portfolio": Binding(Portfolio, fit="portfolio_fit"),
    "newsvendor": Binding(Newsvendor, fit="newsvendor_fit"),
    "absolute": Binding(Absolute),
    "squared": Binding(Squared),
    "pinball": Binding(Pinball),
    "huber": Binding(Huber),
    "epsilon_insensitive": Binding(EpsilonInsensitive),
    "tweedie": Binding(Tweedie),
    "hinge": Binding(Hinge),
    "logistic": Binding(Logistic),
    "multinomial": Binding(Multinomial),
    "lp_norm": Binding(Lp),
    "group_norm": Binding(GroupNorm),
    "weighted_norm": Binding(Weighted),
    "mahalanobis_norm": Binding(Mahalanobis),
    "wasserstein": Binding(Wasserstein),
    "kl": Binding(KL),
    "chi_square": Binding(ChiSquare),
    "total_variation": Binding(TotalVariation),
    "cvar": Binding(CVaRBall),
    "worst_group": Binding(WorstGroup),
    "group_report": Binding(GroupReport),
    "box": Binding(Box),
    "polyhedron": Binding(Polyhedron, {"normals": "C", "limits": "d"}),
    "linear_solution": Binding(
        Solution,
        CERTIFICATE
        | {"coefficients": "coef", "groups": Attribute("groups", to_file=list, from_file=tuple)},
        {"constraints": ()},
    ),
    "decision_solution": Binding(
        Solution,
        CERTIFICATE | {"values": DECISION_VECTOR},
        {"coef": None, "intercept": None, "constraints": (), "groups": ()},
    ),
    "radius_search": Binding(
        RadiusSearch, constants={"failure_rates": None, "excesses": None, "risks": None}
    ),
    "encoding": Binding(Encoding),
    "number_column": Binding(NumberColumn),
    "category_column": Binding(
        CategoryColumn, {"level_is_number": "is_number"}, constants={"is_ordered": False}
    ),
    "calibration": Binding(Calibration, {"coefficients": "coef"}),
    "basis": Binding(Basis),
    "curve": Binding(Curve),
    "product": Binding(Product),
    "leverage": Binding(
        Leverage,
        {
            "joint_features": "joint",
            "single_features": "single",
            "medians": "median",
            "units": "unit",
        },
    ),
    "band": Binding(Band),
    "ranges": Binding(Ranges, {"features": "columns"}),
    "transformation": Binding(Transformation),
    "spread": Binding(Spread, {"features": "columns"}),
    "training_rows": Binding(Reference, {"responses": "y"}),
    "outcome_model": Binding(OutcomeModel, {"refits": "halves"}),
    "rare_entries": Binding(RareEntries),
    "trend": Binding(Trend),
    "scaling": Binding(Scaling),
    "terms": Binding(PooledTerms),
    "surface": Binding(Surface, {"coefficients": "coef"}),
    "tree": Binding(Tree),
    "fold_model": Binding(FoldModel),
    "pooled_model": Binding(PooledModel),
    "guard": Binding(Guard),
    "recipients": Binding(Support, {"is_indicator": "indicators"}),
    "items": Binding(Items),
}

INPUT_FIT: Attributes = {
    "n_columns": "n_features_in_",
    "column_names": Attribute("feature_names_in_", may_be_absent=True),
    "encoding": "encoding_",
}
RADIUS_FIT: Attributes = {"radius": "radius_", "radius_search": "radius_search_"}
LINEAR_FIT: Attributes = {
    **INPUT_FIT,
    **RADIUS_FIT,
    "basis": "basis_",
    "n_rows": "n_rows_",
    "solution": Attribute("solution_", record="linear_solution"),
    "iterations": "n_iter_",
    "ambiguity": "ambiguity_",
    "feature_scale": "feature_scale_",
    "feature_spread": "feature_spread_",
    "target_scale": "target_scale_",
    "loss": "loss_",
    "coefficients": "coef_",
    "intercept": "intercept_",
}
CLASSIFIER_FIT: Attributes = LINEAR_FIT | {"classes": "classes_"}
GROUPED_FIT: Attributes = {"groups_kept": "groups_kept_"}
DECISION_FIT: Attributes = {
    **RADIUS_FIT,
    "n_columns": "n_features_in_",
    "items": "items_",
    "solution": Attribute("solution_", record="decision_solution"),
}

FITTED_ATTRIBUTES: dict[str, Attributes] = {
    "regressor_fit": LINEAR_FIT,
    "grouped_regressor_fit": LINEAR_FIT | GROUPED_FIT,
    "quantile_regressor_fit": LINEAR_FIT
    | {"estimators": "estimators_", "calibration": "calibration_"},
    "classifier_fit": CLASSIFIER_FIT,
    "grouped_classifier_fit": CLASSIFIER_FIT | GROUPED_FIT,
    "detector_fit": {
        **INPUT_FIT,
        "regressor": "regressor_",
        "leverage": "leverage_",
        "scale": "scale_",
        "band": "band_",
        "typical_row": "typical_row_",
    },
    "knn_fit": {
        **INPUT_FIT,
        "regressor": "regressor_",
        "training_rows": "reference_",
        "trend": "trend_",
        "n_neighbors": "n_neighbors_",
        "noise": "noise_",
    },
    "prescriber_fit": {
        **INPUT_FIT,
        "actions": "actions_",
        "action_of_row": "action_of_row_",
        "outcomes": "models_",
        "recipients": "supports_",
        "pooled": "pooled_",
        "model_errors": "model_errors_",
        "guard": "guard_",
        "is_randomized": "is_randomized_",
        "costs": COSTS,
        "adjusted_means": "adjusted_means_",
        "best_action": "best_action_",
        "least_errors": "least_errors_",
        "xi": "xi_",
    },
    "policy_tree_fit": {
        **INPUT_FIT,
        "actions": "actions_",
        "costs": COSTS,
        "tree": "tree_",
        "node_rows": "node_rows_",
    },
    "portfolio_fit": DECISION_FIT
    | {"weights": "weights_", "turnover": "turnover_", "cost": "cost_"},
    "newsvendor_fit": DECISION_FIT | {"quantities": "quantity_"},
}
