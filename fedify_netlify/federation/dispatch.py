"""Hands a queued message to what runs its type, and says what its `ctx` holds."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from fedify_netlify.core.messages import read_message
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.federation.fediverse import Fediverse
from fedify_netlify.generated.models.message import (
    FanoutMessage,
    InboxMessage,
    OutboxMessage,
    TaskMessage,
)
from fedify_netlify.invocation.attempts import current_attempt
from fedify_netlify.tasks.registry import Tasks
from fedify_netlify.tasks.running import TaskRunner

if TYPE_CHECKING:
    from fedify_netlify.jobs.history.scheduler import Scheduler

Fields = dict[str, Any]
"""Those of a Context that differ from one message to the next."""


class MessageHandlers:
    """`call(fields, function, *arguments)` calls a function of the user's, with its context."""

    def __init__(
        self, tasks: Tasks, fediverse: Fediverse, call: Callable[..., Awaitable[Any]]
    ) -> None:
        self.runner = TaskRunner(tasks, self._call_for_task)
        self._fediverse = fediverse
        self._call = call

    async def run(self, data: Any, message: Mapping[str, Any]) -> None:
        call_hook = partial(self._call_hook, data)
        match message.get("type") if isinstance(message, Mapping) else None:
            case "task":
                await self.runner.run(data, message)
            case "outbox":
                outbox = read_message(OutboxMessage, message)
                await self._fediverse.delivery.run_outbox(outbox, _attempt(outbox), call_hook)
            case "fanout":
                fanout = read_message(FanoutMessage, message)
                await self._fediverse.delivery.run_fanout(fanout, call_hook)
            case "inbox":
                inbox = read_message(InboxMessage, message)
                fields = _fields(data, inbox) | {"recipient": inbox.identifier, "_received": inbox}
                call = partial(self._call, fields)
                await self._fediverse.listeners.receive(inbox, call, is_retry=_attempt(inbox) > 0)
            case other:
                raise DoNotRetry(f"Nothing handles a message of the type {str(other)[:40]!r}.")

    async def _call_hook(
        self, data: Any, message: OutboxMessage, hook: Callable[..., Any], argument: Any
    ) -> Any:
        return await self._call(_fields(data, message), hook, argument)

    async def _call_for_task(
        self, data: Any, task: TaskMessage, job: "Scheduler | None", *call: Any
    ) -> Any:
        fields = _fields(data, task) | {"task": task.task_name}
        if job:
            run = job.run
            fields |= {"_job": job, "attempt": task.attempt + run.attempt, "message_id": run.job_id}
        return await self._call(fields, *call)


def _fields(data: Any, message: TaskMessage | OutboxMessage | InboxMessage) -> Fields:
    return {
        "data": data,
        "attempt": _attempt(message),
        "message_id": message.id,
        "base_url": message.base_url,
    }


def _attempt(message: TaskMessage | OutboxMessage | InboxMessage) -> int:
    attempt = current_attempt.get()
    return message.attempt + (attempt.number if attempt else 0)
