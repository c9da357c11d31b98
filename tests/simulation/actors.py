"""The user's code, the producers and the operators."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from fedify_netlify import DoNotRetry, RetryAfter, errors
from fedify_netlify.tasks.deduplication import Deduplication
from tests.simulation.history import INITIAL_STATE
from tests.simulation.loop import EPOCH, current_process, now
from tests.simulation.markers import MARKER_SECONDS
from tests.simulation.network import Refused, Unanswered

# Long past the expiry of a claim that nobody renews.
_OVERRUN_SECONDS = 60
# Any other, such as a missing package, would leave a schedule passing with nothing sent.
_ERRORS_OF_FAULTS = (
    errors.ServiceError,
    errors.OutcomeUnknownError,
    errors.ContentionError,
    errors.NetlifyMessageQueueSendError,
    Refused,
    Unanswered,
)


class Application:
    def __init__(self, world):
        self._world = world

    def federation_on(self, queue):
        return self

    async def process_queued_task(self, context_data, body):
        promises = self._world.promises
        run = promises.run_starts(body["id"])
        outcome = "failure"
        try:
            await self._behave(run.message.behaviour, first=len(run.message.runs) == 1)
            outcome = "success"
        except DoNotRetry:
            outcome = "refusal"
            raise
        finally:
            promises.run_ends(run, "killed" if current_process.get().dead else outcome)

    async def _behave(self, behaviour, first):
        process = current_process.get()
        await asyncio.sleep(10 if behaviour == "be slow" else self._world.random.random() / 10)
        if behaviour == "always fail" or (behaviour == "fail once" and first):
            raise RuntimeError("failed")
        if behaviour == "ask for a retry once" and first:
            raise RetryAfter(timedelta(seconds=200))
        if behaviour == "refuse":
            raise DoNotRetry("refused")
        if behaviour == "always crash" or (behaviour == "crash once" and first):
            self._world.network.note_fault("crash")
            process.kill()
            raise asyncio.CancelledError
        if behaviour == "hang":
            await asyncio.Future()
        if behaviour in ("overrun", "block the loop"):
            # As a plain function's thread does, it ignores being cancelled.
            self._world.network.note_fault(behaviour)
            end = now() + _OVERRUN_SECONDS
            if behaviour == "block the loop":
                process.block(_OVERRUN_SECONDS)
            while not process.dead and end - now() > 0.001:
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(end - now())
            if process.dead:
                raise asyncio.CancelledError


class Producers:
    def __init__(self, world):
        self._world = world
        self._running = {}

    async def send(self, send):
        await asyncio.sleep(send.at)
        # The Python producer refuses a malformed message.
        if send.producer == "typescript" or "be malformed" in send.behaviours:
            process, _ = self.connected(send.producer)
            await self._world.act(process, self._as_typescript(send, self._bodies(send)))
        elif not await self._as_python(send) and send.deduplication_key:
            await asyncio.sleep(MARKER_SECONDS + 1)
            await self._as_python(replace(send, cut_short=None))

    def connected(self, producer):
        if producer not in self._running or self._running[producer][0].dead:
            process = self._world.new_process("producer")
            self._running[producer] = process, self._world.connect(process)
        return self._running[producer]

    def _bodies(self, send):
        return [self._world.promises.new_message(send, behaviour) for behaviour in send.behaviours]

    async def _as_python(self, send):
        """Whether the call returned."""
        world, key = self._world, send.deduplication_key
        process, queue = self.connected(send.producer)
        deduplication = Deduplication(queue.ordering_kv, timedelta(days=1), queue.client.runtime)
        bodies, delay, returned = self._bodies(send), timedelta(seconds=send.delay), []

        message_id = str(bodies[0]["id"])

        async def enqueue():
            await queue.enqueue_many(bodies, ordering_key=send.key, delay=delay)

        async def call():
            try:
                await cutting_short(
                    world,
                    send,
                    deduplication.once("task", key, message_id, enqueue) if key else enqueue(),
                    returned,
                )
            finally:
                await deduplication.finish()
                await queue.aclose()

        attempt = key and world.promises.markers.begin(key, bodies)
        await world.act(process, call())
        if attempt:
            world.promises.markers.end(attempt, *(holder == message_id for holder in returned))
        return bool(returned)

    async def _as_typescript(self, send, bodies):
        world = self._world
        due = (EPOCH + now() + send.delay) * 1000 if send.delay else None
        for body in bodies:
            state = await _change_as_typescript(world, send.key, _reserved)
            sequence = state["nextSequence"] - 1
            world.note("producer", "typescript", send.key, sequence)
            data = {"message": body, "orderingKey": send.key, "orderingSequence": sequence}
            event_id = f"typescript-{body['id']}"
            await world.network.request(
                "router", lambda i=event_id, d=data: world.platform.accept(i, d, due)
            )


async def cutting_short(world, send, work, returned):
    """Appends to `returned` what `work` gives, unless the schedule ends it first."""
    task = asyncio.ensure_future(work)
    how, after = send.cut_short or (None, None)
    await asyncio.wait([task], timeout=after)
    if task.done():
        returned.append(task.result())
    elif how == "kill":
        world.network.note_fault("killed producer")
        current_process.get().kill()
    else:
        world.note("producer", "cancelled")
        task.cancel()
        await asyncio.wait([task])


class Operator:
    def __init__(self, world):
        self._world = world

    async def skip_blindly(self, skip):
        await asyncio.sleep(skip.at)
        key = self._world.promises.keys[skip.key]
        if skip.sequence < key.state["nextSequence"]:
            await self._skip(key, skip.sequence, skip.operator)

    async def patrol(self, key):
        """Does only what the promises leave to an operator."""
        sequence = key.waits_for()
        head = key.messages.get(sequence)
        nothing_holds_it = sequence not in key.parked and not (head and head.events)
        is_gap = head is None or not head.reached or head.died_unseen
        has_timeout = self._world.schedule.gap_timeout
        if nothing_holds_it and is_gap and sequence < key.state["nextSequence"] and not has_timeout:
            self._world.promises.gap_found(key, sequence)
            await self._skip(key, sequence, self._world.random.choice(("python", "typescript")))
        if key.parked and key.orphaned and not self._world.platform.sweeps.events:
            self._world.note("operator", "repair", key.name)
            process = self._world.new_process("operator")
            await self._world.act(process, _book_a_sweep(self._world.connect(process)))

    async def _skip(self, key, sequence, operator):
        world = self._world
        world.note("operator", f"{operator} skip", key.name, sequence)
        process = world.new_process("operator")
        if operator == "python":
            skipping = world.connect(process).skip_ordering_sequence(key.name, sequence)
        else:
            # It wakes nobody.
            key.left_to_the_sweep = True
            skipping = _change_as_typescript(world, key.name, lambda s: _cancelled(s, sequence))
        await world.act(process, skipping)


async def _book_a_sweep(queue):
    await queue.driver.waiting().book_sweep()


async def tolerating_faults(work):
    with suppress(*_ERRORS_OF_FAULTS):
        await work


async def _change_as_typescript(world, key_name, change):
    """Writes no stamp, and takes a lost answer for a lost race."""
    entries, key = world.entries, world.promises.keys[key_name].state_key
    while True:
        text = await world.network.request("store", lambda: entries.texts.get(key))
        state = change(json.loads(text) if text else INITIAL_STATE)
        new = json.dumps(state)
        with suppress(Unanswered):
            if await world.network.request("store", lambda t=text, n=new: entries.swap(key, t, n)):
                return state


def _reserved(state):
    return {**state, "nextSequence": state["nextSequence"] + 1}


def _cancelled(state, sequence):
    completed = state["completedSequence"]
    cancelled = sorted(s for s in {*state["cancelledSequences"], sequence} if s > completed)
    while cancelled and cancelled[0] == completed + 1:
        completed = cancelled.pop(0)
    return {**state, "completedSequence": completed, "cancelledSequences": cancelled}
