"""Rewrites the JSON document of an older format as one of the next. It builds no object."""

from collections.abc import Callable
from typing import Any

Node = dict[str, Any]

# Format 1 named records after their classes, and fields after their attributes.
RECORDS_1 = {
    "DRORegressor": "regressor",
    "GWGLRegressor": "grouped_regressor",
    "DROClassifier": "classifier",
    "GWGLClassifier": "grouped_classifier",
    "OutlierDetector": "detector",
    "DROKNNRegressor": "knn",
    "Prescriber": "prescriber",
    "Portfolio": "portfolio",
    "Newsvendor": "newsvendor",
    "Absolute": "absolute",
    "Squared": "squared",
    "Pinball": "pinball",
    "Huber": "huber",
    "EpsilonInsensitive": "epsilon_insensitive",
    "Hinge": "hinge",
    "Logistic": "logistic",
    "Multinomial": "multinomial",
    "Lp": "lp_norm",
    "GroupNorm": "group_norm",
    "Weighted": "weighted_norm",
    "Mahalanobis": "mahalanobis_norm",
    "Wasserstein": "wasserstein",
    "KL": "kl",
    "ChiSquare": "chi_square",
    "TotalVariation": "total_variation",
    "Box": "box",
    "Polyhedron": "polyhedron",
    "Solution": "linear_solution",
    "RadiusSearch": "radius_search",
    "Encoding": "encoding",
    "NumberColumn": "number_column",
    "CategoryColumn": "category_column",
    "Leverage": "leverage",
    "Reference": "training_rows",
    "OutcomeModel": "outcome_model",
    "Support": "recipients",
    "Items": "items",
}
FIELDS_1 = {
    "polyhedron": {"C": "normals", "d": "limits"},
    "linear_solution": {"coef": "coefficients", "close_fit": "gap_floor"},
    "leverage": {
        "joint": "joint_features",
        "single": "single_features",
        "median": "medians",
        "unit": "units",
    },
    "training_rows": {"y": "responses"},
    "outcome_model": {"halves": "refits"},
    "recipients": {"indicators": "is_indicator"},
}
# The other fitted attributes only lose their final underscore.
FITTED_1 = {
    "n_features_in_": "n_columns",
    "feature_names_in_": "column_names",
    "n_iter_": "iterations",
    "coef_": "coefficients",
    "reference_": "training_rows",
    "models_": "outcomes",
    "supports_": "recipients",
    "quantity_": "quantities",
}
INPUT_1 = "n_features_in_ feature_names_in_ encoding_"
LINEAR_1 = (
    f"{INPUT_1} radius_ radius_search_ solution_ n_iter_ loss_ ambiguity_ feature_scale_ "
    "target_scale_ coef_ intercept_"
)
DECISION_1 = "n_features_in_ items_ radius_ radius_search_ solution_"
STRAIGHT_1 = ("regressor", "grouped_regressor", "classifier", "grouped_classifier")
# The parameters that format 1 lacked, with the values that it behaved by.
NEW_PARAMETERS_1: dict[str, Node] = {
    **{name: {"smooth": False, "interactions": None, "monotonic": None} for name in STRAIGHT_1},
    "detector": {
        "method": "simple",
        "smooth": True,
        "loss": "absolute",
        "ambiguity": "wasserstein",
    },
    "knn": {"smooth": False},
    "prescriber": {"costs": None},
    "portfolio": {
        **dict.fromkeys(("asset_groups", "min_group_weight", "max_group_weight", "constraints")),
        **{"previous_weights": None, "transaction_cost": 0.0},
        **{"max_turnover": None, "holding_period": 1},
    },
}
# What a fit set. Any other attribute in a file is the user's own.
SET_BY_FIT_1 = {
    "regressor": LINEAR_1,
    "grouped_regressor": f"{LINEAR_1} groups_kept_",
    "classifier": f"{LINEAR_1} classes_",
    "grouped_classifier": f"{LINEAR_1} classes_ groups_kept_",
    "detector": f"{INPUT_1} regressor_ leverage_ scale_",
    "knn": f"{INPUT_1} regressor_ reference_ n_neighbors_ noise_",
    "prescriber": (
        f"{INPUT_1} actions_ action_of_row_ models_ supports_ adjusted_means_ best_action_ "
        "least_errors_ xi_"
    ),
    "portfolio": f"{DECISION_1} weights_",
    "newsvendor": f"{DECISION_1} quantity_",
}
# The fields that format 2 lacked, with the values that change nothing.
NEW_FIELDS_2: dict[str, Node] = {
    "calibration": {"is_never_negative": False},
    "band": {"lower_scale": None, "floor": {"type": "float", "text": "-inf"}, "ranges": None},
    "linear_solution": {"groups": []},
    "grouped_regressor": {"ambiguity": "wasserstein"},
    "grouped_classifier": {"ambiguity": "wasserstein"},
    "radius_search": {"promises": None, "limits": None, "chosen": None},
    "portfolio": {"solver": "auto", "tol": 1e-6, "n_threads": None, "confidence": None},
    "newsvendor": {"solver": "auto", "tol": 1e-6, "n_threads": None, "confidence": None},
}


