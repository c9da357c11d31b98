"""A chunk: the job that runs up to 250 of a map's children, so that they share invocations.

It takes two steps in each invocation. The first records that children are about to start, and the
second what became of them. If a later run finds the first without the second, a kill came between,
and any child may be its cause. So each that is left gets an event of its own.
"""

import asyncio
from collections.abc import Generator
from contextvars import copy_context
from functools import partial
from typing import Any

from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.messages import CHUNK, PARENT
from fedify_netlify.core.wire import given, read_stored
from fedify_netlify.generated.models.job_record import Chunk, ChunkReport
from fedify_netlify.invocation.attempts import Attempt
from fedify_netlify.jobs import records
from fedify_netlify.jobs.context import follow
from fedify_netlify.jobs.family import RUN_STEP, places_left, wait_for_end
from fedify_netlify.jobs.history import requests
from fedify_netlify.jobs.history.origins import Project
from fedify_netlify.jobs.history.results import store_result
from fedify_netlify.jobs.history.scheduler import Scheduler
from fedify_netlify.jobs.run import Run
from fedify_netlify.tasks.inline import InlineRuns
from fedify_netlify.tasks.registry import Tasks

# The parent gathers a chunk's results in one step. The others it reads from their own records.
_RESULT_BYTES = 40_000
# While others keep the limit full, it tries in so many invocations at once, and then once a
# minute. In the end its children join the limit's line, where they get their turn.
_EAGER_ROUNDS, _MOST_IDLE_ROUNDS = 3, 8


async def run_chunk(tasks: Tasks, attempt: Attempt) -> None:
    run: Run = attempt.job
    scheduler = Scheduler(run, run.history, Project(run_chunk), "chunk")
    report = await scheduler.execute(partial(follow, scheduler, _Chunk(tasks, attempt).program()))
    if not run.is_halted:
        run.result = store_result(report.to_wire(), None, run.jobs)


class _Chunk:
    def __init__(self, tasks: Tasks, attempt: Attempt) -> None:
        self._tasks, self._attempt = tasks, attempt
        self._run: Run = attempt.job
        self._chunk = read_stored(Chunk, attempt.message[CHUNK], "A chunk")
        self._report = ChunkReport(results={}, detached=[])
        # Taken outside the job's code, so that no child counts as one of its branches or steps.
        self._context = copy_context()

    def program(self) -> Generator[Any, Any, ChunkReport]:
        run, report, waited_ms = self._run, self._report, 0
        while (after := given(self._chunk.after, None)) and (
            yield from wait_for_end(run, "watch", "", after, waited_ms)
        ):
            waited_ms = 2 * waited_ms or 10 * 60_000
        idle_rounds = 0
        while left := places_left(len(self._chunk.ids), report):
            begin = requests.own_step("begin", self._begin)
            begin.subject = records.PLAN_MARK
            was_cut_short = (yield begin) != run.token or run.has_failed
            work = partial(self._round, left, idle_rounds < _MOST_IDLE_ROUNDS and not was_cut_short)
            news = ChunkReport.from_wire((yield requests.own_step(RUN_STEP, work)))
            report.results |= news.results
            report.detached += news.detached
            is_idle = not (news.results or news.detached) and news.resume_at != 0
            idle_rounds = idle_rounds + 1 if is_idle else 0
            if resume_at := given(news.resume_at, 0):
                yield requests.sleep(instant_of(resume_at), run.now())
            elif idle_rounds > _EAGER_ROUNDS:
                yield requests.sleep("1m", run.now())
        return report

    async def _begin(self) -> str:
        return self._run.token

    async def _round(self, left: list[int], shares: bool) -> dict[str, Any]:
        chunk, parent = self._chunk, self._attempt.message[PARENT]
        messages = self._tasks.child_messages(chunk.task, chunk.payloads, chunk.ids, parent)

        timeout = self._tasks.timeouts.get(chunk.task)
        runs = InlineRuns(self._attempt, messages, timeout)
        if not (shares and runs.are_possible):
            return (await runs.detach(left)).to_wire()
        running = runs.run(left, len(self._report.results))
        news = await asyncio.create_task(running, context=self._context.copy())
        room = _RESULT_BYTES - sum(map(_size, self._report.results.values()))
        for place, result in list(news.results.items()):
            if (room := room - _size(result)) < 0:
                del news.results[place]
                news.detached.append(int(place))
        self._run.make_way()
        return news.to_wire()


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
