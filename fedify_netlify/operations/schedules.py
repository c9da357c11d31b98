"""Shows schedules, and enqueues what a schedule or a trigger would."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from fedify_netlify.backend_api.accounting import RefusedError
from fedify_netlify.backend_api.parts import platform_part
from fedify_netlify.config import Site
from fedify_netlify.core.kv import KvStore, instant_of
from fedify_netlify.core.messages import first_attempt, new_id, write_message
from fedify_netlify.core.wire import explain, given, read_stored
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.message import TaskMessage
from fedify_netlify.generated.models.schedule_record import ScheduleRecord
from fedify_netlify.generated.models.schedules_report import ScheduleStatus
from fedify_netlify.generated.models.task_events import DeploySucceeded, FormSubmitted
from fedify_netlify.invocation.traces import current_trace
from fedify_netlify.payloads.encoding import encode_task_data
from fedify_netlify.tasks.schedules import (
    RECORD_STORE,
    RECORD_TTL,
    TRIGGERS,
    ScheduledTask,
    scheduled_tasks,
    triggered_tasks,
)
from fedify_netlify.text.hints import quoted, suggestion
from fedify_netlify.text.logs import get_logger

logger = get_logger()


async def list_schedules(site: Site, *, count: int = 3) -> list[ScheduleStatus]:
    """Each scheduled task, with its last run and its next `count`. It reads Netlify Blobs."""
    statuses = []
    async with record_store(site) as records:
        for task in scheduled_tasks(site.config):
            both = [await read_record(records, task, manual=manual) for manual in (False, True)]
            sent = [record for record in both if record and given(record.message_id, None)]
            last = max(sent, key=lambda record: record.at, default=None)
            status = ScheduleStatus(
                queue=task.queue,
                task=task.name,
                cron=task.cron.expression,
                timezone=task.cron.zone.key,
                next_runs=task.cron.next_runs(site.runtime.clock.now(), count),
                last_run=instant_of(last.at).astimezone(task.cron.zone) if last else None,
                last_message_id=given(last.message_id, None) if last else None,
            )
            statuses.append(status)
    return statuses


async def run_schedule(site: Site, task: str, *, queue: str | None = None) -> str:
    """Enqueues a scheduled task now, and returns its message's id. No slot is used up."""
    found = check_run(site, task, queue)
    return await enqueue_run(site, found, site.runtime.now_ms(), manual=True)


def check_run(site: Site, task: str, queue: str | None) -> ScheduledTask:
    """Raises what `run_schedule` would, and sends nothing."""
    tasks = [known for known in scheduled_tasks(site.config) if queue in (None, known.queue)]
    named = [known for known in tasks if known.name == task]
    if not named:
        hint = suggestion(task, [known.name for known in tasks])
        raise RefusedError(f"No task {quoted(task)} has a schedule: {hint}")
    if len(named) > 1:
        queues = ", ".join(known.queue for known in named)
        raise RefusedError(f"The queues {queues} each schedule {quoted(task)}: name one of them.")
    site.queues[named[0].queue].driver.check({"type": "task", "taskName": task}, None, None)
    return named[0]


async def fire_trigger(
    site: Site, event: str, payload: Mapping[str, Any] | None = None
) -> list[str]:
    """Enqueues the tasks of a trigger, and returns their messages' ids.

    For "form-submitted", `payload` holds the form's fields. For "deploy-succeeded" it holds members
    of the deploy, such as `branch`, which replace those of a made-up production deploy.
    """
    if event not in TRIGGERS:
        raise ValueError(f"There is no trigger {quoted(str(event))}: {suggestion(event, TRIGGERS)}")
    if not isinstance(payload, Mapping | None):
        raise TypeError("payload is a mapping: the form's fields, or members of the deploy.")
    if not (tasks := triggered_tasks(site.config, event)):
        raise RefusedError(f"No task has `trigger: {event}` in the YAML.")
    data: FormSubmitted | DeploySucceeded
    try:
        if event == "form-submitted":
            data = FormSubmitted(data=dict(payload or {}))
        else:
            data = _made_up_deploy(site, payload or {})
            context = data.deploy.context
            tasks = [
                task for task in tasks if not site.queues[task[0]].driver.context_refusal(context)
            ]
    except ValidationError as error:
        raise ValueError(f"This is no payload of {event}: {explain(error)}.") from None
    return [await _enqueue(site, queue, name, data) for queue, name in tasks]


async def enqueue_run(site: Site, task: ScheduledTask, slot_ms: int, *, manual: bool) -> str:
    payload = {"scheduledAt": instant_of(slot_ms), "manual": manual}
    message_id = await _enqueue(site, task.queue, task.name, payload)
    record = ScheduleRecord(
        version=1,
        schedule=str(task.cron),
        slot=slot_ms,
        at=site.runtime.now_ms(),
        message_id=message_id,
    )
    try:
        async with record_store(site) as records:
            await records.set(task.record_key(manual=manual), record.to_wire(), ttl=RECORD_TTL)
    except FedifyNetlifyError as error:
        logger.warning("%r is enqueued, but will not show as the last run: %s", task.name, error)
    return message_id


def record_store(site: Site) -> KvStore:
    store: KvStore = platform_part("backend").build_site_store(site, RECORD_STORE)
    return store


async def read_record(
    records: KvStore, task: ScheduledTask, *, manual: bool = False
) -> ScheduleRecord | None:
    value = await records.get(task.record_key(manual=manual))
    what = f"The last run of {task.name!r}"
    return None if value is None else read_stored(ScheduleRecord, value, what)


async def _enqueue(site: Site, queue: str, task: str, payload: object) -> str:
    """As the exported functions do: with a payload even for a task that takes none."""
    client = site.queues[queue].client
    message = write_message(
        TaskMessage,
        type="task",
        id=new_id(),
        task_name=task,
        data=encode_task_data(payload),
        base_url=client.origin(),
        trace_context=current_trace(),
        **first_attempt(site.runtime),
    )
    await site.queues[queue].enqueue(message)
    return str(message["id"])


def _made_up_deploy(site: Site, members: Mapping[str, Any]) -> DeploySucceeded:
    now = instant_of(site.runtime.now_ms())
    url = site.runtime.environ.get("URL")
    usual = {"id": new_id().replace("-", "")[:24], "context": "production", "ssl_url": url}
    usual_times = {"created_at": now, "published_at": now}
    deploy = {**usual, **usual_times, **{to_snake(name): v for name, v in members.items()}}
    return DeploySucceeded.model_validate({"deploy": deploy, "site": {"id": "local", "url": url}})
