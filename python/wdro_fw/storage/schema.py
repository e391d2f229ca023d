"""Format 3: every record that a file can hold, with the names and types of its fields.

Nothing here names a class or an attribute; `catalogue.py` does. Any change here needs a new
version and a step in `migration.py`.

Dimensions: `columns` are those of X, and `features` those of the matrix that encodes it. A linear
model has `coefficients`, which outnumber the features if it has a basis, for each of its `scores`:
one, or one for each class.
"""

from wdro_fw.storage import rules
from wdro_fw.storage.records import (
    AMOUNT,
    COUNT,
    FINITE,
    FLAG,
    LABEL,
    NUMBER,
    TEXT,
    UNIT,
    Anything,
    FieldType,
    Fitted,
    Flags,
    Floats,
    Indices,
    LabelsField,
    ListOf,
    Maybe,
    Named,
    One,
    RecordType,
    Size,
    choice,
)

VERSION = 3

Fields = dict[str, FieldType]
FEATURES = ("features",)


def _given(*names: str) -> Fields:
    return dict.fromkeys(names, Anything())


def _estimator(fit: str, *parameters: str) -> Fields:
    """`fit` is null before a fit. `extra` maps the names of attributes that a user added."""
    fitted = Maybe(One(fit, sharing=("features", "items")))
    return _given(*parameters) | {"fit": fitted, "extra": Named()}


LINEAR = (
    *("loss", "radius", "categorical", "cv", "standardize", "fit_intercept"),
    *("solver", "tol", "max_iter", "n_threads", "n_jobs", "verbose"),
    *("smooth", "interactions", "monotonic"),
)
GROUPED = (*LINEAR, "groups", "group_weights", "n_groups", "ambiguity")
DECISION = ("radius", "ambiguity", "cv", "n_jobs", "solver", "tol", "n_threads", "confidence")

ESTIMATORS = {
    "regressor": RecordType(_estimator("regressor_fit", *LINEAR, "ambiguity")),
    "grouped_regressor": RecordType(_estimator("grouped_regressor_fit", *GROUPED)),
    "quantile_regressor": RecordType(
        _estimator("quantile_regressor_fit", "quantiles", *LINEAR[1:], "ambiguity")
    ),
    "classifier": RecordType(_estimator("classifier_fit", *LINEAR, "ambiguity", "class_weight")),
    "grouped_classifier": RecordType(
        _estimator("grouped_classifier_fit", *GROUPED, "target_cost", "class_weight")
    ),
    "detector": RecordType(
        _estimator(
            "detector_fit",
            *("threshold", "side", "radius", "resist_leverage", "categorical", "n_threads"),
            *("method", "smooth", "loss", "ambiguity"),
        )
    ),
    "knn": RecordType(
        _estimator(
            "knn_fit",
            *("n_neighbors", "smooth", "loss", "ambiguity", "radius", "categorical", "n_threads"),
        )
    ),
    "prescriber": RecordType(
        _estimator(
            "prescriber_fit",
            *("goal", "outcome_model", "costs", "guard", "xi"),
            *("categorical", "n_threads", "n_jobs"),
        )
    ),
    "policy_tree": RecordType(
        _estimator(
            "policy_tree_fit",
            *("goal", "max_depth", "costs", "min_samples_leaf", "categorical", "n_threads"),
        )
    ),
    "portfolio": RecordType(
        _estimator(
            "portfolio_fit",
            *(*DECISION, "tail", "risk_aversion", "min_weight", "max_weight"),
            *("asset_groups", "min_group_weight", "max_group_weight", "constraints"),
            *("previous_weights", "transaction_cost", "max_turnover", "holding_period"),
        ),
        rules.per_item("min_weight", "max_weight"),
    ),
    "newsvendor": RecordType(
        _estimator(
            "newsvendor_fit", *DECISION, "price", "cost", "salvage", "shortage_cost", "capacity"
        ),
        rules.per_item("price", "cost", "salvage", "shortage_cost"),
    ),
}

