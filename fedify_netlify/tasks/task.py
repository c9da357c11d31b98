"""What `federation.task` returns: the function, with typed ways to enqueue it."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable
from datetime import datetime
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypedDict, Unpack, overload

from typing_extensions import TypeVar

from fedify_netlify.concurrency import bridge
from fedify_netlify.concurrency.awaiting import must_be_awaited
from fedify_netlify.concurrency.blocking import Facade, HasBlockingForm, is_batch
from fedify_netlify.core.durations import Duration
from fedify_netlify.payloads.task_definition import TaskDefinition
from fedify_netlify.tasks.registry import Sending, Tasks

if TYPE_CHECKING:
    from fedify_netlify.jobs.handle import BlockingJob, Job

P = TypeVar("P")
R = TypeVar("R")
# What calling the function returns: its result, or a coroutine.
C = TypeVar("C", default=Any)


class BatchOptions(TypedDict, total=False):
    delay: Duration | None
    at: datetime | None
    priority: int | None
    ordering_key: str | None


class Options(BatchOptions, total=False):
    deduplication_key: str | None
    id: str | None


class _Function(Generic[P, R, C]):
    """It has its function's name and docstring, and calling it calls that function."""

    name: str
    __name__: str
    __qualname__: str

    def __init__(self, tasks: Tasks, definition: TaskDefinition) -> None:
        update_wrapper(self, definition.function)
        self.name = definition.name
        self._tasks = tasks
        self._definition = definition

    def __repr__(self) -> str:
        return f"<Task {self.name!r}>"

    @overload
    def __call__(self: _Function[None, R, C], ctx: Any, /) -> C: ...
    @overload
    def __call__(self, ctx: Any, payload: P, /, *args: Any, **kwargs: Any) -> C: ...
    @overload
    def __call__(self, /, ctx: Any, **kwargs: Any) -> C: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._definition.function(*args, **kwargs)


class Task(_Function[P, R, C], HasBlockingForm):
    """A registered function, as `Task[Payload, Result]`. Calling it runs the function itself."""

    @overload
    async def enqueue(self: Task[None, R, C], **options: Unpack[Options]) -> Job[R]: ...
    @overload
    async def enqueue(self, payload: P, **options: Unpack[Options]) -> Job[R]: ...
    @must_be_awaited
    async def enqueue(self, payload: Any = None, **options: Unpack[Options]) -> Job[R]:
        """Asks for the task to be run, and returns its job at once.

        Takes `delay` or `at`, `priority`, `ordering_key`, and `deduplication_key` or `id`.

        If that key or id is taken, nothing is enqueued, and the job is the one that took it. An id
        stays taken for as long as its job's record is kept.
        """
        return (await self._tasks.enqueue(self.name, [payload], Sending(**options)))[0]

    @must_be_awaited
    async def enqueue_many(
        self, payloads: Iterable[P], **options: Unpack[BatchOptions]
    ) -> list[Job[R]]:
        """Checks every payload, and then enqueues a job for each."""
        return await self._tasks.enqueue(self.name, payloads, Sending(**options))

    def job(self, id: str) -> Job[R]:
        """The job with this id, typed by its result. Another task's job is not found."""
        return self._tasks.job(id, self.name)

    @property
    def blocking(self) -> BlockingTask[P, R, C]:
        """The same task without `await`, for plain functions."""
        return BlockingTask(self)


class BlockingTask(_Function[P, R, C], Facade[Task[P, R, C]]):
    """A Task without `await`."""

    def __init__(self, task: Task[P, R, C]) -> None:
        super().__init__(task._tasks, task._definition)
        self.asynchronous = task

    @overload
    def enqueue(self: BlockingTask[None, R, C], **options: Unpack[Options]) -> BlockingJob[R]: ...
    @overload
    def enqueue(self, payload: P, **options: Unpack[Options]) -> BlockingJob[R]: ...
    def enqueue(self, payload: Any = None, **options: Unpack[Options]) -> BlockingJob[R]:
        """See the async method."""
        task = self.asynchronous
        return bridge.wait(lambda: task.enqueue(payload, **options), self._tasks.queue).blocking

    def enqueue_many(
        self, payloads: Iterable[P], **options: Unpack[BatchOptions]
    ) -> list[BlockingJob[R]]:
        """See the async method."""
        # Never read on the loop: an iterable may hold a database cursor.
        task, read = self.asynchronous, list(payloads) if is_batch(payloads) else payloads
        jobs = bridge.wait(lambda: task.enqueue_many(read, **options), self._tasks.queue)
        return [job.blocking for job in jobs]

    def job(self, id: str) -> BlockingJob[R]:
        """See the async method."""
        return self.asynchronous.job(id).blocking


_Async = Coroutine[Any, Any, R]


class TaskDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[[Any, P], _Async[R]], /) -> Task[P, R, _Async[R]]: ...
    @overload
    def __call__(self, function: Callable[[Any, P], R], /) -> Task[P, R, R]: ...
    @overload
    def __call__(self, function: Callable[[Any], _Async[R]], /) -> Task[None, R, _Async[R]]: ...
    @overload
    def __call__(self, function: Callable[[Any], R], /) -> Task[None, R, R]: ...


class BlockingTaskDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[[Any, P], _Async[R]], /
    ) -> BlockingTask[P, R, _Async[R]]: ...
    @overload
    def __call__(self, function: Callable[[Any, P], R], /) -> BlockingTask[P, R, R]: ...
    @overload
    def __call__(
        self, function: Callable[[Any], _Async[R]], /
    ) -> BlockingTask[None, R, _Async[R]]: ...
    @overload
    def __call__(self, function: Callable[[Any], R], /) -> BlockingTask[None, R, R]: ...


def function_of(task: Callable[..., Any]) -> Callable[..., Any]:
    return task._definition.function if isinstance(task, _Function) else task
