"""The queue side of Fedify: tasks, inbox listeners and ActivityPub delivery."""

from typing import TYPE_CHECKING

from fedify_netlify._lazy import lazy_names

if TYPE_CHECKING:
    from fedify_netlify.activitypub.delivery.circuits import FailingServer
    from fedify_netlify.activitypub.delivery.outbox import PermanentFailure
    from fedify_netlify.activitypub.errors import (
        DocumentRefusedError,
        InvalidKeyError,
        MissingExtraError,
    )
    from fedify_netlify.activitypub.hosting import DeliveryHost
    from fedify_netlify.activitypub.inbox.reactions import Reaction
    from fedify_netlify.activitypub.sanitizing import sanitize_html
    from fedify_netlify.activitypub.signatures.key_pairs import (
        KeyPair,
        generate_key_pair,
        load_key_pair,
    )
    from fedify_netlify.federation.context import Context
    from fedify_netlify.federation.federation import Federation
    from fedify_netlify.http.errors import AddressRefusedError, DeliveryError
    from fedify_netlify.http.messages import PinnedRequest as DeliveryRequest
    from fedify_netlify.http.messages import Response as DeliveryResponse
    from fedify_netlify.jobs.handle import Job
    from fedify_netlify.jobs.status import JobProgress, JobRun, JobStatus
    from fedify_netlify.payloads.decoding import decode_task_data
    from fedify_netlify.payloads.encoding import encode_task_data
    from fedify_netlify.payloads.errors import TaskDataError
    from fedify_netlify.payloads.values import BigInt, Instant, JsMap, JsValue, Url, Vocab
    from fedify_netlify.tasks.running import TaskFailure
    from fedify_netlify.tasks.task import Task

# Imported on first use, so that a site with only tasks never loads ActivityPub.
_MODULES = {
    "activitypub.delivery.circuits": "FailingServer",
    "activitypub.errors": "DocumentRefusedError InvalidKeyError MissingExtraError",
    "activitypub.hosting": "DeliveryHost",
    "activitypub.signatures.key_pairs": "KeyPair generate_key_pair load_key_pair",
    "activitypub.delivery.outbox": "PermanentFailure",
    "activitypub.inbox.reactions": "Reaction",
    "activitypub.sanitizing": "sanitize_html",
    "federation.context": "Context",
    "federation.federation": "Federation",
    "http.errors": "AddressRefusedError DeliveryError",
    "http.messages": "DeliveryRequest=PinnedRequest DeliveryResponse=Response",
    "payloads.decoding": "decode_task_data",
    "payloads.encoding": "encode_task_data",
    "payloads.errors": "TaskDataError",
    "payloads.values": "BigInt Instant JsMap JsValue Url Vocab",
    "jobs.handle": "Job",
    "jobs.status": "JobProgress JobRun JobStatus",
    "tasks.running": "TaskFailure",
    "tasks.task": "Task",
}

__all__ = [
    "AddressRefusedError",
    "BigInt",
    "Context",
    "DeliveryError",
    "DeliveryHost",
    "DeliveryRequest",
    "DeliveryResponse",
    "DocumentRefusedError",
    "FailingServer",
    "Federation",
    "Instant",
    "InvalidKeyError",
    "Job",
    "JobProgress",
    "JobRun",
    "JobStatus",
    "JsMap",
    "JsValue",
    "KeyPair",
    "MissingExtraError",
    "PermanentFailure",
    "Reaction",
    "Task",
    "TaskDataError",
    "TaskFailure",
    "Url",
    "Vocab",
    "decode_task_data",
    "encode_task_data",
    "generate_key_pair",
    "load_key_pair",
    "sanitize_html",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(__name__, _MODULES)

    def __dir__():
        return __all__
