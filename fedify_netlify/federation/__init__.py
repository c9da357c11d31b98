"""The queue side of Fedify: tasks, inbox listeners and ActivityPub delivery."""

from fedify_netlify.activitypub.circuits import FailingServer
from fedify_netlify.activitypub.errors import (
    DocumentRefusedError,
    InvalidKeyError,
    MissingExtraError,
)
from fedify_netlify.activitypub.hosting import DeliveryHost
from fedify_netlify.activitypub.key_pairs import KeyPair, generate_key_pair, load_key_pair
from fedify_netlify.activitypub.outbox import PermanentFailure
from fedify_netlify.activitypub.reactions import Reaction
from fedify_netlify.activitypub.sanitizing import sanitize_html
from fedify_netlify.federation.federation import Context, Federation
from fedify_netlify.http.errors import AddressRefusedError, DeliveryError
from fedify_netlify.http.messages import PinnedRequest as DeliveryRequest
from fedify_netlify.http.messages import Response as DeliveryResponse
from fedify_netlify.payloads.decoding import decode_task_data
from fedify_netlify.payloads.encoding import encode_task_data
from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.payloads.values import BigInt, Instant, JsMap, JsValue, Url, Vocab
from fedify_netlify.tasks.jobs.handle import Job
from fedify_netlify.tasks.jobs.status import JobProgress, JobRun, JobStatus
from fedify_netlify.tasks.running import TaskFailure
from fedify_netlify.tasks.task import Task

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
