"""Compares a program's runs as a job with its one run on the model."""

import logging
from collections import Counter

from tests.history.as_a_job import INTERRUPTIONS, KILLS, JobWorld, Trouble
from tests.history.model import Model
from tests.history.programs import generate
from tests.simulation.loop import run_virtually


def disagreement(seed, counts=None):
    counts = Counter() if counts is None else counts
    logging.disable()
    try:
        program = generate(seed)
        run_virtually((model := Model(program)).play())
        if not model.is_clear_cut:
            return None
        counts["programs"] += 1
        troubles = [Trouble()]
        for trouble in troubles:
            run_virtually((job := JobWorld(program, trouble)).play())
            counts["runs"] += 1
            if job.complaints or (job.effects, job.result) != (model.effects, model.result):
                found, expected = (job.effects, job.result), (model.effects, model.result)
                return f"with {trouble}, {job.complaints or found}, and not {expected}"
            if trouble == Trouble():
                troubles += _troubles_at(job.points, seed)
        return None
    finally:
        logging.disable(logging.NOTSET)


def _troubles_at(points, seed):
    """One for each write, and one for each place where the job could make way."""
    return [
        Trouble(kinds[(seed + point) % len(kinds)], point + 1)
        for kinds in (KILLS, INTERRUPTIONS)
        for point in range(points[kinds])
    ]
