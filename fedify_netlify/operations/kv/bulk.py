"""Works on many entries at once, at a request rate, and stops with its counts true."""

import asyncio
import math
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from fedify_netlify.concurrency import loops
from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.core.kv import KvKey
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import (
    AuthenticationError,
    ConfigError,
    FedifyNetlifyError,
    MissingCredentialsError,
    OutcomeUnknownError,
    ServiceError,
)
from fedify_netlify.generated.models.kv_report import BulkReport, Finding, Findings, TransferReport

T = TypeVar("T")

WIDTH = 32
_MOST_EXAMPLES = 1000
MAX_FAILURES_IN_A_ROW = 25
_HOPELESS = (AuthenticationError, ConfigError, MissingCredentialsError)


class Bulk:
    """One operation's requests. `failed` collects the entries that it could not read or write."""

    def __init__(
        self, failed: Findings, requests_per_minute: float | None, runtime: Runtime | None
    ) -> None:
        if requests_per_minute is not None and not requests_per_minute > 0:
            raise ValueError("requests_per_minute is a positive number, or math.inf for no limit.")
        self.requests_per_minute = requests_per_minute
        self.runtime = runtime or Runtime()
        self._failed = failed
        self._failures_in_a_row = 0
        self._due: dict[str, float] = {}
        self._turn = asyncio.Lock()
        self._waiting: set[asyncio.Task[object] | None] = set()
        self._stopping = False

    async def pace(self, service: str, requests: int, per_minute: float) -> None:
        """Waits until a service may get more requests. They are spaced evenly."""
        if per_minute == math.inf:
            return
        if self._stopping:
            raise asyncio.CancelledError
        clock, task = self.runtime.clock, asyncio.current_task()
        self._waiting.add(task)
        try:
            async with self._turn:
                due, now = self._due.get(service, -math.inf), clock.now()
                if due > now:
                    await clock.sleep(due - now)
                self._due[service] = max(due, now) + requests * 60 / per_minute
        finally:
            self._waiting.discard(task)

    async def each(
        self, items: Iterable[T] | AsyncIterable[T], work: Callable[[T], Awaitable[None]]
    ) -> None:
        """After an error or a cancellation, requests under way are still seen to their end."""
        running: set[asyncio.Future[None]] = set()

        async def reap(limit: int) -> None:
            while len(running) > limit:
                done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    running.remove(task)
                    task.result()

        try:
            async for item in items if isinstance(items, AsyncIterable) else loops.each(items):
                running.add(asyncio.ensure_future(work(item)))
                await reap(WIDTH - 1)
            await reap(0)
        except BaseException:
            self._stopping = True
            for task in filter(None, self._waiting):
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
            raise

    @contextmanager
    def attempt(self, key: KvKey) -> Iterator[None]:
        """Notes one entry's failure and goes on, unless the others would fail too."""
        try:
            yield
        except (FedifyNetlifyError, ValueError) as error:
            add_finding(self._failed, key, str(error))
            if isinstance(error, _HOPELESS):
                raise
            self._failures_in_a_row += isinstance(error, (ServiceError, OutcomeUnknownError))
            if self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
                raise ServiceError(
                    f"Gave up after {MAX_FAILURES_IN_A_ROW} entries in a row failed: {error}"
                ) from error
        else:
            self._failures_in_a_row = 0


@contextmanager
def carrying_out(report: BulkReport) -> Iterator[None]:
    """Once things have changed, an error goes into the report, beside the counts."""
    try:
        yield
    except (FedifyNetlifyError, OSError) as error:
        report.error = str(error)
    else:
        report.finished = True
        report.ok = not (report.failed or (isinstance(report, TransferReport) and report.changed))


def add_finding(findings: Findings, key: KvKey, reason: str) -> None:
    findings.count += 1
    if len(findings.examples) < _MOST_EXAMPLES:
        findings.examples.append(Finding(key=list(key), reason=reason))


class StageProgress:
    """Tells a progress callback of each entry of one stage."""

    def __init__(self, progress: OnProgress | None, stage: str, total: int | None = None) -> None:
        self._progress = progress
        self._stage = stage
        self._total = total
        self._done = 0
        self.advance(0)

    def advance(self, entries: int = 1) -> None:
        self._done += entries
        if self._progress:
            self._progress(self._stage, self._done, self._total)
