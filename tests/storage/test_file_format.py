"""The schema of the model file: what is written, what is read of old files, and what is refused."""

import copy
import enum
import json
import zipfile
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import stored_models
import stored_variants
import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from stored_variants import LABELS, NAMED, NUMBERS, THREE, VARIANTS, Y, predictions
from wdro_fw.storage import catalogue, migration
from wdro_fw.storage.labels import LABEL_TYPES
from wdro_fw.storage.schema import SCHEMA, VERSION

SAVED = Path(__file__).parents[1] / "saved"
CURRENT = sorted((SAVED / f"version_{VERSION}").rglob("*.wdro"))
FITTED = [f for f in sorted({*SAVED.glob("*/*.wdro"), *CURRENT}) if "unfitted" not in f.name]


def named(file):
    return str(file.relative_to(SAVED))


@pytest.fixture
def again(tmp_path):
    def saved_and_loaded(model):
        wdro.save(model, tmp_path / "again")
        return wdro.load(tmp_path / "again")

    return saved_and_loaded


def unpack(file):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(members.pop("model.json")), members


def pack(file, document, members):
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in {"model.json": json.dumps(document), **members}.items():
            archive.writestr(name, content)
    return file


def nodes(node, path=()):
    """Every mapping of the document that has a type, with the keys that lead to it."""
    if isinstance(node, dict) and "type" in node:
        yield path, node
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from nodes(node[key], (*path, key))


@pytest.mark.parametrize("file", CURRENT, ids=named)
def test_the_written_format_is_that_of_the_stored_files(file, tmp_path):
    wdro.save(wdro.load(file), tmp_path / "m")
    assert unpack(tmp_path / "m") == unpack(file)


def test_the_stored_files_hold_every_record_and_type():
    found = [node for file in CURRENT for _, node in nodes(unpack(file)[0])]
    assert {node["name"] for node in found if node["type"] == "record"} == set(SCHEMA)
    assert {node["type"] for node in found} >= {*LABEL_TYPES, "series", "strings", "objects"}


@pytest.mark.parametrize("record", catalogue.CLASSES)
def test_the_schema_leaves_out_no_argument_of_a_class(record):
    binding, stored = catalogue.CLASSES[record], SCHEMA[record].fields.keys() - {"fit", "extra"}
    attributes = [binding.attributes.get(name, name) for name in stored]
    covered = {getattr(attribute, "name", attribute) for attribute in attributes}
    if is_dataclass(binding.cls):
        arguments = {field.name for field in fields(binding.cls)}
    else:
        arguments = set(binding.cls._get_param_names())
    # The variables of a solved problem do not outlive it, nor does the record of its solve.
    passing = {"decisions", "attempts", "mixture"}
    assert arguments - passing == (covered | set(binding.constants)) - passing


