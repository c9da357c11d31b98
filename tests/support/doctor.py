"""Runs `doctor` against Netlify's servers, whose scheduler runs only when it is told to."""

import asyncio
from datetime import timedelta

from fedify_netlify.operations import diagnose


async def diagnose_while_ticking(site, servers, *, ticking=True, timeout=30):
    """The checks, by name and subject."""
    running = asyncio.create_task(diagnose(site, timeout=timedelta(seconds=timeout)))
    while ticking and not (await asyncio.wait([running], timeout=1))[0]:
        await asyncio.to_thread(servers.tick)
    report = await running
    assert report.passed == all(check.status != "failed" for check in report.checks)
    return {f"{c['name']} {c.get('subject', '')}".strip(): c for c in report.to_wire()["checks"]}
