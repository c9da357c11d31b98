"""Steps, sleeps, waits for events and progress. All of it runs on the job's event loop."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.core.durations import Duration, as_timedelta, milliseconds, time_until
from fedify_netlify.core.secrets import storable
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.models.job_record import JobRecord, StoredProgress, StoredStep
from fedify_netlify.invocation.user_code import check_name
from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.tasks.codec import Codec
from fedify_netlify.tasks.jobs import records
from fedify_netlify.tasks.jobs.journal import digest_of
from fedify_netlify.tasks.jobs.run import Run

MAX_NAME_LENGTH = 200

_open_step: ContextVar[str | None] = ContextVar("open_step", default=None)


@dataclass
class Step:
    """A call of `ctx.step`. If it is not `recorded`, its caller runs the function, and ends it."""

    run: Run
    stored: StoredStep
    codec: Codec
    end: Callable[[], None] | None

    @property
    def recorded(self) -> bool:
        return self.end is None

    @contextmanager
    def running(self) -> Iterator[None]:
        mark = _open_step.set(self.stored.name)
        try:
            yield
        finally:
            _open_step.reset(mark)

    async def record(self, value: object) -> None:
        data = self.run.encode(self.codec, value, f"step {self.stored.name!r}")
        ended = {"value": data, "ended_at": self.run.runtime.now_ms()}
        self.stored = step = self.stored.model_copy(update=ended)
        await self.run.write(lambda record: records.with_step(record, step, is_new=True))

    def result(self) -> Any:
        """Read from the record even the first time, so that every run sees the same."""
        return _decoded(self.codec, self.stored)


async def begin_step(
    run: Run,
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    task: "asyncio.Task[Any] | None" = None,
) -> Step:
    check_job_name(name, 'ctx.step("charge", charge_card, order)')
    if not callable(function):
        if asyncio.iscoroutine(function):
            function.close()
        raise TypeError(
            'Pass the function and its arguments, as in ctx.step("charge", charge, order).'
        )
    _check_place(run)
    codec = Codec.for_result(f"step {name!r}", function)
    digest = digest_of(function, args, kwargs)
    stored, is_new = run.journal.claim("step", name, digest, run.runtime.now_ms())
    if is_new:
        run.make_way_if_late()
    return Step(run, stored, codec, run.begin(task) if is_new else None)


async def sleep(run: Run, duration: Duration | datetime) -> None:
    now = run.runtime.now_ms()
    if isinstance(duration, datetime):
        duration = time_until(duration, now, "A time to sleep until")
    until = now + _length(duration, "duration")
    _check_place(run)
    wait, is_new = run.journal.claim("sleep", "", "", now)
    if is_new:
        wait = wait.model_copy(update={"until": until})
        await run.write(lambda record: records.with_step(record, wait, is_new=True))
    await _wait_out(run, wait)


async def wait_for(run: Run, name: str, kind: Any, timeout: Duration | None) -> Any:
    check_job_name(name, 'ctx.wait_for("confirmed")')
    if isinstance(kind, (str, timedelta, int, float)):
        raise TypeError(
            "After the name comes the event's type. A timeout is given by name, as in "
            'ctx.wait_for("confirmed", timeout="3d").'
        )
    now = run.runtime.now_ms()
    until = None if timeout is None else now + _length(timeout, "timeout")
    codec = Codec("data", f"event {name!r}", kind)
    _check_place(run)
    wait, is_new = run.journal.claim("event", name, "", now)
    if is_new:
        wait = wait.model_copy(update={"until": or_missing(until)})
    is_over = given(wait.until, math.inf) <= now
    while wait.ended_at is MISSING:
        wait = await _look_for_event(run, wait, is_new=is_new, is_over=is_over)
        if wait.ended_at is MISSING:
            await _wait_out(run, wait)
            is_new, is_over = False, True
    return None if wait.value is MISSING else _decoded(codec, wait)


async def progress(run: Run, done: float, total: float | None, message: str | None) -> None:
    for number in (done, 0 if total is None else total):
        if not isinstance(number, (int, float)) or isinstance(number, bool):
            raise TypeError("done and total are numbers, as in ctx.progress(3, 10).")
        if not 0 <= number < math.inf:
            raise ValueError("done and total are finite numbers from 0.")
    if not isinstance(message, str | None):
        raise TypeError("message is a string.")
    text = or_missing(message and storable(message[:MAX_NAME_LENGTH]))
    await run.report(
        StoredProgress.model_construct(done=done, total=or_missing(total), message=text)
    )


def check_job_name(name: str, example: str) -> None:
    check_name(name, example)
    if len(name) > MAX_NAME_LENGTH or storable(name) != name:
        raise ValueError(f"A name is text of at most {MAX_NAME_LENGTH} characters, with no NUL.")


async def _look_for_event(run: Run, wait: StoredStep, *, is_new: bool, is_over: bool) -> StoredStep:
    """An event moves from the mailbox to the journal in one write, so it is never lost."""
    found = wait

    def look(record: JobRecord) -> JobRecord:
        nonlocal found
        same = (step for step in record.steps if records.identity(step) == records.identity(wait))
        found = next(same, wait)
        if found.ended_at is not MISSING:
            return record
        event = next((event for event in record.events if event.name == wait.name), None)
        if event or is_over:
            value = event.data if event else MISSING
            found = wait.model_copy(update={"ended_at": run.runtime.now_ms(), "value": value})
            record = records.changed(record, events=[e for e in record.events if e is not event])
        elif not is_new:
            return record
        return records.with_step(record, found, is_new=is_new)

    await run.write(look)
    return found


async def _wait_out(run: Run, wait: StoredStep) -> None:
    left = given(wait.until, math.inf) - run.runtime.now_ms()
    if left > records.SHORT_WAIT_MS:
        await run.halt_for(wait)
    if left > 0:
        run.make_way_if_late()
        end = run.begin(asyncio.current_task())
        try:
            await run.runtime.clock.sleep(left / 1000)
        finally:
            end()


def _check_place(run: Run) -> None:
    run.check_open()
    if outer := _open_step.get():
        raise DoNotRetry(
            f"The step {outer!r} makes a step or waits, which a replay would skip. Call its "
            "function directly, and not as a step."
        )


def _length(duration: Duration, name: str) -> int:
    length = as_timedelta(duration, name)
    if length > timedelta(days=36_500):
        raise ValueError(f"{name} is over 100 years.")
    return max(0, milliseconds(length))


def _decoded(codec: Codec, step: StoredStep) -> Any:
    try:
        return codec.decode(given(step.value, ""))
    except TaskDataError as error:
        raise DoNotRetry(str(error)) from None
