"""The key-value store on Netlify Blobs."""

import copy
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import aclosing, suppress
from os.path import commonprefix
from typing import Self

from fedify_netlify.backends.netlify import limits
from fedify_netlify.backends.netlify.blob_format import (
    decode_entry,
    decode_key,
    encode_blob,
    encode_key,
)
from fedify_netlify.backends.netlify.blob_guesses import Guesses
from fedify_netlify.backends.netlify.blobs import Blob, BlobStore, Consistency
from fedify_netlify.concurrency.blocking import Facade, unwrap
from fedify_netlify.concurrency.loops import map_ahead
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.kv import (
    ABSENT,
    MAX_UPDATE_TRIES,
    Absent,
    CasKvStore,
    Expiry,
    KvEntry,
    KvKey,
    Ttls,
    as_key,
    same_json,
)
from fedify_netlify.errors import ContentionError, StoredFormatError

_READS_AHEAD = 32
# Reading these costs no more than listing them first.
_FEW_KEYS = 2

_Decide = Callable[[str | None], str | Absent | None]


class NetlifyBlobsKvStore(CasKvStore):
    """Shares its entries with the TypeScript class of the same name.

    Expiry is logical, and a compare-and-set deletes by writing a tombstone. Both leave a blob
    behind, hidden from `get` and `list`, until `fedify-netlify kv gc` removes it.
    """

    _admin = "fedify_netlify.backends.netlify.kv_admin:BlobsAdmin"

    def __init__(self, store: BlobStore | Facade[BlobStore], *, ttls: Ttls | None = None) -> None:
        store = unwrap(store)
        if not isinstance(store, BlobStore):
            raise TypeError("Pass a Blobs store, as in NetlifyBlobsKvStore(get_store('fedify')).")
        super().__init__(ttls=ttls, runtime=store.runtime)
        self.blobs = store
        self._consistency: Consistency = store.consistency
        self._guesses = Guesses(self._runtime)

    def __repr__(self) -> str:
        return f"<NetlifyBlobsKvStore {self.blobs.name!r}>"

    def check_key(self, key: Sequence[str]) -> KvKey:
        key = as_key(key)
        size = len(encode_key(key))
        if size > limits.MAX_KEY_BYTES:
            raise ValueError(
                f"This key takes {size} bytes once encoded, and Netlify Blobs allows "
                f"{limits.MAX_KEY_BYTES}. Shorten its longest part, or use a hash of it."
            )
        return key

    def strong(self) -> Self:
        view = copy.copy(self)
        view._consistency = "strong"
        return view

    async def list_keys(self, prefix: Sequence[str] = ()) -> AsyncIterator[KvKey]:
        name = encode_key(as_key(prefix, empty=True))
        if len(name) > limits.MAX_KEY_BYTES:
            return
        async for page in self.blobs._key_pages(name, self._consistency):
            for key in filter(None, map(decode_key, page)):
                yield key

    async def aclose(self) -> None:
        await self.blobs.aclose()

    async def _possibly_present(self, keys: Collection[KvKey]) -> Sequence[KvKey]:
        if len(keys) <= _FEW_KEYS:
            return list(keys)
        by_name = {encode_key(key): key for key in keys}
        start = commonprefix(list(by_name))  # noqa: RUF071 - names are not paths
        pages = self.blobs._key_pages(start, self._consistency)
        return [by_name[name] async for page in pages for name in page if name in by_name]

    async def _get(self, key: KvKey) -> KvEntry | None:
        blob = await self._read(encode_key(key), self._consistency)
        return decode_entry(key, blob, self._runtime.now_ms())

    async def _set(self, key: KvKey, text: str, expiry: Expiry) -> None:
        name = encode_key(key)
        body, metadata = encode_blob(text, self._expiry_ms(expiry))
        result = await self.blobs.set(name, body, metadata=metadata)
        self._guesses.note_write(name, Blob(body, result.etag, metadata))

    async def _delete(self, key: KvKey) -> None:
        name = encode_key(key)
        self._guesses.forget(name)
        await self.blobs.delete(name)

    async def _list(self, prefix: KvKey) -> AsyncIterator[KvEntry]:
        async def read(key: KvKey) -> KvEntry | None:
            blob = await self.blobs.get(encode_key(key), consistency=self._consistency)
            return decode_entry(key, blob, self._runtime.now_ms())

        async with aclosing(map_ahead(read, self.list_keys(prefix), _READS_AHEAD)) as entries:
            async for entry in entries:
                if entry:
                    yield entry

    async def _cas(self, key: KvKey, expected: str | None, new: str | None, expiry: Expiry) -> bool:
        matched = False

        def decide(current: str | None) -> str | Absent | None:
            nonlocal matched
            matched = same_json(current, expected)
            if not matched or (current is None and new is None):
                return None
            return ABSENT if new is None else new

        # A lost race is no mismatch yet: the winner may have written the expected value.
        for failures in range(MAX_UPDATE_TRIES):
            if failures > 1:
                await self._runtime.back_off(failures, first=0.01, longest=1)
            if await self._try_update(key, decide, expiry):
                return matched
        raise ContentionError(
            f"Other writers kept rewriting {list(key)!r} with the expected value. Nothing was "
            "written: try again."
        )

    def _expect_absent(self, key: KvKey) -> None:
        name = encode_key(key)
        self._guesses.note_read(name, None, self._guesses.latest(name))

    async def _try_update(self, key: KvKey, decide: _Decide, expiry: Expiry) -> bool:
        name = encode_key(key)
        if guess := self._guesses.usable(name):
            new = None
            # What is raised over a stale value means nothing. The real read below repeats it.
            with suppress(Exception):
                new = decide(self._live_text(key, guess.blob))
            if new is not None and await self._replace(name, guess.blob, new, expiry):
                return True
        blob = await self._read(name, "strong")
        new = decide(self._live_text(key, blob))
        if new is None or await self._replace(name, blob, new, expiry):
            return True
        self._guesses.forget(name)
        return False

    async def _read(self, name: str, consistency: Consistency) -> Blob | None:
        latest = self._guesses.latest(name)
        blob = await self.blobs.get(name, consistency=consistency)
        if consistency == "strong":
            self._guesses.note_read(name, blob, latest)
        return blob

    async def _replace(
        self, name: str, seen: Blob | None, new: str | Absent, expiry: Expiry
    ) -> bool:
        if seen and not seen.etag:
            raise StoredFormatError(
                "Netlify Blobs answered a read without an ETag, so a conditional write is not "
                "possible. Nothing was written. If this is a local server, update it."
            )
        body, metadata = encode_blob(None if new is ABSENT else new, self._expiry_ms(expiry))
        result = await self.blobs.set(
            name,
            body,
            metadata=metadata,
            only_if_new=seen is None,
            only_if_match=seen.etag if seen else None,
        )
        if result.modified:
            self._guesses.note_write(name, Blob(body, result.etag, metadata))
        return result.modified

    def _live_text(self, key: KvKey, blob: Blob | None) -> str | None:
        entry = decode_entry(key, blob, self._runtime.now_ms())
        return None if entry is None else stringify(entry.value)
