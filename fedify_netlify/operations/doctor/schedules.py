"""Whether each schedule has kept up since its last run."""

import asyncio

from fedify_netlify.backend_api.doctor_checks import Checking
from fedify_netlify.config import Site
from fedify_netlify.core.durations import time_text
from fedify_netlify.core.runtime import LOCAL_URL_VARIABLE
from fedify_netlify.core.wire import given
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.doctor_report import DoctorCheck
from fedify_netlify.operations.schedules import read_record, record_store
from fedify_netlify.tasks.schedules import ScheduledTask, scheduled_tasks

_GRACE_SECONDS = 300


async def check_schedules(site: Site, seconds: float) -> list[DoctorCheck]:
    tasks = scheduled_tasks(site.config)
    return await asyncio.gather(*(_check(site, task, seconds) for task in tasks))


async def _check(site: Site, task: ScheduledTask, seconds: float) -> DoctorCheck:
    check = Checking("schedule", f"{task.queue}.{task.name}")
    if site.runtime.environ.get(LOCAL_URL_VARIABLE):
        return check.not_checked("the local platform runs it only while it is open")
    try:
        async with asyncio.timeout(seconds), record_store(site) as records:
            record = await read_record(records, task)
    except (FedifyNetlifyError, TimeoutError) as error:
        return check.not_checked(str(error) or "Netlify Blobs did not answer")
    if record is None or record.schedule != str(task.cron):
        return check.not_checked("it has not run on this schedule yet")
    last = record.slot // 1000
    [due] = task.cron.next_runs(last if given(record.message_id, None) else last - 1, 1)
    if due.timestamp() + _GRACE_SECONDS > site.runtime.clock.now():
        return check.ok(f"it has kept up, and is next due at {time_text(due)}")
    return check.failed(
        f"it has not been enqueued since it was due at {time_text(due)}",
        f"See that the published deploy has the function {task.function}, and read its log.",
    )
