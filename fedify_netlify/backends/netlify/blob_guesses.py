"""Remembers recent blobs, so that a conditional write can skip its read.

A guess never decides a result: it only goes into a condition, which the server checks.
"""

from _thread import RLock
from dataclasses import dataclass

from fedify_netlify.backends.netlify.blob_format import is_stamped
from fedify_netlify.backends.netlify.blobs import Blob
from fedify_netlify.core.runtime import Runtime

_MAX_KEYS = 512
_MAX_BYTES = 16_384
# After an ordered enqueue, a consumer has usually rewritten the state by then.
_MAX_AGE_SECONDS = 5


@dataclass(frozen=True, repr=False)
class Guess:
    blob: Blob | None
    written_here: bool
    # Someone else wrote between our last write and our next read.
    contested: bool
    seen_at: float


class Guesses:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._by_name: dict[str, Guess] = {}
        self._lock = RLock()

    def usable(self, name: str) -> Guess | None:
        guess = self._by_name.get(name)
        # A wrong guess costs a request, so stop guessing while others keep writing.
        if guess is None or (guess.written_here and guess.contested):
            return None
        if self._runtime.clock.now() - guess.seen_at > _MAX_AGE_SECONDS:
            return None
        blob = guess.blob
        return guess if blob is None or (blob.etag and is_stamped(blob)) else None

    def latest(self, name: str) -> Guess | None:
        return self._by_name.get(name)

    def note_read(self, name: str, blob: Blob | None, since: Guess | None) -> None:
        """`since` was the latest when the read began. A write made meanwhile may be newer."""
        before = self._by_name.get(name)
        if before and before.written_here and before is not since:
            return
        contested = before is not None and before.contested
        if before and before.written_here and before.blob:
            contested = blob is None or blob.etag != before.blob.etag
        self._keep(name, Guess(blob, False, contested, self._runtime.clock.now()))

    def note_write(self, name: str, blob: Blob) -> None:
        before = self._by_name.get(name)
        # A read may have seen this very write, before its answer came.
        was_seen = before and before.blob and before.blob.etag == blob.etag
        contested = before is not None and before.contested and not was_seen
        self._keep(name, Guess(blob, True, contested, self._runtime.clock.now()))

    def forget(self, name: str) -> None:
        with self._lock:
            self._by_name.pop(name, None)

    def _keep(self, name: str, guess: Guess) -> None:
        with self._lock:
            self._by_name.pop(name, None)
            if guess.blob is None or len(guess.blob.data) <= _MAX_BYTES:
                self._by_name[name] = guess
            if len(self._by_name) > _MAX_KEYS:
                del self._by_name[next(iter(self._by_name))]
