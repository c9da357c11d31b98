"""Every request passes through here, and may meet a fault on the way."""

import asyncio
from dataclasses import replace

from tests.simulation.loop import current_process, now

# The faults end at some point, so that the run can be held to finishing.
_MOST_FAULTS = 25
_MOST_STEPS = 100_000
_LATENCIES = (0.002, 0.01, 0.01, 0.06)
_FAULTS = {
    "store": ("lost response", "429", "503", "stall", "kill"),
    "router": ("lost response", "429", "503", "508", "stall", "kill"),
}


class Refused(Exception):
    def __init__(self, status):
        self.status = status


class Unanswered(Exception):
    pass


class Network:
    def __init__(self, world):
        self._world = world
        self._schedule, self._random = world.schedule, world.random
        self._outages = {}
        self._possible = {
            service: [fault for fault in faults if fault in self._schedule.disturbances]
            for service, faults in _FAULTS.items()
        }
        self.steps = 0
        self.faults = 0

    def strikes(self, disturbance, weight=1):
        if disturbance not in self._schedule.disturbances or self.faults >= _MOST_FAULTS:
            return False
        if self._random.random() >= self._schedule.fault_rate * weight:
            return False
        self.note_fault(disturbance)
        return True

    def calm_down(self):
        self._possible, self._outages = dict.fromkeys(_FAULTS, ()), {}
        self._schedule = replace(self._schedule, disturbances=())

    def note_fault(self, what):
        self.faults += 1
        self._world.note("fault", what)

    async def request(self, service, apply):
        process, random = current_process.get(), self._random
        loop = asyncio.get_running_loop()
        if process.dead:
            raise asyncio.CancelledError
        possible, draw, fault = self._possible[service], random.random, None
        chance = self._schedule.fault_rate * 0.4 * len(possible)
        if possible and self.faults < _MOST_FAULTS and draw() < chance:
            self.note_fault(fault := random.choice(possible))
        there, back = _LATENCIES[int(draw() * 4)] * draw(), _LATENCIES[int(draw() * 4)] * draw()
        if fault == "stall":
            there, back = random.sample((there, random.choice((2, 8, 13, 29))), 2)
        elif fault in ("429", "503", "508"):
            self._outages[process, service] = (int(fault), now() + random.choice((0, 0, 4, 40)))
        status, until = self._outages.get((process, service), (None, None))
        refused = status and until >= now()
        if fault or refused:
            process.troubled_until = max(process.troubled_until, now() + there + back)
        killed = random.choice(("before", "after")) if fault == "kill" else None
        self._step(process, killed == "before")
        await loop.pause(there)
        if refused:
            # A server that fails may have done the work first.
            if status == 503 and random.random() < 0.2:
                apply()
            raise Refused(status)
        result = apply()
        self._step(process, killed == "after")
        await loop.pause(back)
        if fault == "lost response":
            raise Unanswered
        return result

    def _step(self, process, killed):
        self.steps += 1
        if self.steps > _MOST_STEPS:
            self._world.fail("promise 5: the requests never end")
        if self.steps == self._schedule.kill_at_step:
            self.note_fault("kill")
            killed = True
        if killed:
            process.kill()
            raise asyncio.CancelledError
