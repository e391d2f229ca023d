"""Runs HiGHS on a linear program, which may have integers."""

import threading

import highspy
import numpy as np

from wdro_fw.cones.program import Cone, Program
from wdro_fw.threads import on_own_thread


def run_highs(program: Program, seconds: float, **options: object) -> highspy.Highs:
    """The rows with one entry become bounds on the variables."""
    lower, upper, is_bound = program.bounds
    rows, is_equation = program.rows, program.cones.row_kinds == Cone.ZERO
    matrix, model = rows[np.flatnonzero(~is_bound)].matrix(program.size), highspy.HighsLp()
    model.num_row_, model.num_col_ = matrix.shape
    model.col_cost_, model.offset_ = program.cost, program.offset
    model.col_lower_, model.col_upper_ = lower, upper
    model.row_lower_ = -rows.constant[~is_bound]
    model.row_upper_ = np.where(is_equation, -rows.constant, np.inf)[~is_bound]
    model.a_matrix_.start_, model.a_matrix_.index_ = matrix.indptr, matrix.indices
    model.a_matrix_.value_ = matrix.data
    if program.integers.size:
        kinds = highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger
        model.integrality_ = [
            kinds[k] for k in np.bincount(program.integers, minlength=program.size)
        ]

    highs, stop = highspy.Highs(), threading.Event()
    options = {
        "output_flag": False,
        "large_matrix_value": 1e30,
        "time_limit": max(seconds, 0.0),
    } | options
    for name, value in options.items():
        highs.setOptionValue(name, value)
    highs.passModel(model)
    for poll in (highs.cbSimplexInterrupt, highs.cbIpmInterrupt, highs.cbMipInterrupt):
        poll.subscribe(lambda event: event.interrupt(stop.is_set()))
    on_own_thread(highs.run, stop)
    return highs
