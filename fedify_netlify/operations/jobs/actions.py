"""Shows, cancels, retries, sends to and enqueues one job."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress

from fedify_netlify.backend_api.accounting import RefusedError
from fedify_netlify.backend_api.queue_reports import DeadLetter
from fedify_netlify.backend_api.settings import not_jobs
from fedify_netlify.config import Site
from fedify_netlify.config.consumer_tasks import (
    Signatures,
    encode_payload,
    read_signatures,
    signatures_of,
)
from fedify_netlify.config.site import InConsumer, in_this_process
from fedify_netlify.core.durations import Duration
from fedify_netlify.core.wire import given
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.federation import decode_task_data
from fedify_netlify.generated.models.job_record import JobRecord, StoredEvent
from fedify_netlify.generated.models.job_reports import JobDetails, TaskDescription
from fedify_netlify.jobs.family import count_children
from fedify_netlify.jobs.handle import check_unread, checked_event, not_found
from fedify_netlify.jobs.store import JobEntry, is_storable_id
from fedify_netlify.operations.jobs.listing import job_stores
from fedify_netlify.operations.jobs.reports import details_of
from fedify_netlify.operations.queues.admins import chosen_queues
from fedify_netlify.operations.queues.dead_letters import delete_dead_letters, list_dead_letters
from fedify_netlify.payloads.declared import declared_tasks
from fedify_netlify.payloads.json_schemas import read_user_schema
from fedify_netlify.tasks.registry import Sending
from fedify_netlify.text.logs import get_logger

logger = get_logger()


async def read_job(
    site: Site, id: str, *, queue: str | None = None, reveal: bool = False
) -> JobDetails:
    """With its payload, result and timeline decoded. Secrets are hidden unless `reveal`."""
    name, entry = await _find(site, id, queue)
    record = entry.record and entry.jobs.as_seen(entry.record)
    if record is None:
        raise not_found(id)
    history = await entry.history()
    children = await count_children(entry.jobs, history)
    return details_of(name, record, history, children, site.runtime.now_ms(), reveal=reveal)


async def cancel_job(site: Site, id: str, *, queue: str | None = None) -> bool:
    """False if it is done or has failed. Raises JobNotFoundError."""
    name, _ = await _find(site, id, queue)
    return await site.federation(name).job(id).cancel()


async def send_job_event(
    site: Site, id: str, name: str, data: object = True, *, queue: str | None = None
) -> bool:
    """False if the job has ended. Raises JobNotFoundError."""
    owner, _ = await _find(site, id, queue)
    return await site.federation(owner).job(id).send(name, data)


async def retry_job(
    site: Site, id: str, *, rerun: Iterable[str] = (), queue: str | None = None
) -> bool:
    """As `job.retry`, and it deletes the job's dead letter. False if the job has not failed."""
    name, entry = await _find(site, id, queue)
    assert entry.record is not None
    letters = []
    # A retry needs fewer credentials than a look at Netlify's dead letters.
    with suppress(FedifyNetlifyError):
        letters = await _dead_letters_of(site, name, entry.record)
    if not await site.federation(name).job(id).retry(rerun):
        return False
    try:
        await delete_dead_letters(site, letters, wait="10s")
    except FedifyNetlifyError as error:
        logger.warning("Job %s runs again, but its dead letter is still listed: %s", id, error)
    return True


async def dead_letters_of_job(site: Site, id: str, *, queue: str | None = None) -> list[DeadLetter]:
    """There is one while the job has failed, unless it was deleted."""
    name, entry = await _find(site, id, queue)
    assert entry.record is not None
    return await _dead_letters_of(site, name, entry.record)


def job_id_in(site: Site, queue: str, message: object) -> str | None:
    """None unless it is the message of a task that is kept as a job."""
    members = message if isinstance(message, dict) else {}
    job_id, task = members.get("id"), members.get("taskName")
    is_task = members.get("type") == "task" and isinstance(task, str) and isinstance(job_id, str)
    return job_id if is_task and is_job(site, queue, str(task)) else None


def is_job(site: Site, queue: str, task: str) -> bool:
    config = site.queue_configs.get(queue)
    return bool(config and given(config.jobs, None) and task not in not_jobs(config))


async def _dead_letters_of(site: Site, queue: str, record: JobRecord) -> list[DeadLetter]:
    # Without its id, every dead letter has to be read.
    if letter_id := given(record.letter, None):
        with suppress(RefusedError):
            return await list_dead_letters(site, ids=[letter_id], queue=queue)
    return [
        letter
        for letter in await list_dead_letters(site, queue=queue)
        if isinstance(letter._message, dict) and letter._message.get("id") == record.id
    ]


async def check_mailbox(site: Site, id: str, name: str, data: object, *, queue: str) -> None:
    """Raises what `send_job_event` would, as for a job with no room, and sends nothing."""
    text = checked_event(name, data)
    _, entry = await _find(site, id, queue)
    assert entry.record is not None
    check_unread([*entry.record.events, StoredEvent(name=name, data=text, sent_at=0)])


def list_tasks(site: Site, queue: str | None = None) -> list[TaskDescription]:
    """Those of the YAML, and those of each consumer whose module can be imported here."""
    queues = chosen_queues(site, queue)
    return [task for name in queues for task in _described(site, name, signatures_of(site, name))]


async def describe_tasks(
    site: Site, queue: str | None, in_consumer: InConsumer
) -> list[TaskDescription]:
    """`list_tasks`, where each consumer may have a process of its own."""
    return [
        task
        for name in chosen_queues(site, queue)
        for task in _described(site, name, await in_consumer(read_signatures, site, name))
    ]


def _described(site: Site, queue: str, known: Signatures) -> Iterator[TaskDescription]:
    files = {task.name: task.schema for task in declared_tasks(site) if task.queue == queue}
    for name in sorted({*known, *given(site.queue_configs[queue].tasks, {})}):
        takes_payload, annotated = known.get(name, (True, None))
        schema = read_user_schema(files[name]) if name in files else annotated
        yield TaskDescription(
            queue=queue, name=name, takes_payload=takes_payload, payload_schema=schema
        )


async def enqueue_job(
    site: Site,
    queue: str,
    task: str,
    payload: object = None,
    *,
    delay: Duration | None = None,
    ordering_key: str | None = None,
) -> str:
    """Returns the job's id. A payload that does not fit the task raises TaskDataError."""
    sending = Sending(delay=delay, ordering_key=ordering_key)
    send = await prepare_job(site, queue, task, payload, sending)
    return await send()


async def prepare_job(
    site: Site,
    queue: str,
    task: str,
    payload: object,
    sending: Sending,
    in_consumer: InConsumer = in_this_process,
) -> Callable[[], Awaitable[str]]:
    """Raises for a wrong payload, delay or key. What it returns then enqueues the job."""
    chosen_queues(site, queue)
    text = await in_consumer(encode_payload, site, queue, task, payload)
    plain = payload if text is None else decode_task_data(text)
    tasks = site.federation(queue)._tasks
    tasks.check(task, plain, sending)

    async def send() -> str:
        return (await tasks.enqueue(task, [plain], sending))[0].id

    return send


async def _find(site: Site, job_id: str, queue: str | None) -> tuple[str, JobEntry]:
    if not isinstance(job_id, str):
        raise TypeError("A job's id is a string.")
    for name, jobs in job_stores(site, queue).items():
        entry = jobs.entry(job_id)
        if is_storable_id(job_id) and await entry.read():
            return name, entry
    raise not_found(job_id)
