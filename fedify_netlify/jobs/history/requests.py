"""Checks what the code passes to `ctx`, and makes a call of it."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from typing import Any

from fedify_netlify.core.durations import Duration, as_timedelta, milliseconds, time_until
from fedify_netlify.core.wire import or_missing
from fedify_netlify.generated.models.job_record import StoredProgress
from fedify_netlify.invocation.user_code import check_name
from fedify_netlify.jobs.history.calls import Call, EventCall, StepCall
from fedify_netlify.jobs.history.digests import digest_of, subject_of
from fedify_netlify.jobs.history.reach import held_by, unwrapped
from fedify_netlify.payloads.codec import Codec
from fedify_netlify.text.secrets import storable

MAX_NAME_LENGTH = 200
MAX_PROGRESS_LENGTH = 4000


def step(name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StepCall:
    check_job_name(name, 'ctx.step("charge", charge_card, order)')
    if not callable(function):
        if asyncio.iscoroutine(function):
            function.close()
        raise TypeError(
            'Pass the function and its arguments, as in ctx.step("charge", charge, order).'
        )
    function_itself, all_args, all_kwargs = unwrapped(function, args, kwargs)
    held = held_by(function_itself)
    subject = subject_of(held)
    return StepCall(
        kind="step",
        name=name,
        digest=digest_of(function_itself, all_args, all_kwargs, subject),
        subject=subject,
        function=function,
        args=args,
        kwargs=kwargs,
        reach={str(n): value for n, value in enumerate(all_args)} | all_kwargs | held,
    )


def own_step(name: str, work: Callable[[], Awaitable[Any]], digest: str = "") -> StepCall:
    """One that this package makes for a job. It has no arguments to check or to watch."""

    async def step():  # type: ignore[no-untyped-def]
        # An annotation would have its result validated.
        return await work()

    return StepCall(
        kind="step", name=name, digest=digest, function=step, args=(), kwargs={}, reach={}
    )


def sleep(duration: Duration | datetime, now: int) -> Call:
    if isinstance(duration, datetime):
        length = _length(time_until(duration, now, "A time to sleep until"), "duration")
        return Call(kind="sleep", digest="until", until=now + length)
    length = _length(duration, "duration")
    return Call(kind="sleep", digest=str(length), until=now + length)


def wait_for(name: str, kind: Any, timeout: Duration | None, now: int) -> EventCall:
    check_job_name(name, 'ctx.wait_for("confirmed")')
    if isinstance(kind, (str, timedelta, int, float)):
        raise TypeError(
            "After the name comes the event's type. A timeout is given by name, as in "
            'ctx.wait_for("confirmed", timeout="3d").'
        )
    until = None if timeout is None else now + _length(timeout, "timeout")
    codec = Codec("data", f"event {name!r}", kind)
    return EventCall(kind="event", name=name, until=until, codec=codec)


def progress(done: float, total: float | None, message: str | None) -> StoredProgress:
    for number in (done, 0 if total is None else total):
        if not isinstance(number, (int, float)) or isinstance(number, bool):
            raise TypeError("done and total are numbers, as in ctx.progress(3, 10).")
        if not 0 <= number < math.inf:
            raise ValueError("done and total are finite numbers from 0.")
    if not isinstance(message, str | None):
        raise TypeError("message is a string.")
    if message and len(message) > MAX_PROGRESS_LENGTH:
        raise ValueError(f"A progress message has at most {MAX_PROGRESS_LENGTH:,} characters.")
    text = or_missing(message and storable(message))
    return StoredProgress.model_construct(done=done, total=or_missing(total), message=text)


def check_job_name(name: str, example: str) -> None:
    check_name(name, example)
    if len(name) > MAX_NAME_LENGTH or storable(name) != name:
        raise ValueError(f"A name is text of at most {MAX_NAME_LENGTH} characters, with no NUL.")


def _length(duration: Duration, name: str) -> int:
    length = as_timedelta(duration, name)
    if length > timedelta(days=36_500):
        raise ValueError(f"{name} is over 100 years.")
    return max(0, milliseconds(length))
