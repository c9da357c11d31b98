"""Makes and reads RSA key pairs. Both need the `delivery` extra."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedify_netlify.activitypub.errors import InvalidKeyError
from fedify_netlify.activitypub.signatures.keys import private_jwk
from fedify_netlify.core.jsontext import parse
from fedify_netlify.text.saved import decode_saved
from fedify_netlify.text.secrets import PrivateJwk


@dataclass(frozen=True)
class KeyPair:
    """Keep `private_jwk` secret. `public_pem` is the actor document's `publicKeyPem`."""

    private_jwk: dict[str, Any] = field(repr=False)
    public_jwk: dict[str, Any] = field(repr=False)
    public_pem: str = field(repr=False)

    def sender_key(self, key_id: str) -> dict[str, Any]:
        """An item of `send_activity`'s `keys`. `key_id` is the URL that serves the public key."""
        return {"keyId": key_id, "privateKey": self.private_jwk}


def generate_key_pair(bits: int = 2048) -> KeyPair:
    """A new RSA key pair."""
    if not isinstance(bits, int) or not 2048 <= bits <= 8192:
        raise ValueError("bits is from 2048 to 8192.")
    return _key_pair(bits)


def load_key_pair(private_key: str | bytes | Mapping[str, Any]) -> KeyPair:
    """Reads a private RSA key: a JWK, its JSON text, or PEM (PKCS #1 or #8) with no password."""
    if isinstance(private_key, bytes):
        private_key = decode_saved(private_key)
    if isinstance(private_key, str):
        text = private_key.removeprefix("\ufeff").strip()
        if not text:
            raise InvalidKeyError("The private key is empty. Check the file or variable.")
        if not text.startswith("{"):
            return _key_pair(_mended_pem(text))
        try:
            private_key = parse(text)
        except ValueError:
            raise InvalidKeyError("The private key starts like a JWK, but is not JSON.") from None
    if not isinstance(private_key, Mapping):
        raise TypeError(f"A private key is a JWK or text, not {type(private_key).__name__}.")
    jwk = private_jwk(private_key)
    if jwk["kty"] != "RSA":
        raise InvalidKeyError("HTTP signatures need an RSA key.")
    return _key_pair(jwk)


def _mended_pem(text: str) -> str:
    if "PUBLIC KEY-----" in text and "PRIVATE KEY-----" not in text:
        raise InvalidKeyError("This is a public key. Signing needs the private one.")
    # In an environment variable, line breaks are often written out.
    lines = text.replace("\\r", "").replace("\\n", "\n").splitlines()
    return "\n".join(filter(None, map(str.strip, lines)))


def _key_pair(source: int | str | Mapping[str, Any]) -> KeyPair:
    from fedify_netlify.activitypub.signatures.rsa import read_key

    members, public_pem = read_key(source)
    kind = {"kty": "RSA", "alg": "RS256"}
    public_jwk = kind | {"n": members["n"], "e": members["e"]}
    return KeyPair(PrivateJwk({**kind, **members}), public_jwk, public_pem)
