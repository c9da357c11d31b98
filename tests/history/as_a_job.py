"""Runs a program as a job, with a suspension, a deploy or a kill at one point.

The platform here is a perfect one, so that each race has the winner that it has in the model: the
store and the events take no time, and what a kill cuts short ends when it would have anyway.
"""

import asyncio
import json
import re
from collections import Counter, defaultdict
from contextvars import Context
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from unittest.mock import patch

from fedify_netlify import CasKvStore, DoNotRetry, Federation, KvEntry, Runtime, WorkloadEvent
from fedify_netlify.core.queue import MessageQueue
from fedify_netlify.generated.models.config import DebounceConfig
from fedify_netlify.invocation.pipeline import Pipeline, Received
from fedify_netlify.invocation.policy import RetryPolicy
from fedify_netlify.invocation.processor import Processor
from fedify_netlify.jobs.run import Run
from fedify_netlify.throttling.gate import Gate
from fedify_netlify.throttling.limits import Limit, Limits, Rate
from fedify_netlify.throttling.line import Line
from tests.history.programs import HOUR, QUIET_SECONDS, Declined, Interpreter, child
from tests.simulation.loop import LoopClock, Process, current_process, now
from tests.support.internals import is_unwinding, scheduler_of, tasks_of

KILLS = ("kill before a write", "kill after a write")
INTERRUPTIONS = ("suspension", "deploy", "rollback")
_PATIENCE = 1000 * 24 * HOUR
_LEASE = re.compile(r'"lease":\{"token":"(\w+)"')
_RATE = Rate(starts=3, period_ms=1000)


@dataclass(frozen=True)
class Trouble:
    kind: str = "none"
    point: int = 0


class JobWorld:
    final_error = DoNotRetry

    def __init__(self, program, trouble):
        self._program, self._trouble = program, trouble
        self.effects, self.complaints = [], []
        self.childrens_effects, self.payload, self._starts = set(), None, defaultdict(list)
        self.points = Counter()
        self._wording, self._invocations = "hello", 0
        self._killed_at = 0
        self._ends = {}
        """When each thing ends that a killed process began."""
        self._acting, self._may_repeat, self._has_failed = Counter(), set(), set()
        self._tasks, self._is_late = set(), False
        runtime = Runtime(clock=LoopClock())
        self._kv = _Store(self, runtime)
        self._federation = Federation(
            _Queue(self), jobs_kv=self._kv, base_url="https://a.test", runtime=runtime
        )
        self._task = self._federation.task("program")(self._code)
        self.child_tasks = {
            name: self._federation.task(name)(partial(self._child, name == "limited"))
            for name in ("free", "limited")
        }
        if program.edits:
            debounce = DebounceConfig(period=f"{QUIET_SECONDS}s")
            tasks_of(self._federation).debounced = {"program": debounce}
        policy = RetryPolicy.checked(4, [timedelta(microseconds=1)])
        self._pipeline = _Pipeline(
            processor=Processor(self._federation), policy=policy, runtime=runtime
        )
        by_task = {"limited": Limit(_RATE, key="key")}
        self._pipeline.limits = Limits("q", by_task, "", lambda _: self._kv)

    async def play(self):
        with patch.object(Run, "is_late", property(lambda run: self._makes_way())):
            for time in self._program.edits or [None]:
                await asyncio.sleep((time or 0) - now())
                job = await self._task.enqueue(time)
            sending = asyncio.ensure_future(self._send_events(job))
            while self._tasks and now() < _PATIENCE and not self._kv.has_ended(job.id):
                await asyncio.wait(self._tasks, timeout=_PATIENCE, return_when="FIRST_COMPLETED")
            sending.cancel()
        status = await job.status()
        self.result = status.result if status.state == "done" else (status.state, status.error)

    async def _code(self, ctx, payload):
        self.payload = payload
        current_process.get().scheduler = scheduler_of(ctx)
        return await Interpreter(ctx, self, self._wording).result(self._program)

    async def _child(self, is_limited, ctx, payload):
        if is_limited:
            starts = self._starts[payload["key"]]
            if sum(now() - time < _RATE.period_ms / 1000 for time in starts) >= _RATE.starts:
                self.complaints.append(f"{payload['label']} exceeds the rate of its key")
            starts.append(now())
        return await child(ctx, self, payload)

    async def _send_events(self, job):
        for number, (time, name) in enumerate(self._program.events):
            await asyncio.sleep(time - now())
            await job.send(name, number)

    # As the world of the program.

    def length(self, label, seconds):
        if label in self._ends:
            return self._left_until(self._ends[label])
        # A `finally` block that is being unwound begins nothing.
        if not is_unwinding((process := current_process.get()).scheduler):
            process.ends[label] = now() + seconds
        return seconds

    def duration(self, label, seconds):
        return timedelta(seconds=self.length(label, seconds))

    async def act(self, label, form):
        process = current_process.get()
        if label not in self.effects:
            self.effects.append(label)
        elif label not in self._may_repeat:
            self.complaints.append(f"the step {label} ran again")
        self._may_repeat.discard(label)
        process.unrecorded.add(label)
        self._acting[process] += 1
        try:
            await asyncio.sleep(self._left_until(process.ends.get(label) or self._ends[label]))
        finally:
            self._acting[process] -= 1
        if form == "failing step":
            raise Declined(label)
        if form == "flaky step" and label not in self._has_failed:
            self._has_failed.add(label)
            self._may_repeat.add(label)
            raise OSError(label)
        return f"result of {label}"

    def childs_duration(self, seconds):
        return timedelta(seconds=seconds)

    async def act_as_child(self, label, seconds):
        if label in self.childrens_effects and label not in self._may_repeat:
            self.complaints.append(f"the step of {label} ran again")
        self.childrens_effects.add(label)
        self._may_repeat.discard(label)
        current_process.get().unrecorded.add(label)
        await asyncio.sleep(seconds)
        return f"result of {label}"

    def _left_until(self, end):
        """What is overdue still ends in its old order."""
        overdue_at = self._killed_at + 1e-4 / (1 + max(self._killed_at - end, 0))
        return max(max(end, overdue_at) - now(), 1e-9)

    # The troubles.

    def _strikes(self, kinds):
        self.points[kinds] += 1
        return self._trouble.kind in kinds and self._trouble.point == self.points[kinds]

    def _makes_way(self):
        """Only while no step runs: making way would otherwise hold a new one up."""
        if not self._is_late and not self._acting[current_process.get()]:
            self._is_late = self._strikes(INTERRUPTIONS)
        return self._is_late

    def write(self, apply):
        process = current_process.get()
        if process and process.dead:
            raise asyncio.CancelledError
        if not (process and self._strikes(KILLS)):
            return apply()
        if self._trouble.kind == "kill after a write":
            apply()
        self._ends, self._killed_at = self._ends | process.ends, now()
        # A result that is in the store is one that must not be made again.
        self._may_repeat |= {s for s in process.unrecorded if not self._kv.has_result(s)}
        self._kv.expire_leases(process)
        process.kill()
        raise asyncio.CancelledError

    # As the platform.

    def accept(self, message, delay):
        task = Context().run(asyncio.ensure_future, self._live(json.dumps(message), delay))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _live(self, text, delay):
        attempt = 0
        while True:
            await asyncio.sleep(delay.total_seconds() if delay else 1e-7)
            if self._is_late and self._trouble.kind != "suspension":
                self._wording = "hi"
            elif self._trouble.kind == "rollback":
                self._wording = "hello"
            self._is_late, process = False, Process("function", "consumer")
            process.unrecorded, process.ends = set(), {}
            headers = {"x-nf-deploy-id": self._wording}
            event = WorkloadEvent("q", "id", json.loads(text), attempt, headers)
            answer = process.start(self._pipeline.handle(event))
            await asyncio.wait([answer])
            process.kill()
            verdict = None if answer.cancelled() else answer.result()
            if verdict and verdict.kind in ("done", "dead-letter"):
                return
            attempt += verdict is None or verdict.kind == "retry"
            delay = verdict and verdict.delay