@pytest.mark.parametrize("name", VARIANTS)
def test_every_kind_of_parameter_and_all_that_a_fit_sets_is_in_the_schema(name, again, tmp_path):
    model = stored_variants.fit(name)
    loaded = again(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(predictions(name, loaded), predictions(name, model))
    records = [node for _, node in nodes(unpack(tmp_path / "again")[0]) if "fields" in node]
    assert not any(node["fields"]["extra"]["items"] for node in records if "fit" in node["fields"])


def test_a_renamed_class_or_field_changes_only_the_catalogue(monkeypatch, tmp_path):
    @dataclass
    class Assets:
        labels: list
        magnitudes: np.ndarray

    values = catalogue.Attribute("decisions", to_file=lambda d: d[7], from_file=lambda v: {7: v})
    solution = catalogue.CLASSES["decision_solution"]
    bindings = {
        "items": catalogue.Binding(Assets, {"names": "labels", "sizes": "magnitudes"}),
        "decision_solution": replace(
            solution,
            attributes=solution.attributes | {"values": values},
            constants={"coef": None, "intercept": None},
        ),
    }
    for record, binding in bindings.items():
        monkeypatch.setitem(catalogue.CLASSES, record, binding)
    for version in (1, VERSION):
        model = wdro.load(file := SAVED / f"version_{version}" / "portfolio.wdro")
        assert (model.items_.labels, model.solution_.coef) == (["a", "b", "c"], None)
        assert_allclose(model.solution_.decisions[7][:3], model.weights_, atol=1e-6)
    wdro.save(model, tmp_path / "m")
    assert unpack(tmp_path / "m") == unpack(file)


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        pytest.param(folder, name, id=f"{name}-{named(folder)}")
        for folder in sorted(SAVED.glob("*/variants"))
        for name in VARIANTS
        if folder.parent.name != "version_1" or name not in stored_variants.SINCE_2
        if folder.parent.name == "version_3" or name not in stored_variants.SINCE_3
    ],
)
def test_stored_variants_keep_their_predictions_also_when_saved_again(folder, name, again):
    expected = json.loads((folder / "answers.json").read_text())[name]
    model = wdro.load(folder / f"{name}.wdro")
    for each in (model, again(model)):
        assert_allclose(predictions(name, each), expected, rtol=1e-12, atol=1e-12)
        assert each.note_ == {"by": "a user"}
    unfitted = again(wdro.load(folder / f"{name}.unfitted.wdro"))
    assert vars(unfitted).keys() == unfitted.get_params(deep=False).keys()
    assert_allclose(
        predictions(name, stored_variants.refit(name, unfitted)),
        predictions(name, stored_variants.fit(name)),
        atol=1e-9,
    )


def test_an_old_model_keeps_its_levels_until_it_is_fitted_again():
    old = wdro.load(SAVED / "version_1" / "variants" / "levels.wdro")
    assert len(old.encoding_.columns[0].levels) == 4
    assert len(old.fit(*VARIANTS["levels"][1:]).encoding_.columns[0].levels) == 2


def test_the_migration_renames_and_leaves_its_input_alone():
    region = {"type": "record", "class": "Polyhedron", "fields": {"C": [[1]], "d": [2]}}
    folds = {"type": "splitter", "class": "KFold", "fields": {"n_splits": 2}}
    old = {
        "type": "estimator",
        "class": "Newsvendor",
        "fields": {"ambiguity": {"type": "tuple", "items": [region]}, "cv": folds},
        "fitted": {"note_": 1},
    }
    before = copy.deepcopy(old)

    def record(name, **values):
        return {"type": "record", "name": name, "fields": values}

    def mapping(*items):
        return {"type": "mapping", "items": list(items)}

    assert migration.STEPS[1](old) == record(
        "newsvendor",
        ambiguity={"type": "tuple", "items": [record("polyhedron", normals=[[1]], limits=[2])]},
        cv=record("splitter", **{"class": "KFold"}, arguments=mapping(["n_splits", 2])),
        fit=None,
        extra=mapping(["note_", 1]),
    )
    assert old == before


def damaged_arrays(array):
    yield from (array[None], array[..., None], array.astype(np.complex128))
    yield from (array.astype(kind) for kind in ("U3", "f4", "i8", "?") if array.dtype != kind)
    for axis, size in enumerate(array.shape):
        if size:
            yield from (np.delete(array, 0, axis), np.insert(array, 0, array.take(0, axis), axis))
    if array.size and array.dtype.kind in "if":
        for odd in (-1, 10**6) if array.dtype.kind == "i" else (np.nan,):
            yield np.append(odd, array.ravel()[1:]).reshape(array.shape)


def is_free(path):
    """Whether nothing else in the file says what this array must be."""
    keys = set(path)
    is_parameter = not keys & {"fit", "fitted"} or path[-3] in ("regressor", "model")
    is_part = keys & {"ambiguity", "ambiguity_"}
    may_be_unsolved = keys & {"losses", "promises"}
    is_label = keys & {"classes", "classes_", "actions", "actions_"}
    return is_parameter or is_part or may_be_unsolved or is_label


