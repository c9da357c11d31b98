"""Whether the site's sweep runs."""

import asyncio

from fedify_netlify.backend_api.doctor_checks import Checking
from fedify_netlify.backend_api.parts import platform_part
from fedify_netlify.config import Site
from fedify_netlify.core.runtime import LOCAL_URL_VARIABLE
from fedify_netlify.core.wire import given
from fedify_netlify.durable.sweep import sweep_record
from fedify_netlify.durable.waiting import INTERVAL_MINUTES
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.doctor_report import DoctorCheck

_MOST_MINUTES = 3 * INTERVAL_MINUTES


async def check_sweep(site: Site, seconds: float) -> list[DoctorCheck]:
    queues = (site.queues[name] for name, q in site.queue_configs.items() if _is_live(q))
    notes = next(filter(None, (queue.driver.notes for queue in queues)), None)
    if notes is None:
        return []
    check, function = Checking("sweep"), platform_part("settings").SWEEP_FUNCTION
    if site.runtime.environ.get(LOCAL_URL_VARIABLE):
        return [check.not_checked("the local platform runs it only while it is open")]
    try:
        async with asyncio.timeout(seconds):
            fired_at = given((await sweep_record(notes).read()).fired_at, None)
    except (FedifyNetlifyError, TimeoutError) as error:
        return [check.not_checked(str(error) or "Netlify Blobs did not answer")]
    remedy = f"see that the published deploy has the function {function}, and read its log"
    if fired_at is None:
        # As when `doctor` follows a first deploy.
        return [check.not_checked(f"it has not run yet. In {INTERVAL_MINUTES} minutes, {remedy}")]
    minutes = max(0, site.runtime.now_ms() - fired_at) // 60_000
    if minutes > _MOST_MINUTES:
        return [check.failed(f"it last ran {minutes:,} minutes ago", remedy)]
    return [check.ok(f"it ran {minutes} min ago")]


def _is_live(queue: object) -> bool:
    return "production" in getattr(queue, "contexts", ())
