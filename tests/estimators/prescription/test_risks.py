import numpy as np
import pytest
from scipy.special import expit

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal

LOG_ODDS = {
    "common": lambda X, action: X[:, :4].sum(axis=1) / 1.5 - 1 - action,
    "rare": lambda X, action: X[:, 0] + X[:, 1] / 2 - 3.5 + 0 * action,
}


def fitted(kind, n=5000, codes=(0, 1)):
    rng = np.random.default_rng(0)
    X, action = rng.standard_normal((n, 5)), rng.integers(2, size=n)
    is_event = rng.random(n) < expit(LOG_ODDS[kind](X, action))
    return wdro.Prescriber("minimize").fit(X, np.take(codes, 1 * is_event), action, 0.5)


NEW = np.random.default_rng(1).standard_normal((4000, 5))


@pytest.mark.parametrize("kind", LOG_ODDS)
def test_risks_are_strictly_inside_and_match_the_true_ones(kind, tmp_path):
    model = fitted(kind)
    risks = model.predict_outcomes(np.vstack([NEW, 50 * NEW[:50]]))
    assert 0 < risks.min() < risks.max() < 1
    risks = risks[: len(NEW)]
    true = expit(np.column_stack([LOG_ODDS[kind](NEW, action) for action in (0, 1)]))
    tenths = np.argsort(risks, axis=None).reshape(10, -1)
    predicted, expected = (values.ravel()[tenths].mean(axis=1) for values in (risks, true))
    assert_allclose(predicted, expected, atol=0.04)
    assert 0.5 < predicted[0] / expected[0] < 2
    wdro.save(model, tmp_path / "model.wdro")
    assert_array_equal(wdro.load(tmp_path / "model.wdro").predict_outcomes(NEW), risks)


def test_any_two_values_are_a_binary_outcome():
    plain, recoded = (fitted("common", 300, c).predict_outcomes(NEW) for c in ((0, 1), (1, 5)))
    assert_allclose(recoded, 1 + 4 * plain, atol=1e-6)


@pytest.mark.parametrize("n_events", [1, 40, 199])
def test_few_events_or_a_perfect_rule_give_no_certainty(n_events):
    X = NEW[:200, :2]
    is_event = X[:, 0].argsort().argsort() < n_events
    risks = wdro.Prescriber("minimize").fit(X, is_event, np.arange(200) % 2).predict_outcomes(X)
    assert 0 < risks.min() <= risks.max() < 1
    assert risks.mean() == pytest.approx(n_events / 200, abs=0.03)
