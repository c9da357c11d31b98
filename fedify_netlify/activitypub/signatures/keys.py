"""Checks a sender's keys by their shape. It needs no cryptography, and never quotes a key."""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fedify_netlify.activitypub.errors import InvalidKeyError
from fedify_netlify.generated.models.message import SenderKey
from fedify_netlify.text.secrets import PrivateJwk

DAMAGED = "The RSA key is damaged: its numbers do not fit together, or it has under 1024 bits."
_KEY_BITS = range(1024, 16385)
RSA_MEMBERS = ("n", "e", "d", "p", "q", "dp", "dq", "qi")

_BASE64URL = re.compile(r"[A-Za-z0-9_-]+")
# It goes between quotes in a header.
_KEY_ID = re.compile(r"[a-z][a-z0-9+.-]*:[!#-\[\]-~]+")
_HOW = "Make one with generate_key_pair(), or read a PEM or JSON text with load_key_pair()."


def sender_keys(keys: Iterable[Mapping[str, Any] | SenderKey]) -> list[SenderKey]:
    """The keys as a Fedify worker would also load them."""
    if isinstance(keys, (str, bytes, Mapping, SenderKey)) or not isinstance(keys, Iterable):
        raise TypeError('keys is a list, as in [{"keyId": url, "privateKey": jwk}].')
    checked = []
    for key in keys:
        members = key.to_wire() if isinstance(key, SenderKey) else key
        if not isinstance(members, Mapping) or not {"keyId", "privateKey"} <= members.keys():
            raise TypeError('Each key is a mapping like {"keyId": url, "privateKey": jwk}.')
        key_id, jwk = _key_id(members["keyId"]), private_jwk(members["privateKey"])
        checked.append(SenderKey.model_construct(key_id=key_id, private_key=jwk))
    if not checked:
        raise ValueError(f"keys is empty, and inboxes refuse unsigned activities. {_HOW}")
    return checked


def signing_key(keys: Sequence[SenderKey]) -> tuple[str, PrivateJwk] | None:
    """The id and JWK of the first RSA key, the only kind that HTTP signatures use."""
    for key in keys:
        if key.private_key.get("kty") == "RSA":
            return _key_id(key.key_id), private_jwk(key.private_key)
    return None


def rsa_key(keys: Iterable[Mapping[str, Any] | SenderKey]) -> tuple[str, PrivateJwk]:
    if key := signing_key(sender_keys(keys)):
        return key
    raise InvalidKeyError("HTTP signatures need an RSA key.")


def private_jwk(jwk: object) -> PrivateJwk:
    if not isinstance(jwk, Mapping):
        raise InvalidKeyError(f"A private key is a JWK, not a {type(jwk).__name__}. {_HOW}")
    needed: Sequence[str]
    if jwk.get("kty") == "RSA":
        algorithm, needed = "RS256", RSA_MEMBERS
        if jwk.get("alg", algorithm) != algorithm:
            raise InvalidKeyError("An RSA key's `alg` must be RS256, or be left out.")
    elif jwk.get("kty") == "OKP" and jwk.get("crv") == "Ed25519":
        algorithm, needed = "Ed25519", ("x", "d")
    else:
        raise InvalidKeyError(f"The private key's `kty` is not RSA, or OKP with Ed25519. {_HOW}")
    if "d" not in jwk:
        raise InvalidKeyError("This is a public key. Signing needs the private one.")
    for name in needed:
        if not isinstance(jwk.get(name), str) or not _BASE64URL.fullmatch(jwk[name]):
            raise InvalidKeyError(f"The private key's `{name}` is missing, or is not base64url.")
    return PrivateJwk({**jwk, "alg": algorithm})


def _key_id(key_id: object) -> str:
    if not isinstance(key_id, str) or not _KEY_ID.fullmatch(key_id):
        raise InvalidKeyError(
            "keyId must be the URL of the public key, in ASCII and without quotes or spaces, such "
            "as https://example.com/users/alice#main-key."
        )
    return key_id


def rsa_numbers(members: Iterable[str]) -> tuple[int, ...]:
    """Checks the numbers against each other, in place of OpenSSL's 300 ms of primality tests."""
    try:
        numbers = tuple(int.from_bytes(base64.urlsafe_b64decode(m + "==")) for m in members)
    except ValueError:
        raise InvalidKeyError(DAMAGED) from None
    n, e, d, p, q, dp, dq, qi = numbers
    if not (
        n.bit_length() in _KEY_BITS
        and min(p, q) > 2
        and n == p * q
        and n % 2
        and (dp, dq) == (d % (p - 1), d % (q - 1))
        and e * dp % (p - 1) == e * dq % (q - 1) == qi * q % p == 1
    ):
        raise InvalidKeyError(DAMAGED)
    return numbers