class _Pipeline(Pipeline):
    def read(self, event):
        return Received(event.event_data)

    def host_seconds(self, event):
        return 900

    def gate(self, event, message):
        if task := self.limits.task_of(message):
            key = self.limits.key_of(task, message)
            return Gate(Line(self.limits, task, "", self.runtime, None, key), event)
        return None


class _Queue(MessageQueue):
    listen = aclose = None

    def __init__(self, world):
        super().__init__()
        self._world = world

    async def enqueue_many(self, messages, *, delay=None, ordering_key=None):
        for message in messages:
            self._world.accept(message, delay)


class _Store(CasKvStore):
    _list = None

    def __init__(self, world, runtime):
        super().__init__(runtime=runtime)
        self._world, self._texts = world, {}
        self._holders = {}
        """The process that first wrote each lease."""

    def has_ended(self, job_id):
        return any(key[-1] == job_id and '"finishedAt"' in text for key, text in self._records())

    def _records(self):
        return [(key, text) for key, text in self._texts.items() if key[1] == "job"]

    def has_result(self, label):
        return any(f'result of {label}\\"' in text for text in self._texts.values())

    def expire_leases(self, process):
        for key, text in self._records():
            record = json.loads(text)
            if "lease" in record and self._holders[record["lease"]["token"]] is process:
                record["lease"]["expiresAt"] = 0
                self._texts[key] = json.dumps(record)

    async def _get(self, key):
        return KvEntry(key, json.loads(self._texts[key])) if key in self._texts else None

    async def _set(self, key, text, expiry):
        self._texts[key] = text

    async def _delete(self, key):
        self._texts.pop(key, None)

    async def _cas(self, key, expected, new, expiry):
        return self._world.write(lambda: self._swap(key, expected, new))

    def _swap(self, key, expected, new):
        stored = self._texts.get(key)
        if stored != expected and json.loads(stored or "0") != json.loads(expected or "0"):
            return False
        self._texts[key] = new
        if lease := _LEASE.search(new):
            self._holders.setdefault(lease[1], current_process.get())
        return True
