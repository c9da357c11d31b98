"""Runs a program straight through on plain asyncio. It shares no code with the product."""

import asyncio
from itertools import pairwise

from tests.history.programs import QUIET_SECONDS, Declined, Interpreter, child
from tests.simulation.loop import now

_INSTANT = 1e-5
# A job counts in milliseconds, and a running one looks for events every two seconds.
_CLOSEST_ENDS, _CLOSEST_EVENT = 0.006, 4


class ChildFailedError(Exception):
    pass


class Model:
    final_error = ChildFailedError

    def __init__(self, program):
        self._program = program
        self.effects, self.childrens_effects, self.payload = [], set(), None
        self._ends, self._lengths, self._taken = [], {}, set()
        self._is_over = self._has_a_tie = False
        self._waits = 0
        self.child_tasks = {"free": child, "limited": child}

    async def play(self):
        if edits := self._program.edits:
            await asyncio.sleep(edits[-1] + QUIET_SECONDS)
            self.payload = edits[-1]
        self.result = await Interpreter(self, self, "hello").result(self._program)
        await asyncio.sleep(2 * _INSTANT)
        self.effects = list(self.effects)
        self._is_over = True

    @property
    def is_clear_cut(self):
        """False if two things end so close together that either order would be right."""
        sent = [time for time, _ in self._program.events]
        apart = all(b - a > _CLOSEST_ENDS for a, b in pairwise(sorted(self._ends)))
        near = [end - time for end in self._ends for time in sent]
        apart &= not self._has_a_tie
        return apart and not any(-_CLOSEST_EVENT < gap < _CLOSEST_ENDS for gap in near)

    # As the world.

    def length(self, label, seconds):
        self._ends.append(now() + seconds)
        self._lengths[label] = seconds
        return seconds

    duration = length

    async def act(self, label, form):
        started = now()
        await asyncio.sleep(_INSTANT)
        if self._is_over:
            raise asyncio.CancelledError
        self.effects.append(label)
        try:
            await asyncio.sleep(self._lengths[label] - _INSTANT)
        finally:
            # An event that was there already has cancelled it, which may be before it starts.
            self._has_a_tie |= now() - started < _CLOSEST_ENDS
        if form == "failing step":
            raise Declined(label)
        return f"result of {label}"

    def childs_duration(self, seconds):
        return seconds

    async def act_as_child(self, label, seconds):
        self.childrens_effects.add(label)
        return f"result of {label}"

    # As `ctx`.

    async def call(self, name, task, payload):
        return await task(self, self, payload)

    async def map(self, name, task, payloads, return_exceptions):
        calls = [task(self, self, payload) for payload in payloads]
        return await asyncio.gather(*calls, return_exceptions=return_exceptions)

    async def step(self, name, function, *arguments):
        return await function(*arguments)

    async def sleep(self, seconds):
        await asyncio.sleep(seconds)

    async def wait_for(self, name, timeout):
        deadline = now() + timeout
        # The oldest wait gets an event.
        self._waits += 1
        turn = self._waits * _INSTANT / 1000
        for number, (time, sent) in enumerate(self._program.events):
            if sent == name and time < deadline and number not in self._taken:
                # Events that are there already come in the order in which they were sent.
                await asyncio.sleep(max(time - now(), 0) + 3 * _INSTANT * (number + 1) + turn)
                if number not in self._taken:
                    self._taken.add(number)
                    return number
        await asyncio.sleep(deadline - now())
        return None