@pytest.mark.slow
@pytest.mark.parametrize("file", FITTED, ids=named)
def test_a_damaged_array_is_refused(file, tmp_path):
    document, members = unpack(file)
    expected, seen, refused = answers(file, wdro.load(file)), set(), 0
    for path, node in nodes(document):
        place = tuple(key for key in path if isinstance(key, str))
        if node["type"] != "array" or place in seen:
            continue
        seen.add(place)
        whole = dict(node)
        array = np.frombuffer(members[node["member"]], node["dtype"]).reshape(node["shape"])
        is_text = array.dtype.kind == "U"
        changes = [array[None], array[1:], array.repeat(2)] if is_text else damaged_arrays(array)
        with np.errstate(invalid="ignore"):
            changes = list(changes)
        for changed in changes:
            node.update(shape=changed.shape, dtype=changed.dtype.str)
            pack(tmp_path / "m", document, members | {node["member"]: changed.tobytes()})
            try:
                model = wdro.load(tmp_path / "m")
            except wdro.ModelFileError:
                refused += 1
                continue
            assert is_free(path), (path, changed.dtype, changed.shape)
            if changed.shape != array.shape:
                assert_array_equal(answers(file, model), expected, str(path))
        node.update(whole)
    assert refused >= 15


def answers(file, model):
    is_variant = file.parent.name == "variants"
    return (predictions if is_variant else stored_models.answers)(file.stem, model)


@pytest.mark.slow
@pytest.mark.parametrize("file", FITTED, ids=named)
def test_a_missing_field_is_refused(file, tmp_path):
    document, members = unpack(file)
    seen = set()
    for path, node in list(nodes(document)):
        place = (
            *(key for key in path if isinstance(key, str)),
            node.get("class", node.get("name")),
        )
        # The arguments of other packages' classes have those packages' defaults.
        if node["type"] not in ("record", "estimator") or place in seen:
            continue
        seen.add(place)
        for values in (node["fields"], node.get("fitted", {})):
            for name in sorted(values.keys() - {"note_"}):
                value = values.pop(name)
                with pytest.raises(wdro.ModelFileError):
                    wdro.load(pack(tmp_path / "m", document, members))
                values[name] = value
    assert len(seen) >= 3


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (
            "regressor",
            '"n_columns": 3',
            '"n_columns": 4',
            "coefficients must have 4 coefficients, not 3",
        ),
        ("regressor", '"pinball", "fields": {"quantile": 0.8}', '"hinge", "fields": {}', "loss"),
        ("weighted", '"weights": [1, ', '"weights": [', "weights must hold 3 numbers"),
        ("grouped", '"levels": ["1", ', '"levels": [', "shares must have 3 levels"),
        ("grouped", '"levels": ["1", "2"', '"levels": ["1", "1"', "distinct levels"),
        ("grouped", '"empty_cells": 0, "unit"', '"empty_cells": 1, "unit"', "coefficients"),
        ("grouped", '"name": "age"', '"name": "ago"', "column names"),
        ("classifier", '"hinge", "fields"', '"multinomial", "fields"', "scores of 2 classes"),
        ("variants/levels_knn", '3, "noise"', '37, "noise"', "rows as K"),
        ("newsvendor", '"price": 5', '"price": [5, 6]', "price must hold"),
    ],
)
def test_fields_that_disagree_are_named(name, old, new, message, tmp_path):
    document, members = unpack(SAVED / "version_2" / f"{name}.wdro")
    text = json.dumps(document)
    assert old in text
    with pytest.raises(wdro.ModelFileError, match=message):
        wdro.load(pack(tmp_path / "m", json.loads(text.replace(old, new)), members))


def test_a_model_that_would_not_load_is_not_written(tmp_path):
    model = wdro.DRORegressor().fit(NUMBERS, Y)
    model.coef_ = model.coef_[:2]
    with pytest.raises(ValueError, match=r"Cannot save .* must have 3 coefficients, not 2"):
        wdro.save(model, tmp_path / "m")
    del model.coef_
    with pytest.raises(ValueError, match="lacks its attribute coef_"):
        wdro.save(model, tmp_path / "m")
    assert not list(tmp_path.iterdir())


