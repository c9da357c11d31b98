"""A site's uploads and results, each one blob."""

import base64
import mimetypes
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import datetime

from fedify_netlify.backends.netlify import limits
from fedify_netlify.backends.netlify.blobs import Blob, BlobStore
from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.wire import read_stored
from fedify_netlify.generated.models.file_metadata import FileMetadata

STORE = "fedify-netlify-files"

_PREFIX = "f."
MAX_NAME_BYTES = (limits.MAX_KEY_BYTES - len(_PREFIX)) * 3 // 4
# No comma, after which a browser would read another type.
_CONTENT_TYPE = re.compile(r"[\w.+-]{1,127}/[\w.+-]{1,127}( *;[ -+\--~]{0,200})?", re.ASCII)


@dataclass(frozen=True)
class FileInfo:
    """What is known of a file beside its data. `size` is in bytes."""

    name: str
    content_type: str
    size: int
    modified_at: datetime


@dataclass(frozen=True)
class File(FileInfo):
    """A file with all its data."""

    data: bytes = field(repr=False)


class Files:
    """`site.files`. A name is only ever text: `..`, `/` and `%` mean nothing in it."""

    def __init__(self, blobs: BlobStore) -> None:
        self._blobs = blobs

    def __repr__(self) -> str:
        return "<Files>"

    async def put(
        self, name: str, data: bytes | str, *, content_type: str | None = None, replace: bool = True
    ) -> None:
        """The type is by default that of the name's ending.

        Without `replace`, it raises FileExistsError if the name is taken.
        """
        if (key := _key(name)) is None:
            raise ValueError(f"A file's name is valid Unicode of 1 to {MAX_NAME_BYTES} bytes.")
        if not isinstance(data, (str, bytes, bytearray, memoryview)):
            raise TypeError(f"A file's data is bytes or text, not {type(data).__name__}.")
        kind = content_type or _guessed_type(name, is_text=isinstance(data, str))
        if not _CONTENT_TYPE.fullmatch(kind):
            raise ValueError("content_type is a media type, such as image/png.")
        body = data.encode() if isinstance(data, str) else bytes(data)
        now = self._blobs.runtime.now_ms()
        metadata = FileMetadata(content_type=kind, size=len(body), modified_at=now).to_wire()
        written = await self._blobs.set(key, body, metadata=metadata, only_if_new=not replace)
        if not written.modified:
            raise FileExistsError(f"There is a file {name!r} already.")

    async def get(self, name: str) -> File | None:
        """None if there is no such file."""
        blob = await self._blobs.get(key) if (key := _key(name)) else None
        return File(**vars(_info(name, blob)), data=blob.data) if blob else None

    async def info(self, name: str) -> FileInfo | None:
        """`get`, without fetching the data."""
        blob = await self._blobs.head(key) if (key := _key(name)) else None
        return _info(name, blob) if blob else None

    async def stream(self, name: str) -> AsyncIterator[bytes]:
        """The data in chunks, as it arrives. Raises FileNotFoundError in place of the first."""
        if key := _key(name):
            with suppress(FileNotFoundError):
                async with aclosing(self._blobs._chunks(key)) as chunks:
                    async for chunk in chunks:
                        yield chunk
                return
        raise FileNotFoundError(f"There is no file {name[:MAX_NAME_BYTES]!r}.")

    async def list(self, prefix: str = "") -> AsyncIterator[str]:
        """The names that start with `prefix`, in no set order."""
        if prefix != "" and _key(prefix) is None:
            return
        # Only whole groups of three bytes are encoded alike whatever follows them.
        start = prefix.encode()
        async for page in self._blobs._key_pages(_encoded(start[: len(start) // 3 * 3]), "strong"):
            for name in map(_name, page):
                if name and name.startswith(prefix):
                    yield name

    async def delete(self, name: str) -> None:
        """A missing file is no error."""
        if key := _key(name):
            await self._blobs.delete(key)

    async def aclose(self) -> None:
        await self._blobs.aclose()


def _key(name: str) -> str | None:
    """None for a name that no file can have."""
    if not isinstance(name, str):
        raise TypeError(f"A file's name is a string, not {type(name).__name__}.")
    try:
        return _encoded(name.encode()) if 0 < len(name.encode()) <= MAX_NAME_BYTES else None
    except UnicodeEncodeError:
        return None


def _encoded(name: bytes) -> str:
    return _PREFIX + base64.urlsafe_b64encode(name).decode().rstrip("=")


def _name(key: str) -> str | None:
    """None for a blob that is not one of these files."""
    try:
        name = base64.urlsafe_b64decode(key.removeprefix(_PREFIX) + "==").decode()
    except ValueError:
        return None
    return name if _key(name) == key else None


def _guessed_type(name: str, *, is_text: bool) -> str:
    # With a path before it, a name such as `data:text/html,` is not taken for a URL.
    kind, compression = mimetypes.guess_type("./" + name.replace("#", "_").replace("?", "_"))
    if kind is None or compression:
        kind = "text/plain" if is_text else "application/octet-stream"
    return f"{kind}; charset=utf-8" if is_text and kind.startswith("text/") else kind


def _info(name: str, blob: Blob) -> FileInfo:
    stored = read_stored(FileMetadata, blob.metadata, f"The metadata of the file {name!r}")
    return FileInfo(name, stored.content_type, stored.size, instant_of(stored.modified_at))
