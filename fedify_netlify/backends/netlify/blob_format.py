"""How @fedify/netlify lays entries out as blobs."""

import base64
import binascii
import random
from functools import lru_cache
from typing import Any

from fedify_netlify.backends.netlify.blobs import Blob
from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.kv import KvEntry, KvKey, instant_of
from fedify_netlify.core.wire import given, read_stored
from fedify_netlify.errors import StoredFormatError
from fedify_netlify.generated.models.blob_metadata import BlobMetadata

_PREFIX = "fedify1."
_WHITESPACE = " \t\r\n"
_STAMP_LENGTH = 32
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_STANDARD = bytes.maketrans(b"-_", b"+/")
# The system's source, since a seeded or forked generator would repeat another writer's stamps.
_RANDOM = random.SystemRandom()


def encode_key(key: KvKey) -> str:
    try:
        parts = [base64.urlsafe_b64encode(part.encode()).rstrip(b"=").decode() for part in key]
    except UnicodeEncodeError:
        raise ValueError("A key's parts must be valid Unicode, with no lone surrogate.") from None
    return _PREFIX + "".join(f"{part}." for part in parts)


def decode_key(name: str) -> KvKey | None:
    """None for a blob that is not an entry."""
    if not (name.startswith(_PREFIX) and name.endswith(".")) or name == _PREFIX:
        return None
    start, _, last = name[:-1].rpartition(".")
    try:
        return (*_decode_start(start), _decode_part(last))
    except ValueError:
        return None


# The keys of a listing mostly differ in their last part alone.
@lru_cache(maxsize=256)
def _decode_start(start: str) -> KvKey:
    return tuple(map(_decode_part, start.split(".")[1:]))


def _decode_part(text: str) -> str:
    encoded = text.encode()
    part = binascii.a2b_base64(encoded.translate(_STANDARD) + b"==")
    if binascii.b2a_base64(part).translate(_URL_SAFE, b"=\n") != encoded:
        raise ValueError("it is not as encode_key writes it")
    return part.decode()


def encode_blob(text: str | None, expires_ms: int | None) -> tuple[bytes, dict[str, Any]]:
    """The body and metadata of a value, or of a tombstone if `text` is None.

    An ETag is the MD5 of the body alone, so equal values would share one. The body therefore ends
    in a stamp of random JSON whitespace, which gives each write its own and is ignored by readers.
    """
    bits = _RANDOM.getrandbits(2 * _STAMP_LENGTH)
    stamp = "".join([_WHITESPACE[bits >> 2 * digit & 3] for digit in range(_STAMP_LENGTH)])
    if text is None:
        return f"null{stamp}".encode(), BlobMetadata.model_construct(tombstone=True).to_wire()
    return f"{text}{stamp}".encode(), BlobMetadata.model_construct(expire_in=expires_ms).to_wire()


def is_stamped(blob: Blob) -> bool:
    """Whether its ETag names this very write."""
    return len(blob.data) > _STAMP_LENGTH and blob.data[-_STAMP_LENGTH:].isspace()


def read_metadata(key: KvKey, blob: Blob) -> tuple[bool, float | None]:
    """Whether it is a tombstone, and when it expires."""
    metadata = read_stored(BlobMetadata, blob.metadata, f"The metadata of {list(key)!r}")
    return given(metadata.tombstone, False), given(metadata.expire_in, None)


def decode_entry(key: KvKey, blob: Blob | None, now_ms: int) -> KvEntry | None:
    if blob is None:
        return None
    tombstone, expires_ms = read_metadata(key, blob)
    if tombstone or (expires_ms is not None and expires_ms <= now_ms):
        return None
    try:
        value = parse(blob.data)
    except ValueError:
        raise StoredFormatError(
            f"The value of {list(key)!r} is not JSON. Set it again, or delete it."
        ) from None
    return KvEntry(key, value, None if expires_ms is None else instant_of(expires_ms))
