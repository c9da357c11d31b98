"""Tells Sentry of failures, once the application has loaded it."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from fedify_netlify.text.redaction import scrub

REPORTED = {"reported_as_exception": True}
"""The `extra` of a log line whose error Sentry has already, with its traceback."""

_FLUSH_SECONDS = 2


@contextmanager
def own_scope(message: Mapping[str, Any] | None = None) -> Iterator[None]:
    """For one attempt or request, so that its user and tags do not stay for the next."""
    if (sdk := _sdk()) is None:
        yield
        return
    with sdk.isolation_scope() as scope:
        if message is not None:
            scope.set_tag("task", message.get("taskName") or message.get("type"))
            scope.set_context("message", {"id": message.get("id")})
        scope.add_event_processor(partial(_made_safe, message))
        yield


def report(error: BaseException) -> None:
    if sdk := _sdk():
        sdk.capture_exception(error)


def is_in_use() -> bool:
    return _sdk() is not None


def flush() -> None:
    """It blocks. Sentry sends from a thread, which is frozen with the function."""
    if sdk := _sdk():
        sdk.flush(_FLUSH_SECONDS)


def _sdk() -> Any:
    """Version 1 has no isolation scopes."""
    sdk = sys.modules.get("sentry_sdk")
    return sdk if hasattr(sdk, "isolation_scope") else None


def _made_safe(message: Mapping[str, Any] | None, event: Any, hint: Any) -> Any:
    """Sentry sends each frame's variables, and a delivery's hold the sender's private keys."""
    if any(hasattr(hint.get("log_record"), mark) for mark in REPORTED):
        return None
    has_keys = message is not None and message.get("type") != "task"
    for error in event.get("exception", {}).get("values", ()):
        error["value"] = scrub(str(error.get("value") or ""), message)
        for frame in error.get("stacktrace", {}).get("frames", ()):
            if has_keys or (frame.get("module") or "").startswith("fedify_netlify."):
                frame.pop("vars", None)
    return event