def assert_same_labels(found, expected):
    assert [type(label) for label in found] == [type(label) for label in expected]
    assert list(found) == list(expected)
    assert list(map(str, found)) == list(map(str, expected))


@pytest.mark.parametrize("kind", LABELS)
def test_labels_come_back_the_same(kind, again):
    labels = LABELS[kind]
    stored = wdro.load(SAVED / "version_2" / "variants" / "labels.unfitted.wdro")
    assert_same_labels(stored.categorical[kind], labels)

    # Set by hand, so that this holds whichever of these types a fit takes.
    classifier = wdro.DROClassifier(radius=0.01).fit(NUMBERS, THREE)
    prescriber = wdro.Prescriber("minimize").fit(NUMBERS, Y, THREE)
    classifier.classes_ = prescriber.actions_ = labels
    for model in (classifier, prescriber):
        assert_same_labels(again(model).predict(NUMBERS), model.predict(NUMBERS))

    table = (NAMED / 1000).set_axis(pd.Index(labels.astype(object), tupleize_cols=False), axis=1)
    model, portfolio = wdro.GWGLRegressor(radius=0).fit(table, Y), wdro.Portfolio(0).fit(table)
    assert_same_labels(again(model).groups_kept_, model.groups_kept_)
    for each in (model, portfolio):
        assert_allclose(again(each).predict(table.iloc[:, ::-1]), each.predict(table))


@pytest.mark.parametrize("kind", ["M8[ns]", "M8[D]", "m8[ns]", "months"])
def test_dates_as_fitted_classes_and_actions(kind, again):
    labels = LABELS[kind][THREE]
    for model in (
        wdro.DROClassifier(radius=0.01).fit(NUMBERS, labels),
        wdro.Prescriber("minimize").fit(NUMBERS, Y, labels),
    ):
        assert_same_labels(again(model).predict(NUMBERS), model.predict(NUMBERS))


@pytest.mark.parametrize(
    "names",
    [
        *(list(base("Ward", "A B C")) for base in (enum.Enum, enum.IntEnum, enum.StrEnum)),
        [frozenset([k]) for k in range(3)],
    ],
    ids=lambda names: type(names[0]).__base__.__name__,
)
def test_a_label_that_would_change_is_refused_by_name(names, tmp_path):
    model = wdro.DRORegressor().fit(NAMED.set_axis(pd.Index(names, dtype=object), axis=1), Y)
    with pytest.raises(ValueError, match=f"fit.*name.*, which is a {type(names[0]).__name__}"):
        wdro.save(model, tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_an_enumeration_as_a_parameter_is_its_value(again):
    side = enum.StrEnum("Side", "UPPER").UPPER
    assert again(wdro.OutlierDetector(side=side)).side == "upper"


@pytest.mark.parametrize("labels", [[502, 501], ["b", "a"], range(2), LABELS["M8[s]"][:2]], ids=str)
def test_a_series_keeps_its_labels(labels, again):
    given = pd.Series([1, 0.1], labels)
    model = again(
        wdro.Portfolio(max_weight=given, ambiguity=wdro.Wasserstein(wdro.Weighted(given)))
    )
    for found in (clone(model).max_weight, model.ambiguity.norm.weights):
        pd.testing.assert_series_equal(found, given)


def test_a_labelled_matrix_keeps_its_labels(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((30, 2)), columns=["a", "b"])
    matrix = pd.DataFrame([[9.0, 1], [1, 2]], ["b", "a"], ["b", "a"])
    model = wdro.DRORegressor(ambiguity=wdro.Wasserstein(wdro.Mahalanobis(matrix)))
    wdro.save(model, tmp_path / "model")
    loaded = wdro.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.ambiguity.norm.matrix, matrix)
    assert np.array_equal(*(each.fit(table, table.sum(axis=1)).coef_ for each in (model, loaded)))
