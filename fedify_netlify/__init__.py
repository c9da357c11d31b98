"""Durable, ordered background work and key-value state on Netlify, in Fedify's formats."""

from typing import TYPE_CHECKING

from fedify_netlify._lazy import lazy_names

if TYPE_CHECKING:
    from fedify_netlify.backends.netlify.blobs import get_deploy_store, get_store
    from fedify_netlify.backends.netlify.handler import create_netlify_queue_handler
    from fedify_netlify.backends.netlify.kv import NetlifyBlobsKvStore
    from fedify_netlify.backends.netlify.queue import NetlifyMessageQueue
    from fedify_netlify.backends.netlify.workloads import AsyncWorkloadsClient
    from fedify_netlify.cloudflare import WorkersD1KvStore, WorkersKvStore, WorkersMessageQueue
    from fedify_netlify.config import Site, load
    from fedify_netlify.core.atomic import AtomicKvStore, KvSwap, KvWrite
    from fedify_netlify.core.events import Verdict, WorkloadEvent
    from fedify_netlify.core.kv import ABSENT, CasKvStore, KvEntry, KvStore
    from fedify_netlify.core.memory import MemoryKvStore
    from fedify_netlify.core.queue import MessageQueue
    from fedify_netlify.core.runtime import Runtime
    from fedify_netlify.errors import (
        ConfigError,
        DoNotRetry,
        FedifyNetlifyError,
        NetlifyMessageQueueSendError,
        OutcomeUnknownError,
        RetryAfter,
    )
    from fedify_netlify.federation import Context, Federation, Job, Task
    from fedify_netlify.generated.models.task_events import (
        DeploySucceeded,
        FormSubmitted,
        ScheduledRun,
    )
    from fedify_netlify.invocation.outcomes import Snooze
    from fedify_netlify.postgres import PostgresKvStore

# Imported on first use, so that start-up is quick and `generate` can mend a broken generated/.
_MODULES = {
    "cloudflare": "WorkersD1KvStore WorkersKvStore WorkersMessageQueue",
    "config": "Site load",
    "core.atomic": "AtomicKvStore KvSwap KvWrite",
    "core.events": "Verdict WorkloadEvent",
    "core.kv": "ABSENT CasKvStore KvEntry KvStore",
    "core.memory": "MemoryKvStore",
    "core.queue": "MessageQueue",
    "core.runtime": "Runtime",
    "errors": "ConfigError DoNotRetry FedifyNetlifyError NetlifyMessageQueueSendError "
    "OutcomeUnknownError RetryAfter",
    "federation": "Context Federation Job Task",
    "generated.models.task_events": "DeploySucceeded FormSubmitted ScheduledRun",
    "invocation.outcomes": "Snooze",
    "backends.netlify.blobs": "get_deploy_store get_store",
    "backends.netlify.handler": "create_netlify_queue_handler",
    "backends.netlify.kv": "NetlifyBlobsKvStore",
    "backends.netlify.queue": "NetlifyMessageQueue",
    "backends.netlify.workloads": "AsyncWorkloadsClient",
    "postgres": "PostgresKvStore",
}

__all__ = [
    "ABSENT",
    "AsyncWorkloadsClient",
    "AtomicKvStore",
    "CasKvStore",
    "ConfigError",
    "Context",
    "DeploySucceeded",
    "DoNotRetry",
    "Federation",
    "FedifyNetlifyError",
    "FormSubmitted",
    "Job",
    "KvEntry",
    "KvStore",
    "KvSwap",
    "KvWrite",
    "MemoryKvStore",
    "MessageQueue",
    "NetlifyBlobsKvStore",
    "NetlifyMessageQueue",
    "NetlifyMessageQueueSendError",
    "OutcomeUnknownError",
    "PostgresKvStore",
    "RetryAfter",
    "Runtime",
    "ScheduledRun",
    "Site",
    "Snooze",
    "Task",
    "Verdict",
    "WorkersD1KvStore",
    "WorkersKvStore",
    "WorkersMessageQueue",
    "WorkloadEvent",
    "create_netlify_queue_handler",
    "get_deploy_store",
    "get_store",
    "load",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(__name__, _MODULES)

    def __dir__():
        return __all__
