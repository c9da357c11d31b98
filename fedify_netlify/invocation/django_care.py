"""Gives each attempt Django connections of its own, and closes them afterwards.

Django looks after connections only around its own requests. Here one would otherwise outlive its
message, and fail the next after the database has closed it, or the function has been frozen.
"""

import sys
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from fedify_netlify.concurrency.bridge import CALL_THREAD_NAME
from fedify_netlify.invocation.outcomes import Outcome

_opened: ContextVar[list[Any] | None] = ContextVar("django_connections", default=None)


async def with_fresh_connections(run: Callable[[], Awaitable[Outcome]]) -> Outcome:
    if "django.db" not in sys.modules:
        return await run()
    from asgiref.sync import ThreadSensitiveContext, sync_to_async
    from django.conf import settings
    from django.db.backends.signals import connection_created

    if not settings.configured:
        return await run()
    connection_created.connect(_note_opened)
    opened: list[Any] = []
    _opened.set(opened)
    # Async code reaches the database through one thread, which is now the attempt's own.
    async with ThreadSensitiveContext():
        try:
            return await run()
        finally:
            await sync_to_async(_close)(opened)


def _note_opened(connection: Any, **_: object) -> None:
    """Only on a plain function's thread, which ends with it. A pool's may serve others."""
    opened = _opened.get()
    if opened is not None and threading.current_thread().name == CALL_THREAD_NAME:
        opened.append(connection)


def _close(of_ended_threads: list[Any]) -> None:
    from django.db import connections

    connections.close_all()
    for connection in of_ended_threads:
        connection.inc_thread_sharing()
        connection.close()
