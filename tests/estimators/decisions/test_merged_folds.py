import numpy as np
import pytest

import wdro_fw as wdro
from wdro_fw.modelling import decision


def test_slices_of_each_column_stand_for_a_newsvendors_folds(monkeypatch):
    rng = np.random.default_rng(0)
    demand, weight = rng.lognormal(2, 0.6, (3000, 3)), rng.uniform(0.5, 2, 3000)
    sizes, merge = [], decision._merged_by_column

    def counted(*rows):
        sizes.append(len((merged := merge(*rows))[0]))
        return merged

    model = wdro.Newsvendor(5, 2, [3, 0.3, 0], capacity=24)
    monkeypatch.setattr(decision, "_merged_by_column", counted)
    quick = model.fit(demand, sample_weight=weight).radius_search_
    monkeypatch.setattr(decision, "_separates", lambda *_: False)
    whole = model.fit(demand, sample_weight=weight).radius_search_
    assert sizes == [200] * 5
    assert quick.losses == pytest.approx(whole.losses, rel=2e-3)
    assert quick.promises == pytest.approx(whole.promises, rel=1e-4)
