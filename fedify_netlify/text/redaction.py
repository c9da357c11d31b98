"""Hides passwords, tokens and private keys in whatever is shown: values, JSON text and errors."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

REDACTED = "<redacted>"

_JWK_SECRETS = ("d", "p", "q", "dp", "dq", "qi", "k", "oth")
_WORDS = (
    r"pass(?:word|wd|phrase)|secret|token|authorization|cookie|credentials?"
    r"|(?:api|secret|access)[_-]?key|private[_-]?key[a-z_]{0,12}"
)
_SECRET_NAME = re.compile(rf"(?:{_WORDS})\Z", re.IGNORECASE)
_IN_TEXT = re.compile(
    # What pydantic quotes, a named value as `repr` writes it, and a URL's user and keys.
    r"(input_value=).{1,200}?(?=, input_type=)"
    rf"""|((?:{_WORDS})['"]?(?:=|: ))(?:'[^'\n]*'|"[^"\n]*")"""
    r"|(://)[^/\s@:]*:[^/\s@]*(?=@)"
    rf"""|([?&][\w.-]{{0,40}}(?:{_WORDS}|key|signature)=)[^&\s'"]+""",
    re.IGNORECASE,
)
_PEM = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*KEY-----|$)", re.DOTALL)
_NAMES_A_KEY = re.compile(r'"(privateKey\w*|private_key|kty)\\*"\s*:')
_BASE64 = re.compile(r"[A-Za-z0-9+/_\-\r\n]{24,}+={0,2}\s*")
_BASE64_RUN = re.compile(r"[A-Za-z0-9_-]{12,}")
# A private key in DER is a sequence whose first member is the version, 0 or 1.
_DER = re.compile(rb"\x30(?:[\x00-\x7f]|\x81.|\x82..)\x02\x01[\x00\x01][\x02\x04\x30]", re.DOTALL)
_SHORTEST_SECRET = 4


def redacted(value: Any, message: object = None) -> Any:
    """A copy of parsed JSON without secrets, even in JSON or base64 that a string holds."""
    try:
        return _redacted(value, message)
    except RecursionError:
        return REDACTED


def scrub(text: str, message: object = None) -> str:
    """Also removes the message's own secrets from the text, even a key that is quoted in part."""
    if material := "\n".join(_key_material(message)):
        text = _BASE64_RUN.sub(lambda run: REDACTED if _shares(run[0], material) else run[0], text)
    for secret in _payload_secrets(message):
        text = text.replace(secret, REDACTED)
    return _IN_TEXT.sub(rf"\1\2\3\4{REDACTED}", _PEM.sub(REDACTED, text))


def _redacted(value: Any, message: object) -> Any:
    if isinstance(value, Mapping):
        return {
            name: REDACTED
            if _is_secret(name, value) and member and isinstance(member, (str, Mapping, list))
            else _redacted(member, message)
            for name, member in value.items()
        }
    if isinstance(value, (list, tuple)):
        return [_redacted(item, message) for item in value]
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError):
            inner = json.loads(value)
            hidden = set(_secret_slots(inner))
            safe = (
                [REDACTED if n in hidden else v for n, v in enumerate(inner)] if hidden else inner
            )
            safe = _redacted(safe, message)
            return value if safe == inner else json.dumps(safe, separators=(",", ":"))
    # What cannot be taken apart cannot be cleaned in part.
    is_a_key = _NAMES_A_KEY.search(value) or _is_an_encoded_key(value)
    return REDACTED if is_a_key else scrub(value, message)


def _is_secret(name: object, holder: Mapping[Any, Any]) -> bool:
    return bool(_SECRET_NAME.search(str(name))) or (name in _JWK_SECRETS and "kty" in holder)


def _secret_slots(slots: Any) -> Iterator[int]:
    """In a task's payload, a member holds the position of its value in one flat list."""
    if not isinstance(slots, list):
        return
    objects = [slot for slot in slots if isinstance(slot, dict)]
    waiting = [at for slot in objects for name, at in slot.items() if _is_secret(name, slot)]
    seen = set()
    while waiting:
        if type(at := waiting.pop()) is int and 0 <= at < len(slots) and at not in seen:
            seen.add(at)
            if isinstance(slot := slots[at], str):
                yield at
            elif isinstance(slot, dict | list):
                waiting += slot.values() if isinstance(slot, dict) else slot


def _payload_secrets(message: object) -> list[str]:
    data = message.get("data") if isinstance(message, Mapping) else None
    with suppress(ValueError, RecursionError):
        slots = json.loads(data) if isinstance(data, str) else None
        found = [slots[at] for at in _secret_slots(slots)] if slots else []
        return sorted((s for s in found if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)
    return []


def _is_an_encoded_key(text: str) -> bool:
    if not _BASE64.fullmatch(text):
        return False
    digits = re.sub("[^A-Za-z0-9+/]", "", text.replace("-", "+").replace("_", "/"))
    decoded = base64.b64decode(digits[: len(digits) // 4 * 4])
    inner = decoded.decode(errors="replace")
    return bool(_DER.match(decoded) or _PEM.search(inner) or _NAMES_A_KEY.search(inner))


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
