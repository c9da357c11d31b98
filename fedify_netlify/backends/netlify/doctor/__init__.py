"""Tries a site's router, functions and scheduler. ../probes.py says how they answer."""

import asyncio
from collections.abc import Sequence

from fedify_netlify.backend_api.doctor_checks import Checking
from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backends.netlify.doctor.platform import (
    check_blobs,
    check_router,
    check_scheduler,
)
from fedify_netlify.backends.netlify.doctor.queues import check_queue, unchecked_queue
from fedify_netlify.backends.netlify.doctor.round import Round
from fedify_netlify.backends.netlify.stored_events import StateStores
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.doctor_report import DoctorCheck


async def check_queues(site: SiteView, names: Sequence[str], seconds: float) -> list[DoctorCheck]:
    client = site.queues[names[0]].client
    checks = await check_router(client)
    if any(check.status != "ok" for check in checks):
        why = "no event gets past the router"
        return [*checks, Checking("blobs").not_checked(why), *_unchecked(names, why)]
    async with StateStores(site.runtime) as stores:
        round_ = Round(client, stores, seconds)
        try:
            checks.append(await check_blobs(round_))
            if checks[-1].status == "ok":
                checks += await _probe(site, names, round_)
            else:
                checks += _unchecked(names, "answers come through Netlify's Blobs stores")
        finally:
            cleanup = await round_.clean_up()
    return [*checks, *cleanup]


async def _probe(site: SiteView, names: Sequence[str], round_: Round) -> list[DoctorCheck]:
    async def queue(name: str) -> list[DoctorCheck]:
        try:
            return await check_queue(site, name, round_)
        except FedifyNetlifyError as error:
            return [Checking("function", name).failed(error, "run `doctor` again")]

    scheduler, queues = await asyncio.gather(
        check_scheduler(round_), asyncio.gather(*map(queue, names))
    )
    return [scheduler, *(check for checks in queues for check in checks)]


def _unchecked(names: Sequence[str], why: str) -> list[DoctorCheck]:
    queues = (check for name in names for check in unchecked_queue(name, why))
    return [Checking("scheduler").not_checked(why), *queues]
