"""Signs with the packed Python's own OpenSSL, in a function that does not carry `cryptography`.

Any producer can send a queue a delivery, so no build can tell that a queue will never sign.
"""

import ctypes
import hashlib
import sys
import weakref
from collections.abc import Callable, Mapping
from ctypes import POINTER, byref, c_char_p, c_int, c_long, c_uint, c_void_p
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from fedify_netlify.activitypub.errors import InvalidKeyError
from fedify_netlify.activitypub.signatures.keys import DAMAGED, RSA_MEMBERS, rsa_numbers

LIBRARY = next(Path(sys.prefix, "lib").glob("libcrypto.so.*"), Path(sys.prefix, "libcrypto"))

_NID_SHA256 = 672
_INTEGER, _SEQUENCE = 0x02, 0x30


def signing_function(jwk: Mapping[str, Any]) -> Callable[[bytes], bytes]:
    return _load(tuple(jwk[name] for name in RSA_MEMBERS))


@lru_cache(maxsize=1024)
def _load(members: tuple[str, ...]) -> Callable[[bytes], bytes]:
    openssl, numbers = _openssl(), rsa_numbers(members)
    # PKCS #1 has a version, and then the numbers in the order of a JWK's members.
    integers = (_der(_INTEGER, n.to_bytes(n.bit_length() // 8 + 1)) for n in (0, *numbers))
    der = _der(_SEQUENCE, b"".join(integers))
    if not (key := openssl.d2i_RSAPrivateKey(None, byref(c_char_p(der)), len(der))):
        raise InvalidKeyError(DAMAGED)

    def sign(data: bytes) -> bytes:
        digest, length = hashlib.sha256(data).digest(), c_uint()
        signature = ctypes.create_string_buffer((numbers[0].bit_length() + 7) // 8)
        if openssl.RSA_sign(_NID_SHA256, digest, len(digest), signature, byref(length), key) != 1:
            raise InvalidKeyError(DAMAGED)
        return signature.raw[: length.value]

    weakref.finalize(sign, openssl.RSA_free, key).atexit = False
    return sign


def _der(tag: int, content: bytes) -> bytes:
    length = len(content).to_bytes((len(content).bit_length() + 7) // 8)
    return bytes([tag, *([0x80 | len(length)] if len(content) > 127 else [])]) + length + content


@cache
def _openssl() -> ctypes.CDLL:
    library = ctypes.CDLL(str(LIBRARY))
    library.d2i_RSAPrivateKey.argtypes = (c_void_p, POINTER(c_char_p), c_long)
    library.d2i_RSAPrivateKey.restype = c_void_p
    library.RSA_sign.argtypes = (c_int, c_char_p, c_uint, c_char_p, POINTER(c_uint), c_void_p)
    library.RSA_free.argtypes = (c_void_p,)
    return library
