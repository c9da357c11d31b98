"""A handler on a store in memory, with the test in the place of Netlify's router."""

import json
import uuid
from dataclasses import replace
from datetime import timedelta

import httpx

from fedify_netlify import (
    AsyncWorkloadsClient,
    MemoryKvStore,
    NetlifyMessageQueue,
    Runtime,
    WorkloadEvent,
    create_netlify_queue_handler,
)
from tests.support.clock import FakeClock
from tests.support.messages import task_message

KEY = "k"
ROUTER = "https://site.test/.netlify/functions/async-workloads-router"


def event(data, *, attempt=0, **members):
    return WorkloadEvent("fedify:queue", str(uuid.uuid4()), data, attempt, **members)


def ordered(sequence, name=None, *, key=KEY, **members):
    name = name or str(sequence)
    envelope = {"orderingKey": key, "orderingSequence": sequence}
    return event({"message": task_message(name, id=name), **envelope}, **members)


class Rig:
    """`script[name]` lists what each run of a message does: an exception, or a coroutine function.

    Later runs succeed.
    """

    def __init__(self, respx_mock):
        self.clock = FakeClock()
        environ = {"URL": "https://site.test", "AWL_API_KEY": "key"}
        self.runtime = Runtime(environ=environ, clock=self.clock)
        self.client = AsyncWorkloadsClient(runtime=self.runtime)
        self.router = respx_mock.post(ROUTER).mock(side_effect=self._accept)
        self.script, self.ran, self.dead_letters = {}, [], []
        self.sent, self.waiting = [], []
        self.configure()

    def configure(self, *, kv=None, max_retries=2, federation=None, gap_timeout=None, **options):
        self.kv = kv or MemoryKvStore(runtime=self.runtime)
        self.queue = NetlifyMessageQueue(
            self.client, ordering_kv=self.kv, ordering_gap_timeout=gap_timeout
        )
        self.ledger = self.queue.driver.ledger(KEY)
        self._max_retries = max_retries
        self.handler = create_netlify_queue_handler(
            queue=self.queue, federation=federation or self, max_retries=max_retries, **options
        )

    async def process_queued_task(self, context_data, message):
        self.ran.append(message["taskName"])
        if actions := self.script.get(message["taskName"]):
            action = actions.pop(0)
            if isinstance(action, Exception):
                raise action
            await action()

    async def deliver(self, event):
        """Carries the verdict out, and returns it. What the handler sent stays in `sent`."""
        verdict = await self.handler(event)
        due = self.clock.time + (verdict.delay or timedelta(seconds=60)).total_seconds()
        if verdict.kind == "dead-letter":
            self.dead_letters.append((event.event_data["message"]["taskName"], verdict.reason))
        elif verdict.kind == "retry":
            assert event.attempt < self._max_retries
            self.waiting.append((due, replace(event, attempt=event.attempt + 1)))
        elif verdict.kind == "sleep":
            self.waiting.append((due, event))
        return verdict

    async def settle(self, *events):
        """Delivers these in turn, and all that they send, with no scheduler."""
        for each in events:
            await self.deliver(each)
        while self.sent:
            await self.deliver(self.sent.pop(0))

    async def wake(self):
        """Moves the clock on to the next waiting event, and delivers it."""
        self.waiting.sort(key=lambda waiting: waiting[0])
        due, event = self.waiting.pop(0)
        self.clock.time = max(self.clock.time, due)
        return await self.deliver(event)

    async def drain(self):
        for _ in range(200):
            await self.settle()
            if not self.waiting:
                return
            await self.wake()
        raise AssertionError(f"still waiting: {self.waiting}")

    def _accept(self, request):
        for sent in json.loads(request.content):
            chain = tuple(sent["eventChain"])
            made = WorkloadEvent(
                sent["eventName"], sent["eventId"], sent["data"], event_chain=chain
            )
            if "sweep" in sent["data"] and "delayUntil" in sent:
                self.waiting.append((sent["delayUntil"] / 1000, made))
            else:
                self.sent.append(made)
        return httpx.Response(200, headers={"x-awl-ack": "ack"}, text="ack")
