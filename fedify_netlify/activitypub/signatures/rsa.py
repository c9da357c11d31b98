"""Reads, makes and uses RSA keys, with `cryptography`."""

import base64
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

from fedify_netlify.activitypub.errors import InvalidKeyError, MissingExtraError
from fedify_netlify.activitypub.signatures.keys import DAMAGED, RSA_MEMBERS, rsa_numbers

try:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import padding, rsa
    from cryptography.hazmat.primitives.hashes import SHA256
except ImportError as error:
    raise MissingExtraError(
        "Signing deliveries and making keys need the `cryptography` package. Install it with: "
        "pip install 'fedify-netlify[delivery]'"
    ) from error


def signing_function(jwk: Mapping[str, Any]) -> Callable[[bytes], bytes]:
    return partial(load_rsa_key(jwk).sign, padding=padding.PKCS1v15(), algorithm=SHA256())


def read_key(source: int | str | Mapping[str, Any]) -> tuple[Mapping[str, str], str]:
    if isinstance(source, int):
        key = rsa.generate_private_key(65537, source)
    else:
        key = _load_pem(source) if isinstance(source, str) else load_rsa_key(source)
    secret = key.private_numbers()
    public = secret.public_numbers
    numbers = (public.n, public.e, secret.d, secret.p, secret.q)
    crt = (secret.dmp1, secret.dmq1, secret.iqmp)
    pem = key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return dict(zip(RSA_MEMBERS, map(_base64url, numbers + crt), strict=True)), pem.decode()


def load_rsa_key(jwk: Mapping[str, Any]) -> rsa.RSAPrivateKey:
    return _load(tuple(jwk[name] for name in RSA_MEMBERS))


@lru_cache(maxsize=1024)
def _load(members: tuple[str, ...]) -> rsa.RSAPrivateKey:
    n, e, d, p, q, dp, dq, qi = rsa_numbers(members)
    numbers = rsa.RSAPrivateNumbers(p, q, d, dp, dq, qi, rsa.RSAPublicNumbers(e, n))
    try:
        return numbers.private_key(unsafe_skip_rsa_key_validation=True)
    except ValueError:
        raise InvalidKeyError(DAMAGED) from None


def _load_pem(text: str) -> rsa.RSAPrivateKey:
    try:
        key = serialization.load_pem_private_key(text.encode(), None)
    except TypeError:
        raise InvalidKeyError("The key has a password. Remove it with `openssl pkey`.") from None
    except (ValueError, UnsupportedAlgorithm):
        raise InvalidKeyError(
            "The private key is neither PEM nor a JWK. Pass the file's content, not its name."
        ) from None
    if not isinstance(key, rsa.RSAPrivateKey):
        raise InvalidKeyError("HTTP signatures need an RSA key.")
    return key


def _base64url(number: int) -> str:
    data = number.to_bytes((number.bit_length() + 7) // 8)
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
