"""What the schema asks of fields together, beyond the dimensions that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_fw.storage.records import (
    AMOUNT,
    FINITE,
    FieldType,
    Floats,
    Named,
    One,
    Place,
    Record,
    check_array,
)


@dataclass(frozen=True)
class EncodingOrNone(FieldType):
    """Without an encoding, the features are the columns."""

    kind: One

    def check(self, value: Any, place: Place) -> None:
        if value is None:
            place.bind("features", place.sizes["columns"])
        else:
            self.kind.check(value, place)


@dataclass(frozen=True)
class BasisOrNone(FieldType):
    """Without a basis, each feature has one coefficient."""

    kind: One

    def check(self, value: Any, place: Place) -> None:
        if value is None:
            place.bind("coefficients", place.sizes["features"])
        else:
            self.kind.check(value, place)


class PerScore(FieldType):
    """Floats with a first dimension of scores, which is left out where there is just one."""

    def __init__(self, *dimensions: str) -> None:
        self.dimensions = dimensions

    def check(self, value: Any, place: Place) -> None:
        if np.ndim(value) > len(self.dimensions):
            Floats("scores", *self.dimensions).check(value, place)
            place.require(len(value) > 1, "have no dimension for a single score")
        else:
            is_array = self.dimensions or isinstance(value, np.ndarray)
            (Floats(*self.dimensions) if is_array else FINITE).check(value, place)
            place.bind("scores", 1)


@dataclass(frozen=True)
class Counts(FieldType):
    """Whole numbers from 0, whose upper limit their owner checks."""

    dimension: str

    def check(self, value: Any, place: Place) -> None:
        check_array(value, np.int64, (self.dimension,), place)
        place.require((value >= 0).all(), "hold nothing below 0")


class NamedAmounts(Named):
    def check(self, value: Any, place: Place) -> None:
        super().check(value, place)
        for name, amount in value.items():
            AMOUNT.check(amount, place.at(f"[{name!r}]"))


def encoding(record: Record, place: Place) -> None:
    def width(column: Record) -> int:
        if column.name == "number_column":
            return 2 if column["empty_cells"] else 1
        return 1 if len(column["levels"]) == 2 else len(column["levels"])

    names = [column["name"] for column in record["columns"]]
    place.require(len(set(names)) == len(names), "name each column once")
    place.bind("features", sum(map(width, record["columns"])))


def category(record: Record, place: Place) -> None:
    levels = record["levels"]
    place.require(len(set(levels)) == len(levels), "have distinct levels")
    place.require(abs(record["shares"].sum() - 1) < 1e-6, "have shares that sum to one")
    is_first = levels[0] == ""
    place.require(is_first == (record["empty_cells"] > 0), "start with a level for any empty cells")


def basis(record: Record, place: Place) -> None:
    size, curved = record["n_features"], [curve["feature"] for curve in record["curves"]]
    is_ordered = (np.diff([*curved, size]) > 0).all()
    place.require(is_ordered, "have at most one curve for each feature, in their order")
    bends = sum(curve["knots"].size for curve in record["curves"])
    place.bind("coefficients", size + bends + sum(item["left"].size for item in record["products"]))


def curve(record: Record, place: Place) -> None:
    knots = record["knots"]
    place.require(knots.size and (np.diff(knots) > 0).all(), "have rising knots")


def product(record: Record, place: Place) -> None:
    place.bind("factors", 2)
    for side, center in zip(("left", "right"), record["centers"], strict=True):
        is_single = np.unique(record[side]).size <= 1
        place.require(is_single or center == 0, "have a centre only for a single feature")


def column_names(fit: Record, place: Place) -> None:
    if fit["column_names"] is not None:
        columns = [] if fit["encoding"] is None else fit["encoding"]["columns"]
        is_same = fit["column_names"].tolist() == [column["name"] for column in columns]
        place.require(is_same, "have the column names of its encoding")


def _linear(fit: Record, place: Place) -> None:
    column_names(fit, place)
    _check_part(fit["ambiguity"], place.sizes["coefficients"], place.at(".ambiguity"))


def regressor(fit: Record, place: Place) -> None:
    _linear(fit, place)
    place.require(place.sizes["scores"] == 1, "have one score")


def quantile_regressor(fit: Record, place: Place) -> None:
    regressor(fit, place)
    fits = [estimator["fit"] for estimator in fit["estimators"]]
    is_alike = all(
        own["loss"].name == "pinball" and own["coefficients"].shape == fit["coefficients"].shape
        for own in fits
    )
    place.require(fits and is_alike, "have estimators with its coefficients and pinball losses")


def calibration(record: Record, place: Place) -> None:
    place.bind("lines", 3)
    place.bind("sides", 2)
    place.bind("cells", 32)
    is_rising = (np.diff([0, *record["confidences"], 1]) > 0).all()
    place.require(is_rising, "have rising confidences below 1")


def classifier(fit: Record, place: Place) -> None:
    _linear(fit, place)
    classes, scores, loss = place.sizes["classes"], place.sizes["scores"], fit["loss"].name
    is_binary = (classes, scores) == (2, 1) and loss != "multinomial"
    is_multiclass = classes == scores > 1 and loss in ("multinomial", "plugin")
    place.require(is_binary or is_multiclass, f"have the scores of {classes} classes and its loss")


def band(record: Record, place: Place) -> None:
    place.require(record["lowest"] <= record["highest"], "have its limits in order")


def spread(record: Record, place: Place) -> None:
    has_all = record["regressor"]["fit"]["n_columns"] == place.sizes["spread features"] + 1
    place.require(has_all, "have a regressor of its features and the centre")


def knn(fit: Record, place: Place) -> None:
    column_names(fit, place)
    basis = fit["regressor"]["fit"]["basis"]
    products = [] if basis is None else basis["products"]
    place.bind("coordinates", place.sizes["features"] + len(products))
    place.require(all(item["left"].size == 1 for item in products), "have products of numbers")
    place.require(1 <= fit["n_neighbors"] <= place.sizes["rows"], "have from 1 to all rows as K")
    width, rare = place.sizes["features"], fit["training_rows"]["rare"]
    if rare:
        place.require((rare["columns"] < width).all(), "have features as its rare columns")
        width -= rare["columns"].size - 1
    if fit["trend"]:
        place.require(
            fit["trend"]["scaling"]["low"].size == width, f"have a trend in {width:,} columns"
        )


def training_rows(record: Record, place: Place) -> None:
    counts = np.bincount(record["point_of_row"], minlength=place.sizes["points"])
    place.require(counts.all(), "have a row for each point")
    rare = record["rare"]["columns"] if record["rare"] else np.empty(0)
    place.require((np.diff(rare) > 0).all(), "have its rare columns in ascending order")
    place.bind("common coordinates", place.sizes["coordinates"] - rare.size)


def outcome_model(record: Record, place: Place) -> None:
    is_knn, refits = record["model"].name == "knn", len(record["refits"])
    place.require(refits == 0 if is_knn else refits > 1, "have refits, unless its model is a knn")


def prescriber(fit: Record, place: Place) -> None:
    column_names(fit, place)
    counts = np.bincount(fit["action_of_row"], minlength=place.sizes["actions"])
    place.require(counts.size > 1 and counts.all(), "have two actions or more, each with rows")
    for count, outcome, recipients in zip(counts, fit["outcomes"], fit["recipients"], strict=True):
        sizes = {count, len(recipients["rows"])}
        if outcome["model"].name == "knn":
            sizes.add(len(outcome["model"]["fit"]["training_rows"]["responses"]))
        place.require(len(sizes) == 1, "agree on the number of rows of each action")


def trend(record: Record, place: Place) -> None:
    place.bind("actions", 1)


def scaling(record: Record, place: Place) -> None:
    place.require((record["units"] > 0).all(), "have units above 0")
    place.require((record["low"] <= record["high"]).all(), "have each low at most its high")


def terms(record: Record, place: Place) -> None:
    place.require((record["low"] < record["high"]).all(), "have each low below its high")


def tree(record: Record, place: Place) -> None:
    """This order is what makes a descent end."""
    own, children = np.arange(place.sizes["nodes"]), np.array([record["left"], record["right"]])
    is_sound = (children == own).all(axis=0) | (children > own).all(axis=0)
    place.require(own.size and is_sound.all(), "have a root, and each child after its parent")


def _check_tree(record: Record, n_inputs: int, place: Place) -> None:
    place.require((record["feature"] < n_inputs).all(), f"split on its {n_inputs:,} inputs")


def fold_model(record: Record, place: Place) -> None:
    for item in record["trees"]:
        _check_tree(item, place.sizes["features"] + 1 + place.sizes["actions"], place)


def pooled_model(record: Record, place: Place) -> None:
    place.require(place.sizes["folds"] > 1, "have two folds or more")
    place.require(record["lowest"] <= record["highest"], "have its lowest at most its highest")


def policy_tree(fit: Record, place: Place) -> None:
    column_names(fit, place)
    _check_tree(fit["tree"], place.sizes["features"], place)


def portfolio(fit: Record, place: Place) -> None:
    """Its solution holds the weights and the threshold of the CVaR."""
    place.at(".solution").bind("values", place.sizes["items"] + 1)


def newsvendor(fit: Record, place: Place) -> None:
    place.at(".solution").bind("values", place.sizes["items"])


def per_item(*parameters: str) -> Callable[[Record, Place], None]:
    """A fitted decision still reads these parameters and its ambiguity set."""

    def rule(estimator: Record, place: Place) -> None:
        if estimator["fit"] is not None:
            size = place.sizes["items"]
            _check_part(estimator["ambiguity"], size, place.at(".ambiguity"))
            for name in parameters:
                if estimator[name] is not None:
                    _check_entries(estimator[name], (1, size), place.at(f".{name}"))

    return rule


def _entries(given: Any) -> Any:
    return list(given.values()) if isinstance(given, dict) else given


def _check_entries(given: Any, sizes: tuple[int, ...], place: Place) -> None:
    entries = np.atleast_1d(_entries(given))
    is_vector = entries.ndim == 1 and entries.size in sizes and entries.dtype.kind in "biufO"
    place.require(is_vector, f"hold {' or '.join(map(str, sizes))} numbers")


def _check_part(part: Any, size: int, place: Place) -> None:
    """An ambiguity set, norm or support is for `size` features. A support may bound y too."""
    match part.name if isinstance(part, Record) else None:
        case "worst_group":
            _check_part(part["within"], size, place.at(".within"))
        case "wasserstein":
            _check_part(part["norm"], size, place.at(".norm"))
            _check_part(part["support"], size, place.at(".support"))
        case "weighted_norm":
            _check_entries(part["weights"], (size,), place.at(".weights"))
            movable = np.isfinite(np.asarray(_entries(part["weights"]), float)).sum()
            _check_part(part["norm"], int(movable), place.at(".norm"))
        case "mahalanobis_norm":
            place.require(np.shape(part["matrix"]) == (size, size), f"be {size} by {size}")
        case "group_norm":
            groups = list(_entries(part["groups"]))
            is_lists = groups and np.ndim(groups[0]) > 0
            covered = 1 + max(map(max, groups)) if is_lists else len(groups)
            place.require(covered == size, f"cover {size} features")
        case "box":
            for side in ("lower", "upper"):
                if part[side] is not None:
                    _check_entries(part[side], (1, size, size + 1), place.at(f".{side}"))
        case "polyhedron":
            width = np.atleast_2d(_entries(part["normals"])).shape[1]
            place.require(width in (size, size + 1), f"have {size} coordinates")
