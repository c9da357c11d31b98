"""Cloudflare's D1, Workers KV and Queues, in the formats of @fedify/cfworkers."""

from fedify_netlify.backends.cloudflare.client import CloudflareClient
from fedify_netlify.backends.cloudflare.d1 import WorkersD1KvStore
from fedify_netlify.backends.cloudflare.kv import WorkersKvStore
from fedify_netlify.backends.cloudflare.queue import (
    ProcessMessageResult,
    WorkersMessageQueue,
    WorkersQueueSendError,
)

__all__ = [
    "CloudflareClient",
    "ProcessMessageResult",
    "WorkersD1KvStore",
    "WorkersKvStore",
    "WorkersMessageQueue",
    "WorkersQueueSendError",
]
