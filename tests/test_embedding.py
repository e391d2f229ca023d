"""What a service needs of a fitted model: JSON batches, quick single rows, and light imports."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import wdro_fw as wdro
from example_tables import patients

TABLE, Y = patients(200)
ARMS = np.resize(["old", "new"], 200)
FITS = {
    "regressor": lambda: wdro.DRORegressor(smooth=True).fit(TABLE, Y),
    "classifier": lambda: wdro.DROClassifier().fit(TABLE, Y.median() < Y),
    "quantiles": lambda: wdro.DROQuantileRegressor().fit(TABLE, Y),
    "knn": lambda: wdro.DROKNNRegressor().fit(TABLE, Y),
    "prescriber": lambda: wdro.Prescriber("minimize").fit(TABLE, Y, ARMS),
    "tree": lambda: wdro.PolicyTree("minimize").fit(TABLE, Y, ARMS),
}


@pytest.mark.filterwarnings("ignore::wdro_fw.OverlapWarning")
@pytest.mark.parametrize("name", FITS)
def test_a_list_of_mappings_is_a_table(name):
    model, rows = FITS[name](), TABLE[:30]
    before = pickle.dumps(model)
    records = [
        {key: None if pd.isna(cell) else cell for key, cell in reversed(row.items())}
        for row in rows.to_dict("records")
    ]
    expected = model.predict(rows)
    same = pytest.approx(expected) if expected.dtype.kind == "f" else expected.tolist()
    assert model.predict(records).tolist() == same
    assert [model.predict(record)[0] for record in records] == same
    assert len(pickle.dumps(model)) <= len(before) + 2000  # no search tree goes with it
    assert pickle.loads(pickle.dumps(model)).predict(rows).tolist() == same
    del records[7]["age"]
    with pytest.raises(ValueError, match="age"):
        model.predict(records)


def test_load_checks_the_class_that_is_asked_for(tmp_path):
    wdro.save(wdro.DRORegressor(radius=0.5), tmp_path / "m")
    assert wdro.load(tmp_path / "m", wdro.DRORegressor).radius == 0.5
    with pytest.raises(wdro.ModelFileError, match="holds a DRORegressor, not a Portfolio"):
        wdro.load(tmp_path / "m", wdro.Portfolio)


def test_a_distance_imports_no_torch_and_leaves_pot_whole(tmp_path):
    (tmp_path / "torch.py").write_text("print('torch'); raise ImportError")
    code = (
        "import wdro_fw as wdro\n"
        "print(wdro.wasserstein_distance([[0, 0], [1, 0]], [[0, 2], [1, 2]]))\n"
        "import ot\n"
        "print(ot.emd2([1.0], [1.0], [[3.0]]), wdro.wasserstein_distance([[0, 0]], [[3, 4]]))\n"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.split() == ["2.0", "torch", "3.0", "5.0"]


def test_an_evaluation_shows_its_progress(capsys):
    quiet = wdro.evaluate_policy(wdro.PolicyTree("minimize", max_depth=1), TABLE, Y, ARMS, cv=2)
    assert capsys.readouterr().err == ""
    shown = wdro.evaluate_policy(
        wdro.PolicyTree("minimize", max_depth=1), TABLE, Y, ARMS, cv=2, verbose=True
    )
    assert "3/3" in capsys.readouterr().err
    assert shown.policy == quiet.policy


def test_a_mapping_may_hold_a_date_as_iso_text():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=20)})
    model = wdro.DRORegressor(radius=0).fit(days, np.arange(20.0))
    batch = [{"day": "2024-01-03"}, {"day": "2024-01-05T14:00:00+02:00"}]
    assert model.predict(batch) == pytest.approx([2, 4.5], abs=1e-3)
    with pytest.raises(ValueError, match="Mapping 2 of the list"):
        model.predict([*batch, {"day": "1/2/2024"}])
    with pytest.raises(ValueError, match="empty list"):
        model.predict([])