def _record(name: str, fields: Node) -> Node:
    return {"type": "record", "name": name, "fields": fields}


def _mapping(values: Node) -> Node:
    return {"type": "mapping", "items": [list(pair) for pair in values.items()]}


def _from_1(node: Any) -> Any:
    if isinstance(node, list):
        return [_from_1(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "fields" not in node:
        return {key: _from_1(item) for key, item in node.items()}
    fields = {name: _from_1(item) for name, item in node["fields"].items()}
    if node["type"] == "splitter":
        return _record("splitter", {"class": node["class"], "arguments": _mapping(fields)})
    if node["type"] == "plugin":
        origin = {key: node[key] for key in ("kind", "name", "package")}
        return _record("plugin", {**origin, "state": _mapping(fields)})
    name = RECORDS_1[node["class"]]
    fields = {FIELDS_1.get(name, {}).get(key, key): item for key, item in fields.items()}
    if node["type"] == "estimator":
        fields |= _fit_from_1(name, {key: _from_1(item) for key, item in node["fitted"].items()})
        fields |= NEW_PARAMETERS_1.get(name, {})
    elif name == "number_column":
        fields["unit"] = "number"
    elif name == "training_rows":
        fields["rare"] = None
    elif name == "linear_solution":
        del fields["decisions"]  # always null
        fields["violation"] = 0.0
    elif name == "category_column":
        fields |= {"level_is_number": [False] * len(fields["levels"]), "matching": "loose"}
    return _record(name, fields)


def _fit_from_1(estimator: str, fitted: Node) -> Node:
    own = SET_BY_FIT_1[estimator].split()
    fit = {FITTED_1.get(key, key[:-1]): fitted.pop(key) for key in own if key in fitted}
    if fit and "items_" in own:
        solution = fit["solution"]["fields"]
        solution["values"] = solution.pop("coefficients")
        del solution["intercept"]  # always 0
        fit["solution"] = _record("decision_solution", solution)
        if estimator == "portfolio":
            fit |= {"turnover": None, "cost": 0.0}
    elif fit:
        if estimator in STRAIGHT_1:
            fit |= {"basis": None, "n_rows": None}
        elif estimator == "detector":
            fit |= {"band": _band_from_1(fit["scale"]), "typical_row": None}
        elif estimator == "knn":
            fit["trend"] = None
        elif estimator == "prescriber":
            fit |= {"pooled": None, "model_errors": _mapping({}), "guard": _guard_from_1()}
            fit |= {"costs": [0.0] * len(fit["outcomes"]), "is_randomized": False}
        columns = fit["encoding"]["fields"]["columns"] if fit["encoding"] else []
        if not (columns and all(isinstance(column["fields"]["name"], str) for column in columns)):
            fit.setdefault("column_names", None)
    return {"fit": _record(f"{estimator}_fit", fit) if fit else None, "extra": _mapping(fitted)}


def _band_from_1(scale: Any) -> Node:
    """One width for both sides and all rows, round an unbounded centre in the units of y."""
    lowest, highest = ({"type": "float", "text": text} for text in ("-inf", "inf"))
    identity = _record("transformation", {"power": 1.0, "unit": 1.0})
    widths = {"below": scale, "above": scale, "spread": None, "step": 0.0, "passes_zero": False}
    limits = {"lowest": lowest, "highest": highest}
    return _record("band", {**widths, **limits, "transformation": identity})


def _guard_from_1() -> Node:
    """No test of the whole policy: each patient needs a gain of two standard errors."""
    unknown = {"type": "float", "text": "nan"}
    return _record("guard", {"margin": 0.0, "evidence": 2.0, "gain": unknown, "error": unknown})


def _from_2(node: Any) -> Any:
    if isinstance(node, list):
        return [_from_2(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _from_2(item) for key, item in node.items()}
    name, fields = node.get("name"), node.get("fields")
    if node.get("type") == "record" and isinstance(name, str) and isinstance(fields, dict):
        fields |= NEW_FIELDS_2.get(name, {})
        if "feature_scale" in fields:
            fields["feature_spread"] = None
    return node


#: By the version that each step reads.
STEPS: dict[int, Callable[[Any], Any]] = {1: _from_1, 2: _from_2}