PARTS = {
    "absolute": RecordType({}),
    "squared": RecordType({}),
    "pinball": RecordType(_given("quantile")),
    "huber": RecordType(_given("delta")),
    "epsilon_insensitive": RecordType(_given("epsilon")),
    "tweedie": RecordType(_given("power")),
    "hinge": RecordType({}),
    "logistic": RecordType({}),
    "multinomial": RecordType({}),
    "lp_norm": RecordType(_given("p")),
    "group_norm": RecordType(_given("groups", "weights")),
    "weighted_norm": RecordType(_given("weights", "norm")),
    "mahalanobis_norm": RecordType(_given("matrix")),
    "wasserstein": RecordType(_given("norm", "order", "target_cost", "support")),
    "kl": RecordType({}),
    "chi_square": RecordType({}),
    "total_variation": RecordType({}),
    "cvar": RecordType({}),
    "worst_group": RecordType(_given("within", "min_rows")),
    "box": RecordType(_given("lower", "upper")),
    "polyhedron": RecordType(_given("normals", "limits")),
    "plugin": RecordType({"kind": TEXT, "name": TEXT, "package": TEXT, "state": Named()}),
    "splitter": RecordType({"class": TEXT, "arguments": Named()}),
}

INPUT_FIT: Fields = {
    "n_columns": Size("columns"),
    "column_names": Maybe(LabelsField("columns")),
    "encoding": rules.EncodingOrNone(One("encoding", sharing=("columns", "features"))),
}
RADIUS_FIT: Fields = {"radius": AMOUNT, "radius_search": Maybe(One("radius_search"))}
LINEAR_FIT: Fields = {
    **INPUT_FIT,
    **RADIUS_FIT,
    "basis": rules.BasisOrNone(One("basis", sharing=("columns", "features", "coefficients"))),
    "solution": One("linear_solution", sharing=("scores", "coefficients")),
    "iterations": COUNT,
    "n_rows": Maybe(COUNT),
    "ambiguity": One(
        "wasserstein", "kl", "chi_square", "total_variation", "cvar", "worst_group", "plugin"
    ),
    "feature_scale": Floats("coefficients", low=0),
    "feature_spread": Maybe(Floats("coefficients", low=0)),
    "target_scale": UNIT,
}
REGRESSOR_FIT: Fields = {
    **LINEAR_FIT,
    "loss": One(
        "absolute", "squared", "pinball", "huber", "epsilon_insensitive", "tweedie", "plugin"
    ),
    "coefficients": Floats("coefficients"),
    "intercept": FINITE,
}
CLASSIFIER_FIT: Fields = {
    **LINEAR_FIT,
    "loss": One("hinge", "logistic", "multinomial", "plugin"),
    "classes": LabelsField("classes"),
    "coefficients": Floats("scores", "coefficients"),
    "intercept": Floats("scores"),
}
GROUPED_FIT: Fields = {"groups_kept": ListOf("kept groups", LABEL)}
DECISION_FIT: Fields = {
    **RADIUS_FIT,
    "n_columns": Size("items"),
    "items": One("items", sharing=("items",)),
    "solution": One("decision_solution", sharing=("values",)),
}
OUTCOME_MODEL = Fitted(
    *("knn", "regressor", "grouped_regressor", "classifier", "grouped_classifier", "detector"),
    sharing=FEATURES,
)
BY_ACTION = ("features", "actions")

