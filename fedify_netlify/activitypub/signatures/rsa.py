"""The default signer, and the key reader, on `cryptography`."""

import asyncio
import base64
import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

from fedify_netlify.activitypub.errors import InvalidKeyError, MissingExtraError
from fedify_netlify.activitypub.signatures.keys import RSA_MEMBERS
from fedify_netlify.concurrency.loops import PerLoop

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

_KEY_BITS = range(1024, 16385)
_THREADS = os.cpu_count() or 1
# A batch wakes a thread and the loop once, which matters on a busy machine. Small ones still
# let the loop send one while the threads sign the next.
_MAX_BATCH = 16

_Job = tuple[rsa.RSAPrivateKey, bytes, asyncio.Future[bytes]]
_waiting: PerLoop[list[_Job]] = PerLoop(list)


async def sign(jwk: Mapping[str, Any], data: bytes) -> bytes:
    """Signs on a thread, together with the others asked for in this turn of the loop."""
    key = load_rsa_key(jwk)
    loop, waiting = asyncio.get_running_loop(), _waiting.get()
    if not waiting:
        loop.call_soon(_hand_over, waiting)
    signature: asyncio.Future[bytes] = loop.create_future()
    waiting.append((key, data, signature))
    return await signature


def _hand_over(waiting: list[_Job]) -> None:
    jobs = waiting.copy()
    waiting.clear()
    size = min(_MAX_BATCH, math.ceil(len(jobs) / _THREADS))
    for start in range(0, len(jobs), size):
        batch = jobs[start : start + size]
        try:
            _threads(os.getpid()).submit(_sign_all, batch, asyncio.get_running_loop())
        except RuntimeError:
            # No thread can start, or the interpreter is exiting.
            _sign_all(batch, asyncio.get_running_loop())


def _sign_all(batch: list[_Job], loop: asyncio.AbstractEventLoop) -> None:
    outcomes: list[bytes | Exception] = []
    for key, data, _ in batch:
        try:
            outcomes.append(key.sign(data, padding.PKCS1v15(), SHA256()))
        except Exception as error:
            outcomes.append(error)
    loop.call_soon_threadsafe(_settle, batch, outcomes)


def _settle(batch: list[_Job], outcomes: list[bytes | Exception]) -> None:
    for (_, _, signature), outcome in zip(batch, outcomes, strict=True):
        if signature.done():
            continue
        if isinstance(outcome, Exception):
            signature.set_exception(outcome)
        else:
            signature.set_result(outcome)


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
    """Checks the numbers against each other, in place of OpenSSL's 300 ms of primality tests."""
    try:
        n, e, d, p, q, dp, dq, qi = (
            int.from_bytes(base64.urlsafe_b64decode(member + "==")) for member in members
        )
        if (
            n.bit_length() in _KEY_BITS
            and min(p, q) > 2
            and n == p * q
            and n % 2
            and (dp, dq) == (d % (p - 1), d % (q - 1))
            and e * dp % (p - 1) == e * dq % (q - 1) == qi * q % p == 1
        ):
            numbers = rsa.RSAPrivateNumbers(p, q, d, dp, dq, qi, rsa.RSAPublicNumbers(e, n))
            return numbers.private_key(unsafe_skip_rsa_key_validation=True)
    except ValueError:
        pass
    raise InvalidKeyError(
        "The RSA key is damaged: its numbers do not fit together, or it has under 1024 bits."
    )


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


@cache
def _threads(process_id: int) -> ThreadPoolExecutor:
    """Our own, so that slow plain tasks cannot hold up signing. Threads do not survive a fork."""
    return ThreadPoolExecutor(_THREADS, thread_name_prefix="fedify-netlify-signer")
