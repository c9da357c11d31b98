"""Whether the site is still at the address that other servers know its actors by."""

import asyncio

from fedify_netlify.backend_api.doctor_checks import Checking
from fedify_netlify.config import Site
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.doctor_report import DoctorCheck


async def check_actors(site: Site, seconds: float) -> list[DoctorCheck]:
    if not site.actors:
        return []
    check = Checking("actors")
    try:
        home = next(iter(site.actors.values()))._home
        async with asyncio.timeout(seconds):
            known = await home.known_address()
    except (FedifyNetlifyError, TimeoutError) as error:
        return [check.not_checked(str(error) or "their store did not answer")]
    if known == home.origin():
        return [check.ok(f"other servers know them at {known}")]
    remedy = f"run `fedify-netlify actors change-domain {home.origin()}`, or set `site.url` back"
    return [check.failed(f"other servers know them at {known}, so they send nothing", remedy)]