FITS = {
    "regressor_fit": RecordType(REGRESSOR_FIT, rules.regressor),
    "grouped_regressor_fit": RecordType(REGRESSOR_FIT | GROUPED_FIT, rules.regressor),
    "quantile_regressor_fit": RecordType(
        {
            **REGRESSOR_FIT,
            "estimators": ListOf("quantiles", Fitted("regressor", sharing=FEATURES)),
            "calibration": One("calibration", sharing=("coefficients",)),
        },
        rules.quantile_regressor,
    ),
    "classifier_fit": RecordType(CLASSIFIER_FIT, rules.classifier),
    "grouped_classifier_fit": RecordType(CLASSIFIER_FIT | GROUPED_FIT, rules.classifier),
    "detector_fit": RecordType(
        {
            **INPUT_FIT,
            "regressor": Fitted("regressor", sharing=FEATURES),
            "leverage": One("leverage", sharing=FEATURES),
            "scale": UNIT,
            "band": One("band", sharing=FEATURES),
            "typical_row": Maybe(Floats("features")),
        },
        rules.column_names,
    ),
    "knn_fit": RecordType(
        {
            **INPUT_FIT,
            "regressor": Fitted("regressor", sharing=FEATURES),
            "training_rows": One("training_rows", sharing=("rows", "coordinates")),
            "trend": Maybe(One("trend", sharing=("rows",))),
            "n_neighbors": COUNT,
            "noise": AMOUNT,
        },
        rules.knn,
    ),
    "prescriber_fit": RecordType(
        {
            **INPUT_FIT,
            "actions": LabelsField("actions"),
            "action_of_row": Indices("rows", into="actions"),
            "outcomes": ListOf("actions", One("outcome_model", sharing=FEATURES)),
            "recipients": ListOf("actions", One("recipients", sharing=FEATURES)),
            "pooled": Maybe(One("pooled_model", sharing=BY_ACTION)),
            "model_errors": rules.NamedAmounts(),
            "guard": One("guard"),
            "is_randomized": FLAG,
            "costs": ListOf("actions", FINITE),
            "adjusted_means": Floats("actions"),
            "best_action": LABEL,
            "least_errors": Floats("actions", low=0),
            "xi": AMOUNT,
        },
        rules.prescriber,
    ),
    "policy_tree_fit": RecordType(
        {
            **INPUT_FIT,
            "actions": LabelsField("actions"),
            "costs": ListOf("actions", FINITE),
            "tree": One("tree", sharing=("nodes", "actions")),
            "node_rows": Floats("nodes", low=0),
        },
        rules.policy_tree,
    ),
    "portfolio_fit": RecordType(
        DECISION_FIT | {"weights": Floats("items"), "turnover": Maybe(AMOUNT), "cost": AMOUNT},
        rules.portfolio,
    ),
    "newsvendor_fit": RecordType(DECISION_FIT | {"quantities": Floats("items")}, rules.newsvendor),
}

CERTIFICATE: Fields = {
    "objective": NUMBER,
    "lower_bound": Maybe(NUMBER),
    "status": TEXT,
    "iterations": COUNT,
    "solver": TEXT,
    "reason": TEXT,
    "gap_floor": AMOUNT,
    "violation": AMOUNT,
}

