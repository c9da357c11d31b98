"""Tries a deployed site end to end."""

import asyncio
from collections import defaultdict
from datetime import timedelta
from types import ModuleType

from fedify_netlify.backend_api.parts import part_of
from fedify_netlify.config import Site
from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.generated.models.doctor_report import DoctorReport
from fedify_netlify.operations.doctor.actors import check_actors
from fedify_netlify.operations.doctor.schedules import check_schedules
from fedify_netlify.operations.doctor.stores import check_store, coordinating_stores
from fedify_netlify.operations.doctor.sweep import check_sweep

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
    queues: defaultdict[ModuleType, list[str]] = defaultdict(list)
    for name, config in site.queue_configs.items():
        queues[part_of(config, "doctor")].append(name)
    groups = await asyncio.gather(
        *(backend.check_queues(site, names, seconds) for backend, names in queues.items()),
        *(check_store(site, name, seconds) for name in coordinating_stores(site)),
        check_schedules(site, seconds),
        check_sweep(site, seconds),
        check_actors(site, seconds),
    )
    checks = [check for group in groups for check in group]
    return DoctorReport(passed=all(check.status != "failed" for check in checks), checks=checks)
