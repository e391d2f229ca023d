import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.dummy import DummyRegressor

import wdro_fw as wdro
from compare import assert_allclose
from policy_studies import by_site, trial

DATA = trial("linear", 400)
RIGHT = DATA.means.argmax(axis=1)


@pytest.mark.parametrize(
    ("goal", "sign", "favoured", "gain"),
    [("minimize", -1, "negative", "Fall"), ("maximize", 1, "positive", "Rise")],
)
def test_the_words_agree_with_the_sign_of_a_better_policy(goal, sign, favoured, gain):
    result = wdro.evaluate_policy(RIGHT, DATA.X, sign * DATA.y, DATA.action, 0.5, goal=goal)
    assert sign * result.difference.value > 0
    assert result.gain_curve().targeted[10].value > 0
    axes = Figure().subplots(1, 3)
    wdro.plots.PolicyValueDisplay(result).plot(axes)
    for text in (str(result), axes[1].get_xlabel()):
        assert f"{favoured} difference favours the policy" in text
    assert axes[2].get_ylabel().startswith(f"{gain} in the outcome")


def test_an_evaluation_converts_to_a_table():
    result = wdro.evaluate_policy(RIGHT, DATA.X, DATA.y, DATA.action, 0.5)
    frame = result.to_frame()
    rules = ["policy", "always 0", "always 1", "observed practice"]
    assert frame.index.tolist() == [*rules, "policy less observed practice"]
    mean, error = DATA.y.mean(), DATA.y.std(ddof=1) / 20
    expected = [mean, error, mean - 1.959964 * error, mean + 1.959964 * error, 0]
    assert_allclose(frame.loc["observed practice"], expected, rtol=1e-6)
    assert frame["value"].iloc[-1] == pytest.approx(frame.loc["policy", "value"] - mean)


@pytest.mark.parametrize("policy", [wdro.Prescriber("maximize"), wdro.PolicyTree("maximize", 1)])
def test_a_summary_converts_to_a_table(policy):
    summary = policy.fit(DATA.X, DATA.y, DATA.action, 0.5).summary()
    assert isinstance(summary, wdro.PolicySummary)
    assert summary.to_frame().to_dict("index") == summary.table
    assert summary.to_frame()["rows"].sum() == 400


def test_an_interval_that_rests_on_two_sites_still_covers():
    missed = []
    for data in (by_site(2, seed) for seed in range(80)):
        result = wdro.evaluate_policy(
            1,
            *data[:3],
            {0: 28 / 30, 1: 2 / 30},
            groups=data.patient,
            outcome_model=DummyRegressor(),
            cv=2,
        )
        estimates = result.contrast(1, 0), result.contrast(0, "observed"), result.actions[1]
        missed.append([np.prod(estimate.interval) > 0 for estimate in estimates])
    assert np.mean(missed, axis=0).max() <= 0.075
