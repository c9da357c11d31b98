"""Limited tasks on the simulated services, with a process for each invocation."""

import asyncio
import json
import logging
import math
import random
from collections import Counter, defaultdict
from contextvars import Context
from dataclasses import dataclass
from datetime import timedelta

from fedify_netlify import Federation, WorkloadEvent, create_netlify_queue_handler
from fedify_netlify.federation import encode_task_data
from fedify_netlify.throttling.limits import parse_rate
from fedify_netlify.throttling.line import WAITER_PREFIX
from tests.simulation.loop import EPOCH, Process, current_process, now, run_virtually
from tests.simulation.network import Network
from tests.simulation.platform import FUNCTION_WAITS, KILL_IS_NOTICED_AFTER, TICK
from tests.simulation.services import EVENT_NAME, Entries, connect

_BACKOFF_SECONDS = 5


@dataclass(frozen=True)
class Crowd:
    """Runs of one task, which arrive at once. The numbers in `failing` always fail."""

    size: int
    rate: str | None = None
    concurrency: int | None = None
    as_jobs: bool = False
    timeout: str | None = None
    """Of a job."""
    one_process: bool = False
    """As in a worker. Otherwise each invocation has its own connection to the store."""
    keys: int = 0
    seconds: float = 0.2
    failing: tuple[int, ...] = ()
    seed: int = 0
    store: str = "database"
    max_retries: int = 3
    disturbances: tuple[str, ...] = ()
    fault_rate: float = 0.03
    kill_at_step: int | None = None
    kill_is_noticed_after: float = KILL_IS_NOTICED_AFTER


class ThrottledWorld:
    def __init__(self, crowd):
        self.schedule, self.random = crowd, random.Random(crowd.seed)
        self.network, self.entries, self.platform = Network(self), Entries(lambda *_: None), self
        self.starts, self.successes, self.dead = [], Counter(), Counter()
        self.order = defaultdict(list)
        self.most_running = self.most_asleep = self._running = self._asleep = 0
        self.letters, self._lives = [], []
        self._complaint = self._queue = None

    def note(self, *step):
        pass

    def fail(self, complaint):
        self._complaint = complaint

    @property
    def waiters(self):
        return self.entries.keys(WAITER_PREFIX)

    @property
    def most_starts_in_a_period(self):
        period = parse_rate(self.schedule.rate).period_ms / 1000
        times = [time for time, _ in self.starts]
        return max(sum(first <= time < first + period for time in times) for first in times)

    def accept(self, event_id, data, delay_until=None):
        self._lives.append(
            Context().run(asyncio.ensure_future, self._live(event_id, data, delay_until))
        )

    async def play(self):
        crowd, sequences = self.schedule, Counter()
        for number in range(crowd.size):
            message = {"type": "task", "id": f"job-{number}", "taskName": "mail", "number": number}
            data = {
                "message": message | {"data": encode_task_data(number), "baseUrl": "https://a.test"}
            }
            if crowd.keys:
                sequences[key := str(number % crowd.keys)] += 1
                data |= {"orderingKey": key, "orderingSequence": sequences[key]}
            self.accept(f"sent-{number}", data)
        await self.rest()

    async def rest(self):
        while self._lives:
            await self._lives.pop(0)

    async def process_queued_task(self, context_data, message):
        number, crowd = message["number"], self.schedule
        self.starts.append((now(), number))
        self.order[number % (crowd.keys or 1)].append(number)
        self._running += 1
        self.most_running = max(self.most_running, self._running)
        try:
            await asyncio.sleep(crowd.seconds * (0.5 + self.random.random()))
            # The task's own request, at which it can be killed like any other.
            await self.network.request("store", lambda: None)
        finally:
            self._running -= 1
        if number in crowd.failing:
            raise RuntimeError("failed")
        self.successes[number] += 1

    def _federation(self, queue):
        timeouts = {"mail": self.schedule.timeout} if self.schedule.timeout else {}
        federation = Federation(queue, jobs_kv=queue.ordering_kv, task_timeouts=timeouts)

        @federation.task("mail")
        async def mail(ctx, number):
            await ctx.step("send", self.process_queued_task, None, {"number": number})

        return federation

    async def _live(self, event_id, data, delay_until):
        attempt, crowd = 0, self.schedule
        if delay_until:
            await self._sleep(delay_until / 1000 - EPOCH - now())
        while True:
            assert not self._complaint, self._complaint
            assert now() < 3 * 86400, "the line never came to rest"
            await asyncio.sleep(self.random.random() * 0.2)
            verdict = await self._invoke(event_id, data, attempt)
            kind = verdict.kind if verdict else "killed"
            if kind == "done":
                return
            if kind != "sleep":
                attempt += 1
                if kind == "dead-letter" or attempt > crowd.max_retries:
                    self.dead[data.get("message", {}).get("number")] += 1
                    self.letters.append((event_id, data))
                    return
            delay = verdict and (verdict.delay or timedelta(seconds=_BACKOFF_SECONDS))
            await self._sleep(delay.total_seconds() if delay else crowd.kill_is_noticed_after)

    async def _sleep(self, seconds):
        self._asleep += 1
        self.most_asleep = max(self.most_asleep, self._asleep)
        await asyncio.sleep(math.ceil((now() + seconds) / TICK) * TICK - now())
        self._asleep -= 1

    async def _invoke(self, event_id, data, attempt):
        skew = self.random.choice((-5, 5)) if "skew" in self.schedule.disturbances else 0
        process = Process(event_id, "consumer", skew)
        crowd = self.schedule
        queue = self._queue or connect(self, process)
        self._queue = queue if crowd.one_process else None
        handle = create_netlify_queue_handler(
            queue=queue,
            federation=self._federation(queue) if crowd.as_jobs else self,
            max_retries=crowd.max_retries,
            backoff=[f"{_BACKOFF_SECONDS}s"],
            task_rates={"mail": crowd.rate} if crowd.rate else {},
            task_concurrency={"mail": crowd.concurrency} if crowd.concurrency else {},
        )
        timeout = timedelta(seconds=FUNCTION_WAITS)
        event = WorkloadEvent(
            EVENT_NAME, event_id, json.loads(json.dumps(data)), attempt, timeout=timeout
        )
        assert current_process.get() is None
        answer = process.start(handle(event))
        await asyncio.wait([answer], timeout=FUNCTION_WAITS)
        assert answer.done() or process.dead, "no verdict within the function's time"
        if not crowd.one_process:
            process.kill()
        return answer.result() if answer.done() and not answer.cancelled() else None


def simulate_crowd(crowd):
    world, state = ThrottledWorld(crowd), random.getstate()
    random.seed(crowd.seed)
    logging.disable()
    try:
        run_virtually(world.play())
    finally:
        logging.disable(logging.NOTSET)
        random.setstate(state)
    return world
