"""The package's names without `await`, for Django, Flask, scripts and plain-function tasks."""

from typing import TYPE_CHECKING

import fedify_netlify
from fedify_netlify._lazy import lazy_names
from fedify_netlify.blocking.homes import HOMES

if TYPE_CHECKING:
    from fedify_netlify import (
        ABSENT,
        ConfigError,
        DeploySucceeded,
        DoNotRetry,
        FedifyNetlifyError,
        FormSubmitted,
        KvEntry,
        KvSwap,
        KvWrite,
        NetlifyMessageQueueSendError,
        OutcomeUnknownError,
        RetryAfter,
        Runtime,
        ScheduledRun,
        Snooze,
        Verdict,
        WorkloadEvent,
    )
    from fedify_netlify.blocking.cloudflare import (
        WorkersD1KvStore,
        WorkersKvStore,
        WorkersMessageQueue,
    )
    from fedify_netlify.blocking.contracts import (
        AtomicKvStore,
        CasKvStore,
        KvStore,
        MemoryKvStore,
        MessageQueue,
    )
    from fedify_netlify.blocking.federation import BlockingJob as Job
    from fedify_netlify.blocking.federation import BlockingTask as Task
    from fedify_netlify.blocking.federation import Context, Federation
    from fedify_netlify.blocking.netlify import (
        AsyncWorkloadsClient,
        NetlifyBlobsKvStore,
        NetlifyMessageQueue,
        create_netlify_queue_handler,
        get_deploy_store,
        get_store,
    )
    from fedify_netlify.blocking.postgres import PostgresKvStore
    from fedify_netlify.blocking.site import Site, load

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
    # A name with no blocking form of its own is the top level's.
    __getattr__ = lazy_names(__name__, {"": " ".join(fedify_netlify.__all__), **HOMES})

    def __dir__():
        return __all__
