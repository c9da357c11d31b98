"""Compares a program's runs as a job with its one run on the model."""

import logging
import random
from collections import Counter

from tests.history.as_a_job import INTERRUPTIONS, KILLS, JobWorld, Trouble
from tests.history.model import Model
from tests.history.programs import generate
from tests.simulation.loop import run_virtually

# Children make each run longer, and add many points.
_MOST_WITH_CHILDREN = 12


def disagreement(seed, counts=None):
    counts = Counter() if counts is None else counts
    logging.disable()
    try:
        program = generate(seed)
        run_virtually((model := Model(program)).play())
        if not model.is_clear_cut:
            return None
        counts["programs"] += 1
        counts["bursts"] += bool(program.edits)
        counts["children"] += len(model.childrens_effects)
        troubles = [Trouble()]
        for trouble in troubles:
            run_virtually((job := JobWorld(program, trouble)).play())
            counts["runs"] += 1
            found, expected = (
                (each.payload, each.effects, each.childrens_effects, each.result)
                for each in (job, model)
            )
            if job.complaints or found != expected:
                return f"with {trouble}, {job.complaints or found}, and not {expected}"
            if trouble == Trouble():
                every = _troubles_at(job.points, seed)
                is_sampled = model.childrens_effects and len(every) > _MOST_WITH_CHILDREN
                sample = random.Random(seed).sample
                troubles += sample(every, _MOST_WITH_CHILDREN) if is_sampled else every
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
