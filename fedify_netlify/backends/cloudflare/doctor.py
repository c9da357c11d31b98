"""A Cloudflare queue has no function to probe."""

from collections.abc import Sequence

from fedify_netlify.backend_api.doctor_checks import Checking
from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.generated.models.doctor_report import DoctorCheck


async def check_queues(site: SiteView, names: Sequence[str], seconds: float) -> list[DoctorCheck]:
    why = "a Cloudflare queue is not probed"
    return [Checking("handler", name).not_checked(why) for name in names]
