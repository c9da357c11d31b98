"""The tasks of one queue: registering, enqueueing and running them."""

from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel

from fedify_netlify.core.durations import Duration
from fedify_netlify.core.messages import first_attempt, new_id, write_message
from fedify_netlify.core.queue import MessageQueue, check_options
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.traces import current_trace
from fedify_netlify.core.wire import or_missing
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.models.message import TaskMessage
from fedify_netlify.invocation.user_code import check_name
from fedify_netlify.tasks.deduplication import Deduplication, check_deduplication_key
from fedify_netlify.tasks.definition import TaskDefinition, encode_undeclared


class Tasks:
    """`origin` gives the application's address, which each message carries."""

    def __init__(
        self,
        queue: MessageQueue,
        deduplication: Deduplication,
        origin: Callable[[], str],
        runtime: Runtime,
    ) -> None:
        self.by_name: dict[str, TaskDefinition] = {}
        self._queue = queue
        self._deduplication = deduplication
        self._origin = origin
        self._runtime = runtime

    def add(self, name: str, function: Callable[..., Any]) -> None:
        if name in self.by_name:
            raise ValueError(f"There is a task {name!r} already.")
        self.by_name[name] = TaskDefinition(name, function)

    def named(self, name: str) -> TaskDefinition:
        """For a consumer."""
        if name in self.by_name:
            return self.by_name[name]
        nearest = get_close_matches(name[:200], self.by_name, n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "Define it with @federation.task."
        raise DoNotRetry(f"The consumer has no task {name[:200]!r}. {hint}")

    async def enqueue(
        self,
        task: str | Callable[..., Any],
        payloads: Iterable[object],
        *,
        delay: Duration | None,
        ordering_key: str | None,
        deduplication_key: str | None,
    ) -> bool:
        name = self._name_of(task)
        if isinstance(payloads, (str, bytes, Mapping, BaseModel)):
            raise TypeError("enqueue_task_many takes a list of payloads. Use enqueue_task.")
        check_options(delay, ordering_key)
        if deduplication_key is not None:
            check_deduplication_key(deduplication_key)
        encode = self.by_name[name].encode if name in self.by_name else encode_undeclared
        encoded = [encode(payload) for payload in payloads]
        if not encoded:
            return False
        if deduplication_key and len(encoded) > 1 and not self._queue.atomic_enqueue_many:
            raise TypeError(
                "One deduplication key cannot cover several tasks, since this queue may take only "
                "some of them. Enqueue each with its own key, or one task that enqueues the rest."
            )
        shared = first_attempt(self._runtime) | {
            "task_name": name,
            "trace_context": current_trace(),
        }
        shared |= {"base_url": self._origin(), "ordering_key": or_missing(ordering_key)}
        messages = [
            write_message(TaskMessage, type="task", id=new_id(), data=data, **shared)
            for data in encoded
        ]

        async def send() -> None:
            await self._queue.enqueue_many(messages, delay=delay, ordering_key=ordering_key)

        if deduplication_key:
            return await self._deduplication.once(deduplication_key, send)
        await send()
        return True

    def _name_of(self, task: str | Callable[..., Any]) -> str:
        if not callable(task):
            check_name(task, 'enqueue_task("resize", payload)')
            return task
        for name, known in self.by_name.items():
            if task in (known.function, getattr(known.function, "__wrapped__", None)):
                return name
        raise ValueError("That function is not a task of this federation. Pass the task's name.")