PIECES = {
    "linear_solution": RecordType(
        {
            "coefficients": rules.PerScore("coefficients"),
            "intercept": rules.PerScore(),
            "groups": ListOf("groups of rows", One("group_report")),
            **CERTIFICATE,
        }
    ),
    "group_report": RecordType(
        {"label": LABEL, "rows": AMOUNT, "loss": NUMBER, "weight": NUMBER, "is_small": FLAG}
    ),
    "decision_solution": RecordType({"values": Floats("values"), **CERTIFICATE}),
    "radius_search": RecordType(
        {
            "radii": Floats("radii", low=0),
            "losses": Floats("folds", "radii", finite=False),
            "promises": Maybe(Floats("radii", finite=False)),
            "limits": Maybe(Floats("radii", finite=False)),
            "chosen": Maybe(AMOUNT),
        }
    ),
    "encoding": RecordType(
        {"columns": ListOf("columns", One("number_column", "category_column"))}, rules.encoding
    ),
    "number_column": RecordType(
        {
            "name": LABEL,
            "fill": NUMBER,
            "empty_cells": COUNT,
            "unit": choice("number", "date", "duration"),
        }
    ),
    "category_column": RecordType(
        {
            "name": LABEL,
            "levels": ListOf("levels", TEXT),
            "shares": Floats("levels", low=0),
            "empty_cells": COUNT,
            "level_is_number": ListOf("levels", FLAG),
            "matching": choice("strict", "loose"),
        },
        rules.category,
    ),
    "calibration": RecordType(
        {
            "coefficients": Floats("lines", "coefficients"),
            "intercept": Floats("lines"),
            "floors": Floats("sides", low=0),
            "confidences": Floats("levels", low=0),
            "thresholds": Floats("levels", low=0),
            "misses": Floats("levels", "cells", low=0),
            "rates": Floats("levels", low=0),
            "is_never_negative": FLAG,
        },
        rules.calibration,
    ),
    "basis": RecordType(
        {
            "n_features": Size("features"),
            "curves": ListOf("curves", One("curve")),
            "products": ListOf("products", One("product", sharing=("columns", "features"))),
        },
        rules.basis,
    ),
    "curve": RecordType({"feature": COUNT, "knots": Floats("knots")}, rules.curve),
    "product": RecordType(
        {
            "columns": Indices("factors", into="columns"),
            "left": Indices("pairs", into="features"),
            "right": Indices("pairs", into="features"),
            "centers": Floats("factors"),
        },
        rules.product,
    ),
    "leverage": RecordType(
        {
            "joint_features": Indices("joint features", into="features"),
            "center": Floats("joint features"),
            "whitening": Floats("joint features", "joint features"),
            "single_features": Indices("single features", into="features"),
            "medians": Floats("single features"),
            "units": Floats("single features", low=0),
        }
    ),
    "band": RecordType(
        {
            "below": UNIT,
            "above": UNIT,
            "lowest": NUMBER,
            "highest": NUMBER,
            "transformation": One("transformation"),
            "spread": Maybe(One("spread", sharing=FEATURES)),
            "step": AMOUNT,
            "passes_zero": FLAG,
            "lower_scale": Maybe(One("transformation")),
            "floor": NUMBER,
            "ranges": Maybe(One("ranges", sharing=FEATURES)),
        },
        rules.band,
    ),
    "ranges": RecordType(
        {
            "features": Indices("ranged features", into="features"),
            **dict.fromkeys(("low", "middle", "high"), Floats("ranged features")),
        }
    ),
    "transformation": RecordType({"power": AMOUNT, "unit": UNIT}),
    "spread": RecordType(
        {
            "regressor": Fitted("regressor"),
            "features": Indices("spread features", into="features"),
            "middle": FINITE,
            "strength": FINITE,
            "least": UNIT,
            "most": UNIT,
        },
        rules.spread,
    ),
    "training_rows": RecordType(
        {
            "points": Floats("points", "common coordinates"),
            "point_of_row": Indices("rows", into="points"),
            "responses": Floats("rows"),
            "metric": Floats("coordinates", low=0),
            "rare": Maybe(One("rare_entries", sharing=("points", "coordinates"))),
        },
        rules.training_rows,
    ),
    "rare_entries": RecordType(
        {
            "columns": Indices("rare coordinates", into="coordinates"),
            "points": Indices("entries", into="points"),
            "places": Indices("entries", into="rare coordinates"),
            "values": Floats("entries"),
        }
    ),
    "outcome_model": RecordType(
        {"model": OUTCOME_MODEL, "noise": AMOUNT, "refits": ListOf("refits", OUTCOME_MODEL)},
        rules.outcome_model,
    ),
    "trend": RecordType(
        {
            "scaling": One("scaling", sharing=FEATURES),
            "surface": One("surface", sharing=BY_ACTION),
            "at_rows": Floats("rows"),
            "error": AMOUNT,
        },
        rules.trend,
    ),
    "scaling": RecordType(
        dict.fromkeys(("low", "high", "center", "units"), Floats("features")), rules.scaling
    ),
    "terms": RecordType(
        {
            "first": Indices("terms", into="features"),
            "second": Indices("terms", into="features"),
            "is_product": Flags("terms"),
            "low": Floats("terms", finite=False),
            "high": Floats("terms", finite=False),
        },
        rules.terms,
    ),
    "surface": RecordType(
        {
            "terms": One("terms", sharing=("features", "terms")),
            "coefficients": Floats("terms", "actions"),
            "intercept": Floats("actions"),
        }
    ),
    "tree": RecordType(
        {
            "threshold": Floats("nodes"),
            "feature": rules.Counts("nodes"),
            "left": Indices("nodes", into="nodes"),
            "right": Indices("nodes", into="nodes"),
            "values": Floats("nodes", "actions"),
        },
        rules.tree,
    ),
    "fold_model": RecordType(
        {
            "surface": One("surface", sharing=BY_ACTION),
            "trees": ListOf("trees", One("tree", sharing=("actions",))),
        },
        rules.fold_model,
    ),
    "pooled_model": RecordType(
        {
            "scaling": One("scaling", sharing=FEATURES),
            "folds": ListOf("folds", One("fold_model", sharing=BY_ACTION)),
            "center": FINITE,
            "unit": UNIT,
            "lowest": FINITE,
            "highest": FINITE,
            "usual_errors": Floats("actions", low=0),
        },
        rules.pooled_model,
    ),
    "guard": RecordType({"margin": AMOUNT, "evidence": AMOUNT, "gain": NUMBER, "error": NUMBER}),
    "recipients": RecordType(
        {
            "rows": Floats("rows", "features"),
            "units": Floats("features", low=0),
            "is_indicator": Flags("features"),
            "reach": AMOUNT,
        }
    ),
    "items": RecordType({"names": Maybe(ListOf("items", LABEL)), "sizes": Floats("items", low=0)}),
}

SCHEMA = ESTIMATORS | PARTS | FITS | PIECES
