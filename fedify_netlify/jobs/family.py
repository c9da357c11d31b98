"""What a job's end means for those that wait for it, and a parent's cancel for its children."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.messages import CHUNK
from fedify_netlify.core.wire import given, read_stored
from fedify_netlify.durable.job_ids import seeded_job_ids
from fedify_netlify.errors import JobNotFoundError, PayloadTooLargeError
from fedify_netlify.generated.models.job_record import (
    ChildPlan,
    ChunkReport,
    HistoryEntry,
    JobRecord,
)
from fedify_netlify.jobs import records
from fedify_netlify.jobs.handle import Job
from fedify_netlify.jobs.history import requests
from fedify_netlify.jobs.history.calls import Call
from fedify_netlify.jobs.history.results import plain_result
from fedify_netlify.jobs.run import Run
from fedify_netlify.jobs.store import JobEntry, Jobs
from fedify_netlify.jobs.waking import send_wake_up

RUN_STEP = "run"
"""The step in which a chunk runs children."""
_FIRST_LOOK_MS = 5 * 60_000


class Planned:
    """The jobs of one plan."""

    def __init__(self, plan: ChildPlan) -> None:
        count = len(plan.items.split())
        ids = seeded_job_ids(plan.children_at, plan.seed, count + len(plan.chunks))
        self.children = ids[:count]
        self.chunks = dict(zip(ids[count:], plan.chunks, strict=True))
        chunked = {place for chunk in plan.chunks for place in chunk.places}
        self.alone = [place for place in range(count) if place not in chunked]
        """The places of the children that are in no chunk."""

    def members(self) -> dict[str, list[str]]:
        """By each job that the parent starts: the children in it, if it is a chunk."""
        return {self.children[place]: [] for place in self.alone} | {
            chunk_id: [self.children[place] for place in chunk.places]
            for chunk_id, chunk in self.chunks.items()
        }


def patience_ms(jobs: Jobs) -> int:
    """A child's record must be read before it expires."""
    return jobs.keep_ms // 4


def wait_for_end(
    run: Run, name: str, digest: str, job_id: str, waited_ms: int
) -> Generator[Call, Any, bool]:
    """Waits for another job, but not for ever. False if that had ended already."""
    if not (yield requests.own_step(name, partial(_watch, run, job_id), digest)):
        return False
    wait = timedelta(milliseconds=min(max(waited_ms, _FIRST_LOOK_MS), patience_ms(run.jobs)))
    return (yield requests.wait_for(_end_event(job_id), Any, wait, run.now())) is None


def report_of(chunk: JobRecord | None) -> ChunkReport | None:
    if chunk is None or chunk.result is MISSING:
        return None
    return read_stored(ChunkReport, plain_result(chunk.result), "A chunk's result")


def report_in(history: Iterable[HistoryEntry]) -> ChunkReport:
    """What the recorded invocations of a chunk add up to."""
    report = ChunkReport(results={}, detached=[])
    for entry in history:
        if entry.name == RUN_STEP and entry.outcome is MISSING and entry.value is not MISSING:
            news = read_stored(ChunkReport, plain_result(entry.value), "A chunk's step")
            report.results |= news.results
            report.detached += news.detached
    return report


def places_left(count: int, report: ChunkReport) -> list[int]:
    reported = {*map(int, report.results), *report.detached}
    return [place for place in range(count) if place not in reported]


async def tell_family(entry: JobEntry, ended: JobRecord) -> None:
    """It can be repeated."""
    for watcher in given(ended.watchers, ()):
        # One that cannot be told looks again by itself.
        with suppress(JobNotFoundError, PayloadTooLargeError):
            await Job(watcher, entry.jobs).send(_end_event(ended.id))
    if ended.state == "done" or not records.may_have_children(ended):
        return
    if ended.state == "failed":
        await read_each(partial(_wake_stranded, entry.jobs), await _perhaps_unsent(entry, ended))
        return
    if CHUNK in ended.message:
        await _cancel_each(entry.jobs, ended.message[CHUNK]["ids"])
        return
    # From the last, since a chunk's end starts the next of its line.
    for members in reversed([*_started_by(await entry.history())]):
        await _cancel_each(entry.jobs, reversed(members))
        for chunk_id, ids in members.items():
            chunk = await entry.jobs.seen(chunk_id) if ids else None
            # One that is cancelled sees to its own children.
            if ids and (chunk is None or chunk.state in ("done", "failed")):
                await _cancel_each(entry.jobs, _unreported(ids, chunk))


