"""The checks that concern the whole site."""

from datetime import timedelta

from fedify_netlify.backend_api.doctor_checks import Checking
from fedify_netlify.backend_api.queue_reports import DEAD
from fedify_netlify.backends.netlify import probes
from fedify_netlify.backends.netlify.doctor.round import Round
from fedify_netlify.backends.netlify.workloads import (
    NO_ROUTER,
    PRIVATE_SITE,
    WRONG_KEY,
    AsyncWorkloadsClient,
)
from fedify_netlify.core.runtime import LOCAL_URL_VARIABLE
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.doctor_report import DoctorCheck

# Long enough to be seen waiting, and short enough to be due at the scheduler's next run.
SCHEDULER_DELAY = timedelta(seconds=3)

_SITE, _ROUTER, _KEY = map(Checking, ("site", "router", "key"))
_SET_BLOBS = (
    "set NETLIFY_SITE_ID to this site's id and NETLIFY_AUTH_TOKEN to a personal access token. If "
    "the site sets AWL_STORAGE_NAMESPACE, set the same here"
)


async def check_router(client: AsyncWorkloadsClient) -> list[DoctorCheck]:
    """Sends an event that the router acknowledges and drops."""
    try:
        dispatch = client.prepare(probes.OWN_EVENT)
    except (FedifyNetlifyError, ValueError) as error:
        remedy = "set URL to the site's address, and AWL_API_KEY to the key of its extension"
        if "AWL_API_KEY" in str(error):
            unsent = [check.not_checked("there is no key to send") for check in (_SITE, _ROUTER)]
            return [*unsent, _KEY.failed(error, remedy)]
        return _unreached(_SITE.failed(error, remedy))
    _, reason, _ = await client.deliver([dispatch.event(None)])
    is_local = client.runtime.environ.get(LOCAL_URL_VARIABLE)
    site = _SITE.ok(f"{dispatch.base_url} {'is the local platform' if is_local else 'answers'}")
    if reason is None:
        return [site, _ROUTER.ok("it acknowledges events"), _KEY.ok("the router accepts it")]
    answered, _, advice = reason.partition(": ")
    if reason.endswith(PRIVATE_SITE):
        return _unreached(_SITE.failed(f"{dispatch.base_url} turns callers away", PRIVATE_SITE))
    if reason.endswith(WRONG_KEY):
        remedy = f"{WRONG_KEY}. A key that was changed on the site needs a new deploy"
        return [site, _ROUTER.ok("it answers"), _KEY.failed(answered, remedy)]
    if not answered.startswith("the router answered"):
        return _unreached(_SITE.failed(reason, "check URL, and that the site is deployed"))
    if advice == NO_ROUTER:
        answered = answered.replace("the router", "its address")
        advice += ". The build's log names a missing key or folder; mend it, and deploy again"
    return [site, _ROUTER.failed(answered, advice), _KEY.not_checked("the router took no event")]


async def check_blobs(round_: Round) -> DoctorCheck:
    """Credentials of another site would work too, so it looks for an event of its own."""
    check = Checking("blobs")
    try:
        await round_.stores.in_state(DEAD, probes.KEY_PREFIX)
        marker = await round_.send(probes.OWN_EVENT, delay=probes.ANSWER_LIFETIME)
        seen = await round_.until(lambda: round_.copies(marker), round_.prompt_seconds)
    except FedifyNetlifyError as error:
        return check.failed(error, _SET_BLOBS)
    if not seen:
        cause = "a delayed event was acknowledged, but is not in the stores that can be read here"
        return check.failed(cause, _SET_BLOBS)
    return check.ok("the site's waiting events can be read")


async def check_scheduler(round_: Round) -> DoctorCheck:
    check = Checking("scheduler")

    async def has_left() -> bool:
        return not await round_.copies(event_id)

    try:
        event_id = await round_.send(probes.OWN_EVENT, delay=SCHEDULER_DELAY)
        if not await round_.until(lambda: round_.copies(event_id), round_.prompt_seconds):
            return check.not_checked(
                "a briefly delayed event was never seen waiting. Is this machine's clock right?"
            )
        if await round_.until(has_left, round_.seconds):
            return check.ok("it took a delayed event when that was due")
    except FedifyNetlifyError as error:
        return check.failed(error, "run `doctor` again")
    return check.failed(
        f"a delayed event still waits after {round_.seconds:g} s, as retries and sleeps would",
        "unset AWL_SCHEDULER_PAUSED, publish the deploy, and read the log of the function "
        "async-workloads-scheduler. If it runs less often than each minute, pass a longer "
        "--timeout",
    )


def _unreached(site: DoctorCheck) -> list[DoctorCheck]:
    return [site, *(check.not_checked("the site was not reached") for check in (_ROUTER, _KEY))]
