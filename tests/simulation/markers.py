"""Checks deduplication: a key drops a task only in favour of one that was sent."""

import math
from dataclasses import dataclass

from tests.simulation.loop import now

# How long a producer that failed may keep its key taken.
MARKER_SECONDS = 60


@dataclass(eq=False)
class Call:
    key: str
    messages: list
    began: float
    ended: float = math.inf

    @property
    def was_sent(self):
        return all(message.sequence for message in self.messages)


class Markers:
    def __init__(self, world, messages):
        self._world, self._messages, self._calls = world, messages, []

    def begin(self, key, bodies):
        self._calls.append(Call(key, [self._messages[body["id"]] for body in bodies], now()))
        return self._calls[-1]

    def end(self, call, result=None):
        world, call.ended = self._world, now()
        rivals = [other for other in self._calls if other.key == call.key and other is not call]
        if result is False:
            world.note("producer", "deduplicated", call.key)
            if not any(r.was_sent or r.ended > call.began - MARKER_SECONDS for r in rivals):
                world.fail(f"deduplication: {call.key} is taken, though nothing was sent")
        elif call.was_sent and not world.network.faults and any(r.was_sent for r in rivals):
            world.fail(f"deduplication: {call.key} let two tasks through")
