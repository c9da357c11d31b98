"""The tasks of one queue: registering and enqueueing them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from fedify_netlify.concurrency.loops import Commitments
from fedify_netlify.core.durations import Duration, time_until
from fedify_netlify.core.messages import PARENT, first_attempt, new_id, write_message
from fedify_netlify.core.queue import MessageQueue, check_options, checked_delay
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import or_missing
from fedify_netlify.durable.job_ids import new_job_ids
from fedify_netlify.generated.models.message import TaskMessage
from fedify_netlify.invocation.traces import current_trace
from fedify_netlify.invocation.tracing import refusal
from fedify_netlify.invocation.user_code import check_name
from fedify_netlify.payloads.codec import encode_undeclared
from fedify_netlify.payloads.task_definition import TaskDefinition
from fedify_netlify.tasks.deduplication import Deduplication, check_deduplication_key
from fedify_netlify.text.hints import nearest

if TYPE_CHECKING:
    from fedify_netlify.generated.models.config import DebounceConfig
    from fedify_netlify.jobs.debouncing import Debounce
    from fedify_netlify.jobs.handle import Job
    from fedify_netlify.jobs.store import Jobs


@dataclass(frozen=True, kw_only=True, repr=False)
class Sending:
    """The options of an enqueue."""

    delay: Duration | None = None
    at: datetime | None = None
    priority: int | None = None
    ordering_key: str | None = None
    deduplication_key: str | None = None
    id: str | None = None

    def __post_init__(self) -> None:
        check_options(self.delay, self.ordering_key)
        if self.delay is not None and self.at is not None:
            raise TypeError("Give delay or at, not both.")
        if self.deduplication_key is not None:
            check_deduplication_key(self.deduplication_key)
        if self.id is not None and not (isinstance(self.id, str) and self.id):
            raise TypeError("id is a string, and not an empty one. Use str() on a number or UUID.")
        if self.id and self.deduplication_key:
            raise TypeError("Give id or deduplication_key, not both.")

    def wait(self, now_ms: int) -> timedelta:
        return checked_delay(self.delay) if self.at is None else time_until(self.at, now_ms, "at")


class Tasks:
    """`origin` gives the application's address, which each message carries."""

    def __init__(
        self,
        queue: MessageQueue,
        deduplication: Deduplication,
        origin: Callable[[], str],
        runtime: Runtime,
        jobs: Jobs | None,
        timeouts: Mapping[str, timedelta],
    ) -> None:
        self.by_name: dict[str, TaskDefinition] = {}
        self.queue = queue
        self.jobs = jobs
        if jobs:
            jobs.definitions = self.by_name
        self.timeouts = timeouts
        self.not_jobs: Collection[str] = ()
        self.debounced: Mapping[str, DebounceConfig] = {}
        self.find_function: Callable[[str], Callable[..., Any] | None] = lambda _: None
        """For a task that a framework defines, and so is not registered."""
        self._deduplication = deduplication
        # A caller that is cancelled between the steps must not leave a record with no event.
        self._enqueueing = Commitments("The enqueue of a job")
        self._origin = origin
        self._runtime = runtime

    def add(self, name: str, function: Callable[..., Any]) -> TaskDefinition:
        if name in self.by_name:
            raise ValueError(f"There is a task {name!r} already.")
        self.by_name[name] = TaskDefinition(name, function)
        return self.by_name[name]

    def named(self, name: str) -> TaskDefinition:
        """For a consumer."""
        if name in self.by_name:
            return self.by_name[name]
        if function := self.find_function(name):
            return TaskDefinition(name, function)
        meant = nearest(name, self.by_name)
        hint = f"Did you mean {meant!r}?" if meant else "Define it with @federation.task."
        raise refusal("unknown_task", f"The consumer has no task {name[:200]!r}. {hint}")

    def jobs_of(self, task: object) -> Jobs | None:
        return None if task in self.not_jobs else self.jobs

    def debounce_of(self, task: str) -> Debounce | None:
        if not ((config := self.debounced.get(task)) and (jobs := self.jobs_of(task))):
            return None
        from fedify_netlify.jobs.debouncing import Debounce

        return Debounce(jobs, task, config)

    def job(self, job_id: str, task: str | None = None, *, duplicate: bool = False) -> Job[Any]:
        from fedify_netlify.jobs.handle import Job

        return Job(job_id, self.jobs_of(task), task=task, duplicate=duplicate)

    async def enqueue(
        self, task: str | Callable[..., Any], payloads: Iterable[object], sending: Sending
    ) -> list[Job[Any]]:
        name, key = self.name_of(task), sending.deduplication_key
        if isinstance(payloads, (str, bytes, Mapping, BaseModel)):
            raise TypeError(
                "enqueue_task_many takes a list of payloads, and so does enqueue_many. Use "
                "enqueue_task, or enqueue."
            )
        encoded = [self._encode(name, payload) for payload in payloads]
        if not encoded:
            return []
        if key and len(encoded) > 1 and not self.queue.atomic_enqueue_many:
            raise TypeError(
                "One deduplication key cannot cover several tasks, since this queue may take only "
                "some of them. Enqueue each with its own key, or one task that enqueues the rest."
            )
        messages = self._messages(name, encoded, sending.ordering_key)
        # With an option, each gets a job of its own, which joins the burst when it starts.
        if (debounce := self.debounce_of(name)) and sending == Sending():
            return await self._enqueueing.keep(self._debounce(debounce, messages))
        send = partial(self._send, messages, sending)
        holder = own = messages[0]["id"]
        if sending.id:
            if len(messages) > 1:
                raise TypeError("An id names one job. Enqueue each with its own.")
            from fedify_netlify.jobs.callers_ids import enqueue_once

            jobs = self.job(own, name)._jobs
            holder = await self._enqueueing.keep(enqueue_once(jobs, name, sending.id, own, send))
        elif key:
            holder = await self._deduplication.once(name, key, own, send)
        else:
            await send()
        if holder != own:
            return [self.job(holder, duplicate=True)]
        return [self.job(message["id"], name) for message in messages]

    def child_messages(
        self, name: str, encoded: Sequence[str], ids: Sequence[str], parent: str
    ) -> list[dict[str, Any]]:
        return [{**each, PARENT: parent} for each in self._messages(name, encoded, None, ids)]

    async def finish(self) -> None:
        """Waits for the enqueues whose callers have left."""
        await self._deduplication.finish()
        await self._enqueueing.finish()

    def check(self, name: str, payload: object, sending: Sending) -> None:
        """Raises what `enqueue` would for this payload, delay and key, and sends nothing."""
        [message] = self._messages(name, [self._encode(name, payload)], sending.ordering_key)
        self.queue.driver.check(message, sending.delay, sending.ordering_key)

    async def _debounce(
        self, debounce: Debounce, messages: Sequence[dict[str, Any]]
    ) -> list[Job[Any]]:
        def send(message: dict[str, Any], delay: timedelta) -> Awaitable[None]:
            return self._send([message], Sending(delay=delay))

        for message in messages:
            debounce.entry_for(message["data"])
            self.queue.driver.check(message, debounce.period, None)
        jobs = []
        for message in messages:
            # Ids of one enqueue would share a note, and these are sent one by one.
            [job_id] = new_job_ids(self._runtime.now_ms(), 1)
            holder = await debounce.enqueue({**message, "id": job_id}, send)
            jobs.append(self.job(holder, debounce.task))
        return jobs

    def _encode(self, name: str, payload: object) -> str:
        known = self.by_name.get(name)
        return known.encode(payload) if known else encode_undeclared(payload)

    def _messages(
        self, name: str, encoded: Sequence[str], ordering_key: str | None, ids: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        shared = first_attempt(self._runtime) | {
            "task_name": name,
            "trace_context": current_trace(),
        }
        shared |= {"base_url": self._origin(), "ordering_key": or_missing(ordering_key)}
        if self.jobs_of(name):
            ids = ids or new_job_ids(self._runtime.now_ms(), len(encoded))
        else:
            ids = [new_id() for _ in encoded]
        return [
            write_message(TaskMessage, type="task", id=id, data=data, **shared)
            for id, data in zip(ids, encoded, strict=True)
        ]

    async def _send(self, messages: Sequence[dict[str, Any]], sending: Sending) -> None:
        key, priority = sending.ordering_key, sending.priority

        def send_numbered(as_new_jobs: bool = False) -> Awaitable[Sequence[int]]:
            delay = sending.wait(self._runtime.now_ms()) or None
            return self.queue.driver.enqueue(
                messages, delay=delay, ordering_key=key, priority=priority, as_new_jobs=as_new_jobs
            )

        if jobs := self.jobs_of(messages[0]["taskName"]):
            from fedify_netlify.jobs.enqueueing import enqueue_jobs

            wait = sending.wait(self._runtime.now_ms())
            await self._enqueueing.keep(enqueue_jobs(jobs, messages, wait, send_numbered))
        elif priority is not None or sending.at is not None:
            await send_numbered()
        else:
            await self.queue.enqueue_many(messages, delay=sending.delay, ordering_key=key)

    def name_of(self, task: str | Callable[..., Any]) -> str:
        if not callable(task):
            check_name(task, 'enqueue_task("resize", payload)')
            return task
        for name, known in self.by_name.items():
            if getattr(task, "_definition", None) is known:
                return name
        task = getattr(getattr(task, "_definition", None), "function", task)
        for name, known in self.by_name.items():
            if task in (known.function, getattr(known.function, "__wrapped__", None)):
                return name
        raise ValueError("That function is not a task of this federation. Pass the task's name.")
