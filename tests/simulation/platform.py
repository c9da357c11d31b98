"""Netlify's router and scheduler, the exported function, and the processes that consume."""

import asyncio
import json
import math
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta

from pydantic_core import from_json

from fedify_netlify import Verdict, WorkloadEvent, create_netlify_queue_handler
from tests.simulation.history import Key, Message
from tests.simulation.loop import EPOCH, current_process, now
from tests.simulation.services import EVENT_NAME

TICK = 60
FUNCTION_WAITS = 24
KILL_IS_NOTICED_AFTER = 20 * 60
BACKOFF = (30, 120, 600)

current_invocation = ContextVar("current_invocation", default=None)


@dataclass(eq=False)
class Event:
    id: str
    text: str
    message: object
    handed_over: bool
    attempt: int = 0
    open_ended_sleeps: int = 0
    sleep: Verdict | None = None
    reached: bool = False
    invocation: "Invocation | None" = None
    due: float = 0


@dataclass(eq=False)
class Invocation:
    event: Event
    attempt: int
    process: object
    started: float
    abandoned: bool = False
    """Its verdict will go nowhere."""


def _unanswered(event):
    """The exported function lets an ordered event or a booked sweep keep its attempts."""
    data = from_json(event.text)
    if "sweep" in data:
        return Verdict("sleep" if "at" in data else "done")
    return Verdict("sleep" if "orderingKey" in data else "retry")


