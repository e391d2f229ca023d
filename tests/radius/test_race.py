"""The race of candidates, on losses that are made up."""

import numpy as np
import pytest

from wdro_fw.radius.race import Heat, HeatResult, winner

STEPS = np.abs(np.arange(8) - 3)


def race(losses, training=np.inf, gain=0.0):
    """`losses` is by fold, candidate and row. Returns the winner and the attempts made."""
    made = []

    def heat(fold):
        def attempt(candidate):
            made.append((fold, candidate))
            left = np.broadcast_to(training, 8)[candidate]
            return HeatResult(losses[fold][candidate], left, lambda _: gain)

        return Heat(np.ones(losses.shape[2]), losses.shape[2], attempt)

    return winner(STEPS, map(heat, range(len(losses)))), made


def noisy(means, rows, seed=0):
    return np.array(means)[:, None] + np.random.default_rng(seed).normal(0, 0.5, (5, 8, rows))


BOWL = [3, 2.5, 2.2, 2.1, 2.05, 2, 2.05, 2.1]


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_many_rows_settle_it_in_one_fold(unit):
    best, made = race(unit * noisy(BOWL, 10_000))
    assert (best, len(made)) == (5, 8)


@pytest.mark.parametrize("seed", range(10))
def test_few_rows_give_the_least_mean_of_all_folds(seed):
    losses = noisy(BOWL, 4, seed)
    best, made = race(losses)
    assert best == losses.mean(axis=(0, 2)).argmin()
    assert made[-1][0] == 4


def test_a_step_from_the_favourite_must_pay():
    assert race(noisy(BOWL, 10_000), gain=0.075)[0] == 3


def test_smaller_radii_are_tried_only_while_the_training_loss_leaves_room():
    dip = noisy([3, 2, 2.2, 2.4, 2.4, 2.4, 2.4, 1], 10_000)
    assert race(dip, training=2)[0] == 7
    assert race(dip, training=[3, 1, 0.5, 0.2, 0, 0, 0, 0]) == (1, [(0, k) for k in range(4)])


@pytest.mark.parametrize("disaster", [1e4, np.inf])
def test_a_late_disaster_falls_back_on_the_constant_model(disaster):
    losses = noisy([3, 2.5, 2, 2, 2, 2, 2, 2], 100)
    losses[3, 1:, 0] = disaster
    best, made = race(losses)
    assert best == 0
    assert (1, 1) not in made
