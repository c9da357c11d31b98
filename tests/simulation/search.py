"""Plays many schedules."""

from asyncio import CancelledError
from collections import Counter

from tests.simulation.schedules import schedule_of, simpler
from tests.simulation.site import SiteWorld
from tests.simulation.world import BrokenPromise, World, play


def simulate(schedule):
    return play((SiteWorld if schedule.is_swept else World)(schedule))


def search(count, *, from_seed=0, shrink=True):
    """Returns how often each kind of step came up. Raises BrokenPromise, with its schedule."""
    tally = Counter()
    for seed in range(from_seed, from_seed + count):
        schedule = schedule_of(seed)
        try:
            world = simulate(schedule)
        except (Exception, CancelledError) as error:
            schedule, simplest = _shrunk(schedule, error) if shrink else (schedule, error)
            simplest.add_note(f"{schedule}\nAgain: --seed {seed} --schedules 1")
            raise simplest from None
        tally.update(world.tally, schedules=1, requests=world.network.steps // 2)
    return tally


def _shrunk(schedule, error):
    for candidate in simpler(schedule):
        try:
            simulate(candidate)
        except BrokenPromise as broken:
            return _shrunk(candidate, broken)
    return schedule, error
