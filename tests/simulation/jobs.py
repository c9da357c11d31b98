"""Three jobs of one key, with their events and a cancel, under kills and other faults."""

import asyncio
import json
import logging
import math
import random
from contextvars import Context
from dataclasses import dataclass, replace
from datetime import timedelta

from fedify_netlify import (
    Federation,
    FedifyNetlifyError,
    WorkloadEvent,
    create_netlify_queue_handler,
)
from tests.simulation.loop import EPOCH, Process, current_process, now, run_virtually
from tests.simulation.network import Network
from tests.simulation.platform import FUNCTION_WAITS, KILL_IS_NOTICED_AFTER, TICK
from tests.simulation.services import EVENT_NAME, Entries, connect

ITEMS = ["a", "b", "end"]
FAULTS = ("kill", "lost response", "429", "503", "stall", "skew", "duplicate", "lost wake-up")
_PATIENCE_SECONDS = 10 * 86400


@dataclass(frozen=True)
class JobSchedule:
    seed: int = 0
    store: str = "blobs"
    key: str | None = "k"
    disturbances: tuple[str, ...] = ()
    fault_rate: float = 0.02
    kill_at_step: int | None = None
    retries: int = 30


class JobWorld:
    """It is its own platform. Faults begin once the jobs are enqueued."""

    def __init__(self, schedule):
        self._planned = schedule
        self.random = random.Random(schedule.seed)
        self._follow(replace(schedule, disturbances=(), kill_at_step=None))
        self.entries = Entries(self._note_write)
        self.platform = self
        self.complaints, self.faults, self.dead_letters = [], [], []
        self.ended_at = {}
        self._recorded, self._running, self._tasks, self._order = set(), {}, set(), []

    def _follow(self, schedule):
        self.schedule = schedule
        self.network = Network(self)

    def note(self, kind, what):
        self.faults.append(what)

    def fail(self, complaint):
        self.complaints.append(complaint)
        for task in self._tasks:
            task.cancel()

    def accept(self, event_id, data, delay_until=None):
        if "wakeAt" in data.get("message", ()) and self.network.strikes("lost wake-up", 10):
            return
        for _ in range(1 + self.network.strikes("duplicate", 10)):
            self._spawn(self._live(event_id, json.dumps(data), delay_until))

    async def play(self):
        async def enqueue(federation):
            for name in ("collect", "sleeper", "last"):
                self._order.append(name)
                await federation.enqueue_task(name, delay="10s", ordering_key=self.schedule.key)

        await self._insist(enqueue)
        self._follow(self._planned)
        ids = {record["message"]["taskName"]: record["id"] for record in self.job_records()}
        for item, pause in zip(ITEMS, (30, 600, self.random.choice((0, 0.1, 300))), strict=True):
            await asyncio.sleep(pause)
            await self._insist(lambda f, item=item: f.job(ids["collect"]).send("item", item))
        await asyncio.sleep(1200)
        await self._insist(lambda federation: federation.job(ids["sleeper"]).cancel())
        while self._tasks and now() < _PATIENCE_SECONDS:
            await asyncio.wait(self._tasks, timeout=_PATIENCE_SECONDS)
        self.steps = self.network.steps
        self._follow(JobSchedule(store=self.schedule.store))
        if not self.complaints:
            await self._insist(lambda federation: self._check_end(federation, ids))

    async def _check_end(self, federation, ids):
        statuses = [await federation.job(ids[name]).status() for name in self._order]
        # A sender that was killed has sent its event again.
        heard = list(dict.fromkeys(statuses[0].result or ()))
        found = ([status.state for status in statuses], heard, self.dead_letters, len(self._tasks))
        if found != (["done", "cancelled", "done"], ITEMS, [], 0):
            self.complaints.append(f"it ended with {found}")

    def _federation(self, process):
        queue = connect(self, process)
        federation = Federation(queue, jobs_kv=queue.ordering_kv, jobs_keep="30d")
        self._define(federation)
        return federation

    def _define(self, federation):
        async def work(job_id: str, name: str, seconds: float = 0.1) -> str:
            if (job_id, name) in self._recorded:
                self.fail(f"the recorded step {name} ran again")
            await asyncio.sleep(seconds)
            # Long enough to fill pages.
            return name.ljust(2500)

        async def collect(ctx):
            for name in ("one", "two", "three"):
                assert (await ctx.step(name, work, ctx.message_id, name, 7)).strip() == name
            items = []
            while "end" not in items:
                items.append(await ctx.wait_for("item", timeout="3d") or "end")
                name = f"item {len(items)}"
                await ctx.step(name, work, ctx.message_id, name)
            await ctx.sleep("2m")
            return items

        async def sleeper(ctx):
            await ctx.sleep("3d")

        async def last(ctx):
            await ctx.step("only", work, ctx.message_id, "only")

        for function in (collect, sleeper, last):
            federation.task(function.__name__)(self._watched(function))

    def _watched(self, function):
        name = function.__name__

        async def task(ctx):
            scope = self.schedule.key or name
            if (other := self._running.get(scope)) and not other.dead:
                self.fail(f"{name} ran beside another run")
            earlier = self._order[: self._order.index(name)] if self.schedule.key else ()
            if not all(other in self.ended_at for other in earlier):
                self.fail(f"{name} ran out of order")
            self._running[scope] = process = current_process.get()
            try:
                return await function(ctx)
            finally:
                if self._running.get(scope) is process:
                    del self._running[scope]

        return task

    def job_records(self):
        return [self.entries.value(key) for key in self.entries.keys(("fedify-netlify", "job"))]

    def _note_write(self, key, before, record):
        if key[:2] == ("fedify-netlify", "job"):
            self._recorded |= {(record["id"], step["name"]) for step in record["steps"]}
            if "finishedAt" in record:
                self.ended_at.setdefault(record["message"]["taskName"], now())

    def _process(self):
        skew = self.random.choice((-5, 5)) if "skew" in self.schedule.disturbances else 0
        return Process("process", "consumer", skew)

    async def _insist(self, action):
        """As a web request that is repeated until it is answered."""
        while True:
            process = self._process()
            task = process.start(action(self._federation(process)))
            await asyncio.wait([task])
            if not task.cancelled() and not isinstance(task.exception(), FedifyNetlifyError):
                return task.result()
            await asyncio.sleep(5)

    def _spawn(self, work):
        task = Context().run(asyncio.ensure_future, work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _live(self, event_id, text, delay_until):
        wait, attempt = delay_until / 1000 - EPOCH - now() if delay_until else 0, 0
        while True:
            due = math.ceil((now() + wait) / TICK) * TICK if wait > 0 else now()
            await asyncio.sleep(due - now() + self.random.random() / 50)
            verdict = await self._invoke(event_id, text, attempt)
            if verdict is None and attempt == self.schedule.retries:
                self.dead_letters.append("killed")
                return
            if verdict is None:
                wait, attempt = KILL_IS_NOTICED_AFTER, attempt + 1
            elif verdict.kind in ("sleep", "retry"):
                wait = (verdict.delay or timedelta(seconds=30)).total_seconds()
                attempt += verdict.kind == "retry"
            else:
                self.dead_letters += [verdict.reason] * (verdict.kind == "dead-letter")
                return

    async def _invoke(self, event_id, text, attempt):
        process = self._process()
        federation = self._federation(process)
        handler = create_netlify_queue_handler(
            queue=federation.queue,
            federation=federation,
            max_retries=self.schedule.retries,
            backoff=["30s"],
        )
        timeout = timedelta(seconds=FUNCTION_WAITS)
        event = WorkloadEvent(EVENT_NAME, event_id, json.loads(text), attempt, timeout=timeout)
        answer = process.start(handler(event))
        await asyncio.wait([answer])
        process.kill()
        if not answer.cancelled() and answer.exception():
            self.fail(f"the handler raised {answer.exception()!r}")
        return None if answer.cancelled() else answer.result()


def simulate_jobs(schedule):
    world, state = JobWorld(schedule), random.getstate()
    random.seed(schedule.seed)
    logging.disable()
    try:
        run_virtually(world.play())
    finally:
        logging.disable(logging.NOTSET)
        random.setstate(state)
    return world


def kills(store, key, stride=1):
    """Each request has two steps: one before it is applied, and one after."""
    steps = simulate_jobs(JobSchedule(store=store, key=key)).steps
    return [JobSchedule(store=store, key=key, kill_at_step=n) for n in range(1, steps + 1, stride)]


def mixed(seed):
    return JobSchedule(seed, ("blobs", "database")[seed % 2], ("k", "k", None)[seed % 3], FAULTS)


if __name__ == "__main__":
    every = [s for store in ("database", "blobs") for key in ("k", None) for s in kills(store, key)]
    for schedule in [*every, *map(mixed, range(1000))]:
        if complaints := simulate_jobs(schedule).complaints:
            raise SystemExit(f"{schedule}: {complaints[0]}")
    print(f"Jobs kept their promises through {len(every):,} kills and 1,000 mixed schedules.")
