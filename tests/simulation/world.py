"""Plays one schedule."""

import asyncio
import logging
import random
from collections import Counter
from contextlib import contextmanager
from contextvars import Context
from unittest.mock import patch

from fedify_netlify.durable import lease
from fedify_netlify.durable.job_ids import new_job_ids
from tests.simulation import loop
from tests.simulation.actors import Application, Operator, Producers, tolerating_faults
from tests.simulation.fanouts import DeliveryPromises, Publisher, Servers
from tests.simulation.loop import Process, current_process, now, run_virtually
from tests.simulation.network import Network
from tests.simulation.platform import Platform
from tests.simulation.promises import Promises
from tests.simulation.services import Entries, connect

_MOST_SKEW = 5
_PATROL_SECONDS = 610
_PATIENCE_SECONDS = 8 * 3600


class BrokenPromise(AssertionError):
    pass


class World:
    def __init__(self, schedule):
        self.schedule = schedule
        self.random = random.Random(schedule.seed)
        self.log = []
        self.network = Network(self)
        self.promises, self.application = self._cast()
        self.entries = Entries(self.promises.stored)
        self.platform = Platform(self)
        self._processes = []
        self._under_way = 0
        self._last_progress = 0
        self._end = None

    def _cast(self):
        if self.schedule.servers:
            return DeliveryPromises(self), Servers(self)
        return Promises(self), Application(self)

    @property
    def tally(self):
        return Counter([f"{step[2]}: {step[3]}" for step in self.log])

    def note(self, kind, what, *details):
        process = current_process.get()
        self.log.append((now(), process.name if process else "netlify", kind, what, *details))
        if kind in ("run", "fault") or what == "state":
            self._last_progress = now()

    def fail(self, complaint):
        """Ends the run from outside: the code under test would catch what is raised into it."""
        if not self._end.done():
            steps = [f"{time:10.3f} {' '.join(map(str, step))}" for time, *step in self.log[-80:]]
            error = BrokenPromise(complaint)
            error.add_note("\n".join(["The last steps:", *steps]))
            self._end.set_exception(error)

    def new_process(self, role):
        skewed = "skew" in self.schedule.disturbances
        skew = self.random.choice((-_MOST_SKEW, _MOST_SKEW)) if skewed else 0
        if skew:
            self.note("clock", "skew", role, skew)
        self._processes.append(Process(f"{role}-{len(self._processes)}", role, skew))
        return self._processes[-1]

    def connect(self, process):
        return connect(self, process, self.schedule.gap_timeout)

    def spawn(self, work):
        """Starts work that belongs to no process."""
        return self.watch(Context().run(asyncio.ensure_future, work))

    def watch(self, task):
        def report(task):
            if not task.cancelled() and task.exception() and not self._end.done():
                self._end.set_exception(task.exception())

        task.add_done_callback(report)
        return task

    async def act(self, process, work):
        with self.activity():
            await asyncio.wait([self.watch(process.start(tolerating_faults(work)))])
            work.close()

    @contextmanager
    def activity(self):
        self._under_way += 1
        yield
        self._under_way -= 1
        # Later, so that an event that was just acknowledged has set out.
        asyncio.get_running_loop().call_later(0.001, self._check_at_rest)

    def _check_at_rest(self):
        if not self._under_way:
            self.promises.check_at_rest()

    async def play(self):
        self._end = asyncio.get_running_loop().create_future()
        self.spawn(self._direct())
        try:
            await self._end
        finally:
            for process in self._processes:
                process.kill()

    async def _direct(self):
        producers = (Publisher if self.schedule.servers else Producers)(self)
        operator = Operator(self)
        await asyncio.gather(
            *map(producers.send, self.schedule.sends),
            *map(operator.skip_blindly, self.schedule.skips),
        )
        while True:
            await asyncio.sleep(_PATROL_SECONDS)
            keys, sweeps = list(self.promises.keys.values()), self.platform.sweeps.events
            busy = [key for key in keys if key.events or (key.parked and (key.orphaned or sweeps))]
            if not busy and not sweeps and not any(process.tasks for process in self._processes):
                break
            for key in busy:
                await operator.patrol(key)
            if now() - self._last_progress > _PATIENCE_SECONDS:
                promise = 6 if self.schedule.gap_timeout else 5
                return self.fail(
                    f"promise {promise}: {[key.name for key in busy]} never came to rest"
                )
        self.promises.check_idle()
        return self._end.done() or self._end.set_result(None)


def play(world):
    """Returns the world as its schedule leaves it. Raises BrokenPromise."""
    schedule = world.schedule
    # The package draws its jitter from the shared generator.
    state = random.getstate()
    random.seed(schedule.seed)
    logging.disable()
    thread, lease.beside_the_loop = lease.beside_the_loop, loop.beside_the_loop
    # Ids decide the order of listings.
    # They count on within a millisecond, and an earlier run may have ended in this one's first.
    new_job_ids(0, 0)
    entropy = random.Random(schedule.seed).randbytes
    try:
        with patch("os.urandom", entropy), patch("random._urandom", entropy):
            run_virtually(world.play())
    finally:
        lease.beside_the_loop = thread
        logging.disable(logging.NOTSET)
        random.setstate(state)
    return world
