import numpy as np
import pytest
from sklearn.model_selection import KFold

from policy_studies import by_guideline
from wdro_fw.estimators.prescription.learning.pooled import fit_pooled


@pytest.mark.parametrize("slope", [0, 1])
def test_a_confounder_of_three_thresholds_is_not_taken_for_an_effect(slope):
    """The bias of the scores is at most the product of the two models' errors."""
    data = by_guideline(1500)
    trend = slope * (data.X[:, 0] + data.X[:, 4])
    splits = list(KFold(5).split(data.X))
    fit = fit_pooled(data.X, data.y + trend, data.action, np.full((1500, 2), 0.5), splits, 1)
    missed = data.means[:, 0] + trend - fit.held_out.mean(axis=1)
    assert np.abs(missed).mean() < 0.15
    assert abs(missed[data.action == 1].mean() - missed[data.action == 0].mean()) < 0.04
