"""Keeps private keys, which fanout and outbox messages carry, out of anything shown."""

import re
import traceback
from collections.abc import Iterator, Mapping
from types import TracebackType
from typing import Any

from fedify_netlify.core.text import UNSTORABLE, Lines, printable

REDACTED = "<redacted>"

_JWK_SECRETS = ("d", "p", "q", "dp", "dq", "qi", "k", "oth")
_PEM = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*KEY-----|$)", re.DOTALL)
_BASE64_RUN = re.compile(r"[A-Za-z0-9_-]{12,}")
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


def redacted(value: Any) -> Any:
    """A copy of parsed JSON without private key material, wherever it stands."""
    if isinstance(value, Mapping):
        secret = ("privateKey", *(_JWK_SECRETS if "kty" in value else ()))
        return {name: REDACTED if name in secret else redacted(v) for name, v in value.items()}
    if isinstance(value, (list, tuple)):
        return [redacted(item) for item in value]
    return _PEM.sub(REDACTED, value) if isinstance(value, str) else value


def scrub(text: str, message: object) -> str:
    """Removes the message's key material from text, even where it is quoted only in part."""
    secrets = "\n".join(_key_material(message))
    if secrets:
        text = _BASE64_RUN.sub(lambda run: REDACTED if _shares(run[0], secrets) else run[0], text)
    return _PEM.sub(REDACTED, text)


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


def _key_material(message: object) -> Iterator[str]:
    keys = message.get("keys") if isinstance(message, Mapping) else None
    for key in keys if isinstance(keys, list) else ():
        jwk = key.get("privateKey") if isinstance(key, Mapping) else None
        if isinstance(jwk, Mapping):
            yield from (str(jwk[name]) for name in _JWK_SECRETS if name in jwk)
        elif isinstance(jwk, str):
            yield jwk


def _shares(run: str, secrets: str) -> bool:
    return any(run[start : start + 12] in secrets for start in range(len(run) - 11))
