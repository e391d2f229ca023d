import json
import os
import pickle
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from stored_models import CASES, NUMBERS, Y, answers, fit
from wdro_fw.plugins import registry

FIXTURES = Path(__file__).parents[1] / "saved"


@pytest.fixture
def path(tmp_path):
    wdro.save(fit("grouped"), tmp_path / "model.wdro")
    return tmp_path / "model.wdro"


def rewrite(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in members["model.json"]
    members["model.json"] = members["model.json"].replace(old.encode(), new.encode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_answers_and_refits_like_the_original(name, tmp_path):
    model = fit(name)
    wdro.save(model, tmp_path / "m")
    loaded = wdro.load(tmp_path / "m")
    assert repr(loaded) == repr(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(answers(name, loaded), answers(name, model))
    refitted = fit(name, clone(loaded))
    assert_array_equal(answers(name, refitted), answers(name, model))


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("*/*.wdro")), ids=lambda file: file.stem)
def test_files_of_every_released_format_still_open(file):
    expected = json.loads((file.parent / "answers.json").read_text())[file.stem]
    assert_allclose(answers(file.stem, wdro.load(file)), expected, rtol=1e-6, atol=1e-9)


def test_every_kind_of_model_has_a_stored_file():
    assert {file.stem for file in FIXTURES.glob("*/*.wdro")} == set(CASES)


@pytest.mark.parametrize("model", [wdro.DRORegressor(), wdro.OutlierDetector(method="simple")])
def test_a_saved_linear_model_holds_no_rows(model, tmp_path):
    for repeats in (1, 50):
        model.fit(np.tile(NUMBERS, (repeats, 1)), np.tile(Y, repeats))
        wdro.save(model, tmp_path / str(repeats))
    assert abs((tmp_path / "1").stat().st_size - (tmp_path / "50").stat().st_size) < 100


def test_a_plugin_is_stored_by_name_and_missed_by_name(path, monkeypatch):
    from wdro_topk import TopK

    model = wdro.DRORegressor("logcosh", wdro.Wasserstein(TopK(3))).fit(NUMBERS, Y)
    wdro.save(model, path)
    assert wdro.load(path).ambiguity_.norm == TopK(3)
    monkeypatch.setattr(registry, "_shared", registry.Registry())
    with pytest.raises(wdro.ModelFileError, match="norm 'topk' from the plugin wdro-topk"):
        wdro.load(path)


def test_a_failed_save_leaves_the_old_file_and_no_other(path, monkeypatch):
    before = path.read_bytes()

    class Unregistered(wdro.Loss):
        value = abs

    with pytest.raises(ValueError, match=r"model\.loss, which is a Unregistered"):
        wdro.save(wdro.DRORegressor(Unregistered()), path)

    def full_disk(_):
        raise OSError("no space")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        wdro.save(wdro.DRORegressor(), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 3', '"version": 4', "version 4.* Upgrade"),
        ('"class": "RepeatedKFold"', '"class": "os.system"', "damaged"),
        ('"dtype": "<f8"', '"dtype": "O"', "damaged"),
        ('"radius_search"', '"predict"', "damaged"),
        ('"mapping", "items": []', '"mapping", "items": [["predict", 0]]', "damaged"),
        ('"mapping", "items": []', '"mapping", "items": [["coef_", 0]]', "damaged"),
        ('"shape": [', '"shape": [99999999999, ', "damaged"),
    ],
)
def test_a_changed_document_is_refused(path, old, new, message):
    rewrite(path, old, new)
    with pytest.raises(wdro.ModelFileError, match=message):
        wdro.load(path)


def test_a_pickle_and_a_compressed_archive_are_refused(path):
    path.write_bytes(pickle.dumps(fit("regressor")))
    with pytest.raises(wdro.ModelFileError, match="not a model saved by wdro_fw"):
        wdro.load(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.json", bytes(10**7))
    with pytest.raises(wdro.ModelFileError, match="compressed, or exceed its own"):
        wdro.load(path)


def test_random_damage_gives_an_error_or_the_same_model(path):
    whole, expected = path.read_bytes(), answers("grouped", wdro.load(path))
    rng, refused = np.random.default_rng(0), 0
    for trial in range(400):
        content = bytearray(whole)
        at = rng.integers(len(whole))
        content[at : len(whole) if trial % 4 == 0 else at + 1] = rng.bytes(1)
        path.write_bytes(content)
        try:
            loaded = wdro.load(path)
        except wdro.ModelFileError:
            refused += 1
        else:
            assert_array_equal(answers("grouped", loaded), expected)
    assert refused > 300


def mutated(node, rng):
    """The document with one value, somewhere in it, replaced."""
    if isinstance(node, dict | list) and node and rng.random() < 0.93:
        key = (
            list(node)[rng.integers(len(node))]
            if isinstance(node, dict)
            else rng.integers(len(node))
        )
        node[key] = mutated(node[key], rng)
        return node
    odd = [
        None,
        -1,
        0,
        10**30,
        1e308,
        "",
        "<U999999",
        [],
        [[]],
        [2**62],
        {},
        {"type": "float", "text": "nan"},
    ]
    return odd[rng.integers(len(odd))]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["grouped", "detector", "prescriber", "mahalanobis"])
def test_a_forged_document_gives_an_error_and_never_a_crash(name, path):
    wdro.save(fit(name), path)
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    with zipfile.ZipFile(path) as archive:
        text = archive.read("model.json").decode()
    for _ in range(200):
        path.write_bytes(whole)
        rewrite(path, text, json.dumps(mutated(json.loads(text), rng)))
        try:
            model = wdro.load(path)
        except wdro.ModelFileError:
            refused += 1
            continue
        with suppress(Exception):
            answers(name, model)
    assert 100 < refused < 200
