"""Makes errors and messages safe to log. Fanout and outbox messages carry private keys."""

import traceback
from collections.abc import Mapping
from types import TracebackType
from typing import Any

from fedify_netlify.text.printing import UNSTORABLE, Lines, printable
from fedify_netlify.text.redaction import REDACTED, scrub

_MAX_REASON = 400


class PrivateJwk(dict[str, Any]):
    """A private key that works as a dict but does not print."""

    def __repr__(self) -> str:
        return REDACTED


def guarded(message: Mapping[str, Any]) -> dict[str, Any]:
    """The same message, safe to log or repr."""
    keys = message.get("keys")
    if not isinstance(keys, list):
        return dict(message)
    return {**message, "keys": [_guarded_key(key) for key in keys]}


def describe_error(error: BaseException, message: object) -> str:
    """A short, safe reason for a failure of `message`."""
    text = scrub(f"{type(error).__name__}: {error}".removesuffix(": "), message)
    text = storable(text)
    return text if len(text) <= _MAX_REASON else text[: _MAX_REASON - 3] + "..."


def storable(text: str) -> str:
    return UNSTORABLE.sub("\ufffd", text)


def safe_traceback(
    error: BaseException, message: object, start: TracebackType | None = None
) -> str:
    """Only frames keep their line feeds: an exception's own text takes one line."""
    whole = traceback.format_exception(type(error), error, start or error.__traceback__)
    parts = (scrub(part, message) for part in whole)
    lines = (p if p[:1].isspace() else printable(p.removesuffix("\n")) + "\n" for p in parts)
    return Lines("".join(lines).rstrip())


def _guarded_key(key: Any) -> Any:
    if isinstance(key, Mapping) and isinstance(key.get("privateKey"), Mapping):
        return {**key, "privateKey": PrivateJwk(key["privateKey"])}
    return key
