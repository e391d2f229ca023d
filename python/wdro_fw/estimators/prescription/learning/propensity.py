"""The chance of each action for each patient, estimated without that patient's own row."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.estimators.linear.blas import one_blas_thread
from wdro_fw.estimators.prescription.learning.forest import Sample, cross_fit_forest
from wdro_fw.estimators.prescription.learning.scaling import Scaling
from wdro_fw.estimators.prescription.learning.surface import Surface
from wdro_fw.estimators.prescription.learning.terms import (
    Candidates,
    PooledTerms,
    Regression,
    select,
)
from wdro_fw.radius.splits import Split
from wdro_fw.threads import in_threads

MOST_ROWS = 30_000
# Ridge penalties: enough to keep a selected term's slope finite, and a real one for other lines.
SELECTED_PENALTY, LINE_PENALTY = 0.1, 10.0
MODELS = ("equal for all patients", "logistic in selected terms", "logistic in terms and all lines")


@one_blas_thread()
def held_out_chances(
    X: Array, action: IndexArray, n_actions: int, splits: list[Split], n_threads: int
) -> tuple[Array, str]:
    """By the model with the least held-out log-loss, which is named."""
    Z, is_received = Scaling.of(X)(X), 1.0 * (action[:, None] == np.arange(n_actions))
    shares = is_received.mean(axis=0)
    some = [train[:MOST_ROWS] for train, _ in splits]
    fits = in_threads(n_threads, lambda rows: _fit_models(Z[rows], is_received[rows], shares), some)
    each = np.empty((len(MODELS), *is_received.shape))
    for models, (_, test) in zip(fits, splits, strict=True):
        each[:, test] = [softmax(model(Z[test]), axis=1) for model in models]
    received = each[:, np.arange(action.size), action]
    best = int(np.log(received.clip(1e-4 / n_actions)).mean(axis=1).argmax())

    def sample(fold: int, rows: IndexArray) -> Sample:
        so_far = softmax(fits[fold][best](Z[rows]), axis=1)
        inputs: Array = np.hstack([Z[rows], so_far], dtype=np.float32)
        left = is_received[rows] - so_far
        return Sample(inputs, left[:, int(n_actions == 2) :], left)

    trees, change = cross_fit_forest(sample, splits, n_actions, n_threads)
    # A forest adds to the chances, and must not take a small one to zero.
    chances = np.maximum(each[best] + change, each[best] / 10)
    name = MODELS[best] + ", with a forest" * bool(trees[0])
    return chances / chances.sum(axis=1, keepdims=True), name


def _fit_models(Z: Array, is_received: Array, shares: Array) -> list[Surface]:
    """The log-odds of each of `MODELS`."""
    signals = is_received[:, int(shares.size == 2) :]
    candidates = Candidates.of(Z, signals)
    values = candidates.values(Z)
    search = Regression(values, signals[: values.shape[1]])
    taken = select([search], candidates.tests, signals.shape[1])
    terms = PooledTerms.joined(candidates.terms[taken], PooledTerms.lines(candidates.straight))
    penalties = np.where(np.arange(len(terms)) < taken.size, SELECTED_PENALTY, LINE_PENALTY)
    return [
        _logistic(terms[:width], Z, is_received, penalties[:width], np.log(shares))
        for width in (0, taken.size, len(terms))
    ]


def _logistic(
    terms: PooledTerms, Z: Array, is_received: Array, penalties: Array, offset: Array
) -> Surface:
    """The multinomial model, whose log-odds the penalties draw to `offset`."""
    if not terms:
        return Surface.flat(offset)
    center = (X := terms(Z).T).mean(axis=0)
    X = np.column_stack([np.ones(len(X)), X - center])
    penalty = np.diag(np.r_[SELECTED_PENALTY, penalties])
    # In these coordinates the Hessian starts near the identity, so few steps are needed.
    whitening = np.linalg.inv(np.linalg.cholesky(X.T @ X / offset.size + penalty)).T
    X, penalty = X @ whitening, whitening.T @ penalty @ whitening

    def loss(flat: Array) -> tuple[float, Array]:
        coef = flat.reshape(X.shape[1], -1)
        logs, pull = log_softmax(X @ coef + offset, axis=1), penalty @ coef
        value = np.vdot(coef, pull) / 2 - np.vdot(logs, is_received)
        return float(value), (X.T @ (np.exp(logs) - is_received) + pull).ravel()

    start, options = np.zeros(X.shape[1] * offset.size), {"gtol": 0.01, "maxiter": 60}
    found = minimize(loss, start, method="L-BFGS-B", jac=True, options=options)
    coef = whitening @ found.x.reshape(X.shape[1], -1)
    return Surface(terms, coef[1:], offset + coef[0] - center @ coef[1:])