async def _perhaps_unsent(entry: JobEntry, failed: JobRecord) -> list[str]:
    """The jobs that it may have given a record, and no event."""
    if CHUNK in failed.message:
        return list(failed.message[CHUNK]["ids"])
    history = await entry.history()
    plans = list(_started_by(history))
    starts = [each for each in history if each.subject == records.START_MARK]
    sent = sum(each.ended_at is not MISSING and each.outcome is MISSING for each in starts)
    started = {job_id: ids for members in plans for job_id, ids in members.items()}
    # A parent also sends the children that a failed chunk has left.
    chunks = await read_each(entry.jobs.seen, [job_id for job_id in started if started[job_id]])
    left = [i for chunk in chunks if chunk and chunk.state == "failed" for i in started[chunk.id]]
    return [*started, *left] if sent < len(plans) else left


async def _wake_stranded(jobs: Jobs, job_id: str) -> None:
    """By a wake-up, which does no harm if the job has its own event after all."""
    entry = jobs.entry(job_id)
    found = await entry.read_stored()
    if found and (not records.has_ended(found) or records.lacks_letter(found)):
        await entry.change(lambda record: record and records.without_own_event(record))
        await send_wake_up(jobs, found)


async def count_children(jobs: Jobs, history: Iterable[HistoryEntry]) -> dict[str, int]:
    """By state, of those whose records are kept. One that has not begun has its chunk's."""
    counts = Counter[str]()
    for members in _started_by(history):
        for ids, record in zip(members.values(), await read_each(jobs.seen, members), strict=True):
            if record and not ids:
                counts[record.state] += 1
            elif record:
                counts += await _count_chunk(jobs, ids, record)
    return dict(counts)


async def _count_chunk(jobs: Jobs, ids: list[str], chunk: JobRecord) -> Counter[str]:
    unreported = _unreported(ids, chunk)
    counts = Counter[str](done=len(ids) - len(unreported))
    if records.may_have_children(chunk) or chunk.state == "failed":
        found = await read_each(lambda job_id: jobs.entry(job_id).read_stored(), unreported)
        counts.update(seen.state for each in found if each and (seen := jobs.as_seen(each)))
        unreported = [job_id for job_id, each in zip(unreported, found, strict=True) if not each]
    if chunk.state != "done":
        counts["cancelled" if chunk.state == "cancelled" else "queued"] += len(unreported)
    return counts


def _unreported(ids: list[str], chunk: JobRecord | None) -> list[str]:
    report = report_of(chunk)
    return [ids[place] for place in report.detached] if report else ids


async def _cancel_each(jobs: Jobs, ids: Iterable[str]) -> None:
    async def cancel(job_id: str) -> None:
        with suppress(JobNotFoundError):
            await Job(job_id, jobs).cancel()

    await read_each(cancel, list(ids))


def _started_by(history: Iterable[HistoryEntry]) -> Iterator[dict[str, list[str]]]:
    for entry in history:
        is_marked = entry.subject == records.PLAN_MARK
        stored = plain_result(entry.value) if is_marked and entry.value is not MISSING else None
        # A chunk's own entries hold no plan.
        if isinstance(stored, dict):
            yield Planned(read_stored(ChildPlan, stored, "A job's plan")).members()


def _end_event(job_id: str) -> str:
    return f"end of child {job_id}"


async def _watch(run: Run, job_id: str) -> bool:
    """False if there is nothing to wait for."""

    def is_open(record: JobRecord | None) -> bool:
        seen = record and run.jobs.as_seen(record)
        return bool(seen and not records.has_ended(seen))

    def watch(record: JobRecord | None) -> JobRecord | None:
        if record is None or not is_open(record) or run.job_id in given(record.watchers, ()):
            return record
        return records.changed(record, watchers=[*given(record.watchers, ()), run.job_id])

    entry = run.jobs.entry(job_id)
    await entry.read()
    return is_open(await entry.change(watch))
