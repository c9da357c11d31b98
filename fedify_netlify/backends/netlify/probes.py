"""What `doctor` and a deployed queue agree on.

A probe is an event of the queue's own name. Its answer is a delayed event that no function
listens to: it rests in Netlify's state stores, where `doctor` reads it, and the router drops it
when it is due. So an answer needs none of the user's stores, and ends by itself.
"""

import hashlib
import json
from collections.abc import Mapping
from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.settings import StoreConfig
from fedify_netlify.backends.netlify import long_tasks
from fedify_netlify.backends.netlify import settings as netlify_settings
from fedify_netlify.backends.netlify.workloads import AsyncWorkloadsClient
from fedify_netlify.core.events import Verdict
from fedify_netlify.core.wire import given
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.config import NetlifyQueueConfig
from fedify_netlify.generated.models.probe import Probe, ProbeAnswer

OWN_EVENT = "fedify-netlify:doctor"
ANSWER_LIFETIME = timedelta(minutes=5)
# State keys start with the priority, so a rare one keeps listings short behind any backlog.
PRIORITY = 47
KEY_PREFIX = f"pr_{50 - PRIORITY:03}-"
PROBE_MEMBER = str(Probe.model_fields["doctor_probe"].alias)


def probe_in(event_data: object) -> Probe | None:
    if not isinstance(event_data, Mapping) or PROBE_MEMBER not in event_data:
        return None
    try:
        return None if "message" in event_data else Probe.from_wire(event_data)
    except ValueError:
        return None


async def answer(probe: Probe, verdict: Verdict, client: AsyncWorkloadsClient) -> Verdict:
    """Sends the answer itself on the local platform."""
    if given(probe.relayed, False):
        return verdict
    told = ProbeAnswer(
        answers=probe.doctor_probe, verdict=verdict.kind, reason=verdict.reason or ""
    )
    try:
        sent = await client.send(OWN_EVENT, told, delay=ANSWER_LIFETIME, priority=PRIORITY)
    except FedifyNetlifyError as error:
        return Verdict("dead-letter", str(error))
    if sent.reason:
        return Verdict("dead-letter", sent.reason)
    return Verdict("done", "answered a probe of `doctor`")


def function_digest(queue: NetlifyQueueConfig) -> str:
    """Of the settings that `export` writes into the queue's function."""
    ordered = queue.ordering is not MISSING
    return _digest(
        [
            queue.background,
            queue.event,
            queue.contexts,
            settings.most_retries(queue),
            [delay.total_seconds() for delay in settings.backoff(queue).delays],
            None if queue.filter is MISSING else queue.filter.to_wire(),
            ordered and netlify_settings.ordering_retry_delay(queue).total_seconds(),
            [getattr(queue.consumer, key, None) for key in ("type", "url")],
            *["long tasks"] * bool(long_tasks.names_of(queue)),
        ]
    )


def handler_digests(queue: NetlifyQueueConfig, stores: Mapping[str, StoreConfig]) -> list[str]:
    """`section=digest` for each of the queue's settings, and for each store that they name."""
    sections = queue.model_dump(exclude_defaults=True)
    # A pack holds no requirements, and keeps the tasks' schemas at paths of its own.
    sections.get("consumer", {}).pop("requirements", None)
    for task in sections.get("tasks", {}).values():
        task.pop("schema_", None)
    for section in list(sections.values()):
        if isinstance(section, dict) and isinstance(name := section.get("store"), str):
            sections[f"stores.{name}"] = stores[name].model_dump(exclude_defaults=True)
    return [f"{section}={_digest(value)}" for section, value in sections.items()]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
