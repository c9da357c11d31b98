"""Takes an attempt through the host's middleware and its stages, to the user's federation."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol
from weakref import WeakValueDictionary

from fedify_netlify.concurrency.blocking import unwrap
from fedify_netlify.core.events import WorkloadEvent, current_event
from fedify_netlify.core.messages import CHUNK_TASK
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.invocation import sentry
from fedify_netlify.invocation.attempts import (
    Attempt,
    Middleware,
    Next,
    Stage,
    current_attempt,
    layers_of,
    outcome_of_code,
    through,
    within_deadline,
)
from fedify_netlify.invocation.django_care import with_fresh_connections
from fedify_netlify.invocation.exits import contained
from fedify_netlify.invocation.outcomes import Failure, Outcome, Result
from fedify_netlify.invocation.tracing import traced
from fedify_netlify.invocation.user_code import accepts, call_user
from fedify_netlify.text.secrets import guarded

_NO_ATTEMPT_LEFT = "it has no attempt left, and its last one was killed or never reported"


class StageSource(Protocol):
    def defines(self, queue: object, message: Mapping[str, Any]) -> bool:
        """Whether it has this message's task, on this very queue."""

    def definitions(self) -> tuple[str, dict[str, str]]:
        """Its queue's event name, if it has one, and each task's module."""

    def stage_for(self, attempt: Attempt, data: Callable[[], Awaitable[Any]]) -> Stage: ...


stage_sources: "WeakValueDictionary[int, StageSource]" = WeakValueDictionary()
"""Those of the federations in this process, by the id of each."""


class Processor:
    """`federation` has `process_queued_task`, or is a factory called with each event."""

    def __init__(
        self,
        federation: Any,
        context_data: Any = None,
        middleware: Sequence[Middleware] = (),
        queue: object = None,
    ) -> None:
        if not callable(federation) and not hasattr(federation, "process_queued_task"):
            raise TypeError(
                "federation must have a process_queued_task method, or be a function that "
                "returns such an object."
            )
        self._federation = federation
        self._context_data = context_data
        self._middleware = tuple(middleware)
        self._queue = queue

    async def run(self, attempt: Attempt, runtime: Runtime, gate: Stage | None = None) -> Outcome:
        async def run_stages(federation: Any, stage: Stage, attempt: Attempt) -> Outcome:
            stages = [stage, gate] if gate else [stage]
            layers = [*layers_of(stages), _observed]
            layers.insert(len(stages), _within_its_own_time)
            layers.insert(1, _unless_out_of_attempts)
            code = partial(self._call, federation)
            return await through(layers, partial(within_deadline, code))(attempt)

        return await self._with_stage(attempt, runtime.middleware, run_stages)

    async def tell(
        self, attempt: Attempt, news: Callable[[Stage], Awaitable[Outcome | None]]
    ) -> Outcome | None:
        """For a message that does not run in this invocation. Gives what its stage answers."""
        if attempt.message.get("type") != "task":
            return None
        answers: list[Outcome | None] = []

        async def tell_stage(federation: Any, stage: Stage, attempt: Attempt) -> Outcome:
            answers.append(await news(stage))
            return Result()

        await self._with_stage(attempt, (), tell_stage)
        return next(iter(answers), None)

    async def _with_stage(
        self,
        attempt: Attempt,
        hosts: Sequence[Middleware],
        work: Callable[[Any, Stage, Attempt], Awaitable[Outcome]],
    ) -> Outcome:
        async def find_stage(attempt: Attempt) -> Outcome:
            current_event.set(attempt.event)
            try:
                async with asyncio.timeout_at(attempt.deadline):
                    found = await outcome_of_code(self._own_federation, attempt)
            except TimeoutError:
                return Failure("the factory of its federation took all its time", timed_out=True)
            if not isinstance(found, Result):
                return found
            return await work(found.value, self._stage_of(found.value, attempt), attempt)

        layers = (*hosts, *self._middleware)
        # In a task of its own, so that what the user's code sets in its context stays there.
        with sentry.own_scope(attempt.message):
            return await asyncio.ensure_future(contained(through(layers, find_stage)(attempt)))

    def _stage_of(self, federation: Any, attempt: Attempt) -> Stage:
        """An object of the user's that passes messages on to a Federation gets that one's."""
        source = stage_sources.get(id(federation))
        if source is None:
            newest_first = reversed([*stage_sources.copy().values()])
            source = next(
                (s for s in newest_first if s.defines(self._queue, attempt.message)), None
            )
        data = partial(self._own_context_data, attempt.event)
        return source.stage_for(attempt, data) if source else Stage()

    async def _call(self, federation: Any, attempt: Attempt) -> Any:
        current_attempt.set(attempt)
        context_data = await self._own_context_data(attempt.event)
        return await call_user(
            federation.process_queued_task, context_data, guarded(attempt.message)
        )

    async def _own_federation(self, attempt: Attempt) -> Any:
        federation = self._federation
        if inspect.isclass(federation) or not hasattr(federation, "process_queued_task"):
            federation = await _made_by(federation, attempt.event)
        return unwrap(federation)

    async def _own_context_data(self, event: WorkloadEvent) -> Any:
        data = self._context_data
        return await _made_by(data, event) if callable(data) else data


async def _made_by(factory: Callable[..., Any], event: WorkloadEvent) -> Any:
    """Calls a factory with the event, or with nothing if it takes nothing.

    It runs on the loop, to whose thread a session or connection that it makes may be bound.
    """
    made = factory(event) if accepts(factory, 1) else factory()
    return await made if inspect.isawaitable(made) else made


async def _unless_out_of_attempts(attempt: Attempt, call_next: Next) -> Outcome:
    """The platform retries a killed invocation by its own limit, which may be another task's."""
    if attempt.retries < min(attempt.number, attempt.policy.max_retries):
        return Failure(_NO_ATTEMPT_LEFT, permanent=True)
    return await call_next(attempt)


async def _within_its_own_time(attempt: Attempt, call_next: Next) -> Outcome:
    """A long task's timeout stands for its function's limit, so a job goes on in a new invocation
    before that cuts a step short."""
    if attempt.event.takes == "long":
        end = asyncio.get_running_loop().time() + attempt.timeout
        attempt = replace(attempt, deadline=min(attempt.deadline, end))
    return await call_next(attempt)


async def _observed(attempt: Attempt, call_next: Next) -> Outcome:
    """Innermost, so that a message that only waits gets no span."""
    run: Callable[[], Awaitable[Outcome]] = partial(call_next, attempt)
    # A chunk's children would inherit its thread, and close one connection under each other.
    if attempt.message.get("taskName") != CHUNK_TASK:
        run = partial(with_fresh_connections, run)
    return await traced(attempt.message, attempt.number, run)
