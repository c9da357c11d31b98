"""What is compared with what. Each difference is filed under the file of ours to look at."""

import json
import re
from collections import defaultdict
from datetime import timedelta

from fedify_netlify.backends.netlify import limits
from tests.drift.members import differences, read_schema, schema_members
from tests.drift.traffic import request_differences, value_differences
from tests.drift.upstream import HERE

INTERFACES_FILE = HERE / "interfaces.json"

_MESSAGES = {f"{kind.title()}Message": kind for kind in ("fanout", "inbox", "outbox", "task")}
# By name: the TypeScript type, and our schema of it.
_SHAPES = {
    **{
        name: (f'Extract<Fedify.Message, {{type: "{kind}"}}>', f"message.schema.json#/$defs/{name}")
        for name, kind in _MESSAGES.items()
    },
    "MessageType": (
        'Fedify.Message["type"]',
        "envelope.schema.json#/$defs/OpaqueMessage/properties/type",
    ),
    "FirstKnock": (
        'Fedify.FederationOptions<void>["firstKnock"]',
        "config.schema.json#/$defs/DeliveryConfig/properties/first_knock",
    ),
    "AsyncWorkloadConfig": (
        "Workloads.AsyncWorkloadConfig<Workloads.CustomAsyncWorkloadEvent>",
        "workload_config.schema.json",
    ),
    "RetryRequest": (
        'Workloads.InternalEvents["awl:retry-failed-events"]',
        "event.schema.json#/$defs/RetryRequest",
    ),
    "DeleteRequest": (
        'Workloads.InternalEvents["awl:delete-events"]',
        "event.schema.json#/$defs/DeleteRequest",
    ),
    "WorkloadResult": (
        'Awaited<ReturnType<Workloads.AsyncWorkloadsClient["send"]>>',
        "event.schema.json#/$defs/WorkloadResult",
    ),
    "BlobsContext": ("Blobs.EnvironmentContext", "blobs.schema.json"),
    "Consistency": (
        'Blobs.GetStoreOptions["consistency"]',
        "config.schema.json#/$defs/BlobsStoreConfig/properties/consistency",
    ),
}
# A schema holds these as their source text.
_FUNCTIONS = ("AsyncWorkloadConfig.backoffSchedule", "AsyncWorkloadConfig.eventFilter")
# What exported files call, or our classes mirror. They have no wire shape, and so no schema.
_INTERFACES = {
    "AsyncWorkloadEvent": "Workloads.AsyncWorkloadEvent",
    "AsyncWorkloadConfig": "Pick<Workloads.AsyncWorkloadConfig, 'backoffSchedule' | 'eventFilter'>",
    "ClientOptions": "NonNullable<ConstructorParameters<typeof Workloads.AsyncWorkloadsClient>[0]>",
    "SendOptions": "NonNullable<Parameters<Workloads.AsyncWorkloadsClient['send']>[1]>",
    "RetryAfterOptions": "ConstructorParameters<typeof Workloads.ErrorRetryAfterDelay>[0]",
    "GetStoreOptions": "Blobs.GetStoreOptions",
    "Region": "NonNullable<Blobs.GetDeployStoreOptions['region']>",
    "KvStore": "Fedify.KvStore",
    "KvStoreSetOptions": "Fedify.KvStoreSetOptions",
    "MessageQueue": "Fedify.MessageQueue",
    "EnqueueOptions": "Fedify.MessageQueueEnqueueOptions",
}
# By the name under which recordings.mjs keeps them.
_SAMPLES = {
    **{kind: f"message.schema.json#/$defs/{name}" for name, kind in _MESSAGES.items()},
    **{name: f"event.schema.json#/$defs/{name}" for name in ("NetlifyEvent", "ManagementReceipt")},
    **{name: f"blobs.schema.json#/$defs/{name}" for name in ("BlobPage", "SignedUrl")},
}
# Only a signed request from another server makes one.
del _SAMPLES["inbox"]
_STATE_KEY = re.compile(
    r"/site/site:async-workloads-state-pending/pr_\d{3}-du_\d+-qt_\d+/ei_[\w-]+/en_am9i\.json"
)
_LIMITS = "fedify_netlify/backends/netlify/limits.py"


def compare(upstream):
    """The differences, by the file of ours that they concern."""
    declared, recorded = _declarations(upstream), upstream.recordings()
    sections = defaultdict(dict)
    for place, found in (
        *_of_declarations(declared),
        *_of_recordings(recorded),
        *_of_limits(upstream.constants("@netlify/async-workloads"), recorded["limits"]),
    ):
        for difference in found:
            # A member that is both declared and recorded is told once.
            sections[place].setdefault(difference.partition(":")[0], difference)
    return {place: list(found.values()) for place, found in sorted(sections.items())}