class Platform:
    def __init__(self, world):
        self._world = world
        self._random, self._network, self._promises = world.random, world.network, world.promises
        self._workers = [None] * world.schedule.workers
        self.sweeps = Message(Key("sweeps"), "sweep", 0)
        self.events, self.dead_letters = [], []

    def accept(self, event_id, data, delay_until=None):
        """The router has acknowledged an event."""
        message = self.sweeps if "sweep" in data else self._promises.sent(data)
        handed_over = current_process.get().role != "producer"
        # Only the scheduled function makes up for a booked sweep that is lost.
        may_be_lost = self._world.schedule.is_swept or message is not self.sweeps
        fault = "lost hand-over" if handed_over else "lost event"
        if may_be_lost and self._network.strikes(fault, 3):
            return
        disturbances = self._world.schedule.disturbances
        for copy in range(self._random.choice((1, 2, 2, 3)) if "duplicate" in disturbances else 1):
            if copy:
                self._world.note("event", "duplicate", message)
            event = Event(event_id, json.dumps(data), message, handed_over)
            message.note_race(event)
            message.events.append(event)
            self.events.append(event)
            self._world.spawn(self._live(event, delay_until))

    async def _live(self, event, delay_until):
        if delay_until:
            await self._until_tick(event, delay_until / 1000 - EPOCH - now())
        wait = await self._deliver(event)
        while wait is not None:
            if self._world.schedule.is_swept and self._network.strikes("lost event", 3):
                event.message.events.remove(event)
                self.events.remove(event)
                return
            await self._until_tick(event, wait)
            wait = await self._deliver(event)

    async def _until_tick(self, event, seconds):
        event.due = now() + seconds
        await asyncio.sleep(math.ceil((now() + seconds) / TICK) * TICK - now())

    async def _deliver(self, event):
        """Returns how long the event then waits, or None if it is over."""
        random, world = self._random, self._world
        with world.activity():
            reordered = "reorder" in world.schedule.disturbances
            await asyncio.sleep(
                random.random() * (random.choice((0.1, 0.5, 8)) if reordered else 0.01)
            )
            if reordered and not event.reached and event.message.overtakes_another():
                world.note("event", "reorder", event.message)
            event.sleep = None
            event.reached = event.message.reached = True
            verdict = await self._invoke(event)
            world.note("verdict", verdict.kind if verdict else "killed", event.message, verdict)
            wait = self._carry_out(event, verdict)
            self._promises.check_step()
            return wait

    def _carry_out(self, event, verdict):
        kind = verdict.kind if verdict else "killed"
        if kind == "killed":
            event.message.function_kills += 1
        if kind == "sleep":
            event.sleep = verdict
            if verdict.delay:
                return verdict.delay.total_seconds()
            event.open_ended_sleeps += 1
            return min(2.5 * 2 ** min(event.open_ended_sleeps, 10), 900)
        if kind in ("retry", "killed") and event.attempt < self._world.schedule.max_retries:
            event.attempt += 1
            if verdict and verdict.delay is not None:
                return verdict.delay.total_seconds()
            return BACKOFF[event.attempt - 1] + (0 if verdict else KILL_IS_NOTICED_AFTER)
        event.message.events.remove(event)
        self.events.remove(event)
        if kind != "done":
            event.message.dead_letters += 1
            self.dead_letters.append(event)
        if kind == "killed":
            self._promises.killed_for_good(event)
        return None

    async def _invoke(self, event):
        """The verdict that the function carries out, or None if the function is killed."""
        if self._world.schedule.consumer == "python":
            process, handler = self._new_consumer()
            _, answer = self._call(event, process, handler)
            await asyncio.wait([answer], timeout=FUNCTION_WAITS)
            process.kill()
            if not answer.done():
                return _unanswered(event)
            return None if answer.cancelled() else answer.result()
        if self._is_offline():
            self._network.note_fault("offline")
            return _unanswered(event) if event.message is self.sweeps else Verdict("sleep")
        late = self._network.strikes("late call")
        lost = late or self._network.strikes("lost verdict", 2)
        killed = not lost and self._network.strikes("kill")
        delay = self._random.choice((25, 59, 60, 61, 119, 120, 280)) if late else 0
        invocation, answer = self._call(event, *self._some_worker(), delay)
        if lost or killed:
            invocation.abandoned = True
            await asyncio.sleep(FUNCTION_WAITS if late else self._random.choice((0, 0.05, 1)))
            return None if killed else _unanswered(event)
        await asyncio.wait([answer], timeout=FUNCTION_WAITS)
        invocation.abandoned |= not answer.done()
        return answer.result() if answer.done() and not answer.cancelled() else _unanswered(event)

    def _call(self, event, process, handler, delay=0):
        invocation = event.invocation = Invocation(event, event.attempt, process, now() + delay)
        delivery = WorkloadEvent(
            EVENT_NAME,
            event.id,
            from_json(event.text),
            event.attempt,
            event_chain=(EVENT_NAME,),
            timeout=timedelta(seconds=FUNCTION_WAITS),
        )

        async def answer():
            current_invocation.set(invocation)
            if delay:
                await asyncio.sleep(delay)
            verdict = await handler(delivery)
            if event.message is not self.sweeps:
                self._promises.decided(invocation, verdict)
            invocation.abandoned |= bool(verdict.kind == "sleep" and verdict.delay is None)
            return verdict

        return invocation, self._world.watch(process.start(answer()))

    def _is_offline(self):
        start, length = self._world.schedule.offline or (0, 0)
        return start <= now() < start + length

    def _some_worker(self):
        index = self._random.randrange(len(self._workers))
        if self._workers[index] is None or self._workers[index][0].dead:
            self._workers[index] = self._new_consumer()
        return self._workers[index]

    def _new_consumer(self):
        process = self._world.new_process("consumer")
        queue = self._world.connect(process)
        schedule = self._world.schedule
        handler = create_netlify_queue_handler(
            queue=queue,
            federation=self._world.application.federation_on(queue),
            max_retries=schedule.max_retries,
            backoff=[timedelta(seconds=seconds) for seconds in BACKOFF],
            task_rates={"limited": schedule.rate} if schedule.rate else {},
            task_concurrency={"limited": schedule.concurrency} if schedule.concurrency else {},
        )
        if schedule.limits_by_key:
            by_task = handler.__self__.task_limits.by_task
            by_task |= {name: replace(limit, key="tenant") for name, limit in by_task.items()}
        if schedule.is_swept:
            handler.__self__.upkeep = lambda: self._world.upkeep(queue)
        return process, handler
