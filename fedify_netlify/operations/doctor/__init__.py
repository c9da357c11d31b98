"""Tries a deployed site end to end."""

import asyncio
from datetime import timedelta

from fedify_netlify.config import Site
from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.generated.models.doctor_report import DoctorReport
from fedify_netlify.operations.doctor.actors import check_actors
from fedify_netlify.operations.doctor.schedules import check_schedules
from fedify_netlify.operations.doctor.stores import check_store, coordinating_stores
from fedify_netlify.operations.doctor.sweep import check_sweep
from fedify_netlify.operations.queues.admins import open_admins

# Netlify's scheduler runs each minute.
DEFAULT_TIMEOUT = timedelta(seconds=90)


async def diagnose(site: Site, *, timeout: Duration = DEFAULT_TIMEOUT) -> DoctorReport:
    """Probes the site's router, functions, scheduler and stores, without running any task.

    What is wrong with the site is reported, not raised. `timeout` limits each wait for an answer.
    """
    if not isinstance(site, Site):
        raise TypeError("site must be what load() returns.")
    seconds = as_timedelta(timeout, "timeout").total_seconds()
    if seconds <= 0:
        raise ValueError("timeout must be positive.")
    async with open_admins(site, site.queue_configs) as admins:
        groups = await asyncio.gather(
            *(admin.diagnose(seconds) for admin in admins),
            *(check_store(site, name, seconds) for name in coordinating_stores(site)),
            check_schedules(site, seconds),
            check_sweep(site, seconds),
            check_actors(site, seconds),
        )
    checks = [check for group in groups for check in group]
    return DoctorReport(passed=all(check.status != "failed" for check in checks), checks=checks)