def accept_interfaces(upstream):
    INTERFACES_FILE.write_text(json.dumps(_declarations(upstream)["interfaces"], indent=2) + "\n")


def _declarations(upstream):
    return upstream.declarations({name: shape[0] for name, shape in _SHAPES.items()}, _INTERFACES)


def _place(reference):
    return f"schemas/{reference.partition('#')[0]}"


def _of_declarations(declared):
    for name, (_, reference) in _SHAPES.items():
        ours = schema_members(reference, name)
        ours |= {path: "optional function" for path in _FUNCTIONS if path in ours}
        yield _place(reference), differences(ours, declared["shapes"][name] or {})
    known = json.loads(INTERFACES_FILE.read_bytes())
    for name, theirs in declared["interfaces"].items():
        found = differences(known.get(name) or {}, theirs) if theirs else [f"removed  {name}"]
        yield "tests/drift/interfaces.json", found


def _of_recordings(recorded):
    script, samples = "tests/drift/recordings.mjs", recorded["samples"]
    yield script, [f"failed   {name}: {error}" for name, error in recorded["failures"].items()]
    for name, reference in _SAMPLES.items():
        if name not in samples:
            yield script, [f"missing  a sample of {name}"]
        for value in samples.get(name, ()):
            title = reference.rpartition("/")[2]
            yield _place(reference), value_differences(value, reference, title)
    by_host = defaultdict(list)
    for request in recorded["requests"]:
        by_host[request["host"].partition(".")[0]].append(request)
    workloads, blobs = "async_workloads.openapi.json", "blobs.openapi.json"
    # Netlify's client has no management calls: they were made for it, and gave the receipts.
    management = ("retryFailedEvents", "deleteEvents")
    yield _place(workloads), request_differences(by_host["site"], workloads, management)
    # Netlify's local server never pages.
    paging = ("listBlobs query cursor",)
    yield _place(blobs), request_differences(by_host["edge"] + by_host["api"], blobs, paging)
    if (ack := samples.get("ack")) != [{"status": 200, "x-awl-ack": "ack"}]:
        yield _place(workloads), [f"retyped  the acknowledgement: now {ack}"]
    if not _STATE_KEY.fullmatch(key := samples.get("stateKey", [""])[0]):
        yield _place("event.schema.json"), [f"retyped  the key of a NetlifyEvent: now {key!r}"]


def _of_limits(constants, measured):
    def milliseconds(duration):
        return duration / timedelta(milliseconds=1)

    padding = min(constants.get("timeoutPadding", {0}))
    priority = read_schema("event.schema.json#/properties/priority")[1]
    theirs = constants | {name: {value} for name, value in measured.items()}
    for place, name, ours in (
        (_LIMITS, "MAX_DELAY_MS", milliseconds(limits.MAX_DELAY)),
        (_LIMITS, "MAX_BACKOFF_DELAY_MS", milliseconds(limits.MAX_BACKOFF)),
        (_LIMITS, "MAX_RETRY_ATTEMPTS", limits.DEFAULT_MAX_RETRIES),
        (_LIMITS, "INITIAL_DELAY_MS", milliseconds(limits.DEFAULT_BACKOFF[0])),
        (_LIMITS, "DELAY_MULTIPLE", limits.DEFAULT_BACKOFF[2] / limits.DEFAULT_BACKOFF[0]),
        (_LIMITS, "EVENT_CHAIN_LIMIT", limits.EVENT_CHAIN_LIMIT),
        (_LIMITS, "DEFAULT_EVENT_PRIORITY_RANGE", limits.MAX_PRIORITY),
        (_LIMITS, "DEFAULT_PENDING_UPPER_LIMIT", limits.DEFAULT_PENDING_LIMIT),
        (_LIMITS, "standardFnTimeout", milliseconds(limits.FUNCTION_TIMEOUT) + padding),
        (_LIMITS, "bgFnTimeout", milliseconds(limits.BACKGROUND_TIMEOUT) + padding),
        (_LIMITS, "keyBytes", limits.MAX_KEY_BYTES),
        (_LIMITS, "storeNameBytes", limits.MAX_STORE_NAME_BYTES),
        (_LIMITS, "metadataBytes", limits.MAX_METADATA_BYTES),
        ("schemas/event.schema.json", "DEFAULT_EVENT_PRIORITY_RANGE", priority["maximum"]),
        (_LIMITS, "DELAYED_TIME_LOWER_BOUND", milliseconds(limits.DELAYED_FROM)),
    ):
        if name not in theirs:
            yield place, [f"removed  {name}"]
        for value in sorted(theirs.get(name, set()) - {ours}):
            yield place, [f"changed  {name}: {ours:.0f} -> {value:.0f}"]
