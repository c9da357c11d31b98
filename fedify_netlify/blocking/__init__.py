"""The package's names without `await`, for Django, Flask, scripts and plain-function tasks."""

from importlib import import_module
from typing import TYPE_CHECKING

import fedify_netlify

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

_OF_A_FEDERATION = {"Context": "Context", "Job": "BlockingJob", "Task": "BlockingTask"}

if not TYPE_CHECKING:

    def __getattr__(name):
        from fedify_netlify.blocking.faces import MODULE_OF

        if name in _OF_A_FEDERATION:
            return getattr(import_module(f"{__name__}.federation"), _OF_A_FEDERATION[name])
        if name in MODULE_OF:
            return getattr(import_module(f"{__name__}.{MODULE_OF[name]}"), name)
        if name in fedify_netlify.__all__:
            return getattr(fedify_netlify, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
