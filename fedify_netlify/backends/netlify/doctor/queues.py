"""Probes one queue's functions, and the Python handler behind them."""

import asyncio
import uuid

from pydantic_core import MISSING

from fedify_netlify.backend_api.doctor_checks import Checking
from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backends.netlify import long_tasks, probes
from fedify_netlify.backends.netlify import settings as netlify_settings
from fedify_netlify.backends.netlify.doctor.round import Round
from fedify_netlify.core.runtime import LOCAL_URL_VARIABLE
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import (
    FedifyConsumer,
    NetlifyQueueConfig,
    RemoteConsumer,
)
from fedify_netlify.generated.models.doctor_report import DoctorCheck
from fedify_netlify.generated.models.probe import ProbeAnswer

_DEPLOY = "run `fedify-netlify export`, commit what it writes, and deploy"


async def check_queue(site: SiteView, name: str, round_: Round) -> list[DoctorCheck]:
    queue = netlify_settings.netlify_queues(site)[name]
    if why := _why_no_probe(site, name, queue):
        return unchecked_queue(name, why)
    functions = netlify_settings.function_names(name, queue)
    events = (queue.event, queue.event + long_tasks.EVENT_ENDING)
    probing = (_probe(site, name, round_, *each) for each in zip(functions, events, strict=False))
    found = await asyncio.gather(*probing)
    return next((each for each in found if any(c.status == "failed" for c in each)), found[0])


async def _probe(
    site: SiteView, name: str, round_: Round, function: str, event: str
) -> list[DoctorCheck]:
    queue, probe_id = netlify_settings.netlify_queues(site)[name], str(uuid.uuid4())
    event_id = await round_.send(event, {probes.PROBE_MEMBER: probe_id})

    async def outcome() -> ProbeAnswer | bool:
        """The answer, or whether Netlify has stored the probe as one that failed."""
        failed = any(ref.state != "processing" for ref in await round_.copies(event_id))
        return round_.answer_to(probe_id) or failed

    found = await round_.until(outcome, round_.seconds)
    if isinstance(found, ProbeAnswer):
        return [_function(site, name, queue, found), _handler(site, name, queue, found)]
    check = Checking("function", name)
    if found:
        failure = check.failed(
            "it failed on the probe: it is outdated, or crashes as it starts",
            f"{_DEPLOY}. If that changes nothing, read the log of the function {function}",
        )
    else:
        failure = check.failed(
            f"no function answered the event {event!r} in {round_.seconds:g} s",
            f"{_DEPLOY}. If the deploy already lists the function {function}, read its log",
        )
    return [failure, Checking("handler", name).not_checked("its function did not answer")]


def unchecked_queue(name: str, why: str) -> list[DoctorCheck]:
    return [Checking(check, name).not_checked(why) for check in ("function", "handler")]


def _why_no_probe(site: SiteView, name: str, queue: NetlifyQueueConfig) -> str | None:
    if queue.consumer is MISSING:
        return "the YAML gives it no consumer"
    if isinstance(queue.consumer, FedifyConsumer):
        return "a `fedify` consumer answers no probe"
    environ = site.runtime.environ
    context = environ.get("CONTEXT") or (None if environ.get(LOCAL_URL_VARIABLE) else "production")
    if site.queues[name].driver.context_refusal(context):
        return f"its `contexts` leave out {context}"
    return None


def _function(
    site: SiteView, name: str, queue: NetlifyQueueConfig, answer: ProbeAnswer
) -> DoctorCheck:
    check = Checking("function", name)
    if answer.digest is MISSING and site.runtime.environ.get(LOCAL_URL_VARIABLE):
        return check.not_checked("the local platform calls the handler without it")
    if answer.digest != probes.function_digest(queue):
        return check.failed("it was exported from other settings than this YAML's", _DEPLOY)
    return check.ok("it answers, and matches the YAML")


def _handler(
    site: SiteView, name: str, queue: NetlifyQueueConfig, answer: ProbeAnswer
) -> DoctorCheck:
    check, reason = Checking("handler", name), given(answer.reason, "")
    # The local platform runs a `remote` consumer's handler itself.
    is_local = site.runtime.environ.get(LOCAL_URL_VARIABLE)
    is_remote = isinstance(queue.consumer, RemoteConsumer) and not is_local
    renew = "restart the worker" if is_remote else "deploy again, with `fedify-netlify build`,"
    if is_local:
        renew = "restart `fedify-netlify dev`"
    if answer.verdict != "done":
        return check.failed(
            reason,
            "check that the worker runs, and that the site has its address and the same "
            "FEDIFY_NETLIFY_WORKER_SECRET. A changed variable needs a new deploy"
            if is_remote
            else "the function's log has the details. Make `fedify-netlify build` the build "
            "command, list the handler's packages under `python.requirements`, and give the "
            "variables that it reads the Functions scope",
        )
    if not reason:
        return check.not_checked("it answers, but was made without a YAML to compare")
    differing = set(reason.split()) ^ set(probes.handler_digests(queue, site.store_configs))
    if sections := sorted({word.rpartition("=")[0] for word in differing}):
        cause = f"its settings differ from this YAML's in {', '.join(sections)}"
        return check.failed(cause, f"{renew} with this YAML")
    return check.ok(f"{'the worker answers' if is_remote else 'it imports'}, and matches the YAML")
