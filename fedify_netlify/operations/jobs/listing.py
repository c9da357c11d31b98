"""Pages through the jobs of a site, newest first."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, get_args
from weakref import WeakKeyDictionary

from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.config import Site
from fedify_netlify.core.messages import CHUNK_TASK, PARENT
from fedify_netlify.core.wire import given
from fedify_netlify.durable.job_ids import end_of_group, is_ours, time_in
from fedify_netlify.generated.models.job_record import JobRecord
from fedify_netlify.generated.models.job_reports import JobPage, JobSummary
from fedify_netlify.jobs.context import ADD_JOBS, NoJobError
from fedify_netlify.jobs.records import INDEXED_STATES
from fedify_netlify.jobs.status import JobState, key_of, task_of
from fedify_netlify.jobs.store import Jobs, is_storable_id, unbegun
from fedify_netlify.operations.jobs.reports import summary_of
from fedify_netlify.operations.queues.admins import chosen_queues

# A filter that few jobs meet gives a short page and a cursor, and not a long wait.
MOST_READS_A_PAGE = 100
_READS_A_ROUND = 50


# When a job was enqueued, its id and its queue. Not a class, since a listing makes thousands.
_Place = tuple[int, str, str]
# Joins an id and a shared note's name into a placeholder, which sorts just ahead of the note's
# jobs. The note is read only when a page gets that far.
_GROUP = "~"


class _Facts(NamedTuple):
    """The parts of a job that cannot change. `state` is None until it is done or cancelled."""

    enqueued_at: int
    task: str
    key: str | None
    state: str | None
    parent: str | None


@dataclass
class _ListingCache:
    facts: dict[tuple[str, str], _Facts | None] = field(default_factory=dict)
    """None for a job whose record has expired."""
    places: dict[tuple[str | None, str | None], list[_Place]] = field(default_factory=dict)
    """As listed for the latest first page, by its choice of queue and state."""
    unbegun: dict[tuple[str, str], JobRecord] = field(default_factory=dict)
    """From the shared notes that this page has read."""


_known: "WeakKeyDictionary[Site, _ListingCache]" = WeakKeyDictionary()


def job_stores(site: Site, queue: str | None) -> dict[str, Jobs]:
    kept = {name: site.federation(name)._tasks.jobs for name in _with_jobs(site, queue)}
    if not kept:
        which = "No queue keeps" if queue is None else f"The queue {queue!r} does not keep"
        raise NoJobError(f"{which} a record of its jobs. {ADD_JOBS}")
    return {name: jobs for name, jobs in kept.items() if jobs}


async def list_jobs(
    site: Site,
    *,
    queue: str | None = None,
    task: str | None = None,
    state: str | None = None,
    key: str | None = None,
    parent: str | None = None,
    limit: int = 50,
    cursor: str | None = None,
) -> JobPage:
    """Those that meet every condition, newest first. Pass a page's `cursor` to get the next.

    `parent` is a job's id, and chooses its children. A chunk is among them until it is done,
    since it stands for those that have not begun.

    A page may be short, or empty, and still have a cursor: at most 100 records are read for one.
    """
    if state is not None and state not in get_args(JobState):
        raise ValueError(f"state is one of {', '.join(get_args(JobState))}; not {state!r}.")
    if not isinstance(limit, int) or limit < 1:
        raise ValueError("limit is an integer from 1.")
    stores, known = job_stores(site, queue), _known.setdefault(site, _ListingCache())
    after = None if cursor is None else _place_in(cursor)
    if after is None or (queue, state) not in known.places:
        known.unbegun.clear()
        known.places[queue, state] = await _list_places(stores, state, known)

    in_a_step = None if parent is None else await _times_of_steps(stores, parent)

    def may_match(place: _Place) -> bool:
        time, job_id, owner = place
        if in_a_step and not in_a_step(time):
            return False
        if (owner, job_id) not in known.facts:
            return True
        facts = known.facts[owner, job_id]
        return (
            facts is not None
            and task in (None, facts.task)
            and key in (None, facts.key)
            and parent in (None, facts.parent)
            and not (parent and not task and (facts.task, facts.state) == (CHUNK_TASK, "done"))
            and (state is None or facts.state in (None, state))
        )

    def is_older(place: _Place) -> bool:
        return after is None or place < after or (_is_group(place) and place[0] == after[0])

    listed = known.places[queue, state]
    while True:
        # One more than can be read, to tell whether any are left.
        places = list(islice(filter(may_match, filter(is_older, listed)), MOST_READS_A_PAGE + 1))
        if not (group := next(filter(_is_group, places), None)):
            break
        members = await _members(stores, group, known)
        # A dict keeps the order, which makes the sort quick.
        merged = dict.fromkeys([*listed, *members])
        merged.pop(group, None)
        listed[:] = sorted(merged, reverse=True)
    found: list[JobSummary] = []
    read, most = 0, min(len(places), MOST_READS_A_PAGE)
    while read < most and len(found) < limit:
        batch = places[read : min(most, read + _READS_A_ROUND)]
        jobs = await read_each(lambda place: _read(stores, place[2], place[1], known), batch)
        for place, job in zip(batch, jobs, strict=True):
            if len(found) < limit:
                read += 1
                if job and may_match(place) and state in (None, job.state):
                    found.append(summary_of(place[2], job))
    more = ":".join(map(str, places[read - 1])) if read < len(places) else None
    return JobPage(jobs=found, cursor=more)


async def search_jobs(
    site: Site, limit: int, filters: Mapping[str, str | None], may_go_on: Callable[[], bool]
) -> JobPage:
    """Reads page after page of `list_jobs`, until it has `limit` jobs or may not go on."""
    jobs: list[JobSummary] = []
    while True:
        page = await list_jobs(site, limit=limit - len(jobs), **filters)
        jobs += page.jobs
        if not (page.cursor and len(jobs) < limit and may_go_on()):
            return JobPage(jobs=jobs, cursor=page.cursor)
        filters = {**filters, "cursor": page.cursor}


async def _list_places(
    stores: Mapping[str, Jobs], state: str | None, known: _ListingCache
) -> list[_Place]:
    places = []
    for queue, jobs in stores.items():
        # The notes first, since a job that begins leaves them for the records.
        noted, groups = await jobs.driver.owed_jobs() if state in (None, "queued") else ([], [])
        places += [
            (int(group.partition("-")[0], 16), end_of_group(group) + _GROUP + group, queue)
            for group in groups
        ]
        stored = [key[-1] async for key in jobs.kv.list_keys(jobs.prefix)]
        ids = {job_id: time_in(job_id) for job_id in (*noted, *stored)}
        for gone in [name for name in known.facts if name[0] == queue and name[1] not in ids]:
            del known.facts[gone]
        if state in INDEXED_STATES:
            indexed = {key[-1] async for key in jobs.kv.list_keys(jobs.index_prefix(state))}
            ids = {i: time for i, time in ids.items() if i in indexed or not is_ours(i)}
        # Only the record tells when another producer's job was enqueued.
        undated = [i for i, time in ids.items() if time is None and (queue, i) not in known.facts]
        await read_each(lambda i, q=queue: _read(stores, q, i, known), undated)  # type: ignore[misc]
        for job_id, time in ids.items():
            if time is None and (facts := known.facts.get((queue, job_id))):
                places.append((facts.enqueued_at, job_id, queue))
            elif time is not None:
                places.append((time, job_id, queue))
    return sorted(places, reverse=True)


async def _times_of_steps(stores: Mapping[str, Jobs], parent: str) -> Callable[[int], bool]:
    """A child is dated by a step of its parent, so the jobs of other times need not be read."""
    seconds: set[int] = set()
    for jobs in stores.values():
        if is_storable_id(parent) and await (entry := jobs.entry(parent)).read():
            for step in await entry.history():
                if step.kind == "step":
                    end = given(step.ended_at, step.started_at)
                    seconds.update(range(step.started_at // 1000, end // 1000 + 2))
    return lambda time: time // 1000 in seconds


async def _members(stores: Mapping[str, Jobs], group: _Place, known: _ListingCache) -> list[_Place]:
    _, name, queue = group
    jobs = [
        unbegun(owed) for owed in await stores[queue].driver.owed_group(name.partition(_GROUP)[2])
    ]
    known.unbegun |= {(queue, job.id): job for job in jobs}
    return [(job.enqueued_at, job.id, queue) for job in jobs]


def _is_group(place: _Place) -> bool:
    return _GROUP in place[1] and is_ours(place[1].partition(_GROUP)[0])


async def _read(
    stores: Mapping[str, Jobs], queue: str, job_id: str, known: _ListingCache
) -> JobRecord | None:
    entry = stores[queue].entry(job_id)
    noted = known.unbegun.get((queue, job_id))
    record = (await entry.read_stored() or noted) if noted else await entry.read()
    if seen := record and stores[queue].as_seen(record):
        settled = seen.state if seen.state in ("done", "cancelled") else None
        known.facts[queue, job_id] = _Facts(
            seen.enqueued_at, task_of(seen), key_of(seen), settled, seen.message.get(PARENT)
        )
    elif not _may_return(record):
        known.facts[queue, job_id] = None
    return seen


def _may_return(record: JobRecord | None) -> bool:
    """Whether the job may run again, as it does when its dead letter is retried."""
    return record is not None and record.state not in ("done", "cancelled")


def _with_jobs(site: Site, queue: str | None) -> list[str]:
    return [
        name for name in chosen_queues(site, queue) if given(site.queue_configs[name].jobs, None)
    ]


def _place_in(cursor: str) -> _Place:
    time, _, rest = cursor.partition(":")
    job_id, _, queue = rest.rpartition(":")
    if not (time.isascii() and time.isdigit() and len(time) < 20 and job_id):
        raise ValueError("cursor must be one that list_jobs gave.")
    return int(time), job_id, queue
