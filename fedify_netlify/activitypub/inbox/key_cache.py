"""Keeps other servers' public keys, in the process and under Fedify's key in the store.

Strangers choose key ids. So a key is stored only once it has verified a request, only so many
are stored in a day, and a failure to fetch one is remembered in the process alone.
"""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from weakref import WeakValueDictionary

from fedify_netlify.activitypub.activities import CONTEXT, as_list, origin_of_id
from fedify_netlify.activitypub.errors import is_temporary
from fedify_netlify.activitypub.inbox.key_owners import OwnedKey, fetch_key, owned_key, owner_of
from fedify_netlify.activitypub.remote import Remote
from fedify_netlify.activitypub.scheme_choice import Schemes
from fedify_netlify.activitypub.servers import best_effort
from fedify_netlify.activitypub.signatures.public_keys import holds
from fedify_netlify.activitypub.signatures.reading import SignatureClaim
from fedify_netlify.concurrency.loops import PerLoop
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.generated.models.inbox_records import KeyQuota, PemKey, StoredMultikey
from fedify_netlify.http.errors import DeliveryError
from fedify_netlify.text.logs import get_logger

logger = get_logger()

KEY_PREFIX = (*key_prefixes.PUBLIC_KEYS, "3")
KEYS_A_DAY = 2000

_QUOTA_KEY = (*key_prefixes.INBOX, "keyQuota")
_TTL = timedelta(days=30)
_DAY = timedelta(days=1)
_KEEP_SECONDS = 600
_REFETCH_SECONDS = 60
_BRIEF_FAILURE_SECONDS = 5
_MOST_IN_PROCESS = 2000

_SECURITY = "https://w3id.org/security"
_PEM_CONTEXT, _MULTIKEY_CONTEXT = f"{_SECURITY}/v1", f"{_SECURITY}/multikey/v1"
_KEY_MEMBERS = ({"owner", "publicKeyPem"}, {"controller", "publicKeyMultibase"})


@dataclass
class _CachedKey:
    until: float
    key: OwnedKey | None = None
    stored: bool = False
    just_fetched: bool = False
    failure: DeliveryError | None = None
    next_fetch: float = 0


class KeyCache:
    def __init__(
        self, remote: Remote, kv: KvStore | None, schemes: Schemes, runtime: Runtime
    ) -> None:
        self._remote = remote
        self._kv = kv
        self._schemes = schemes
        self._runtime = runtime
        self._known: dict[str, _CachedKey] = {}
        self._full_on: int | None = None
        self._locks = PerLoop(WeakValueDictionary[str, asyncio.Lock])

    async def signer(self, claim: SignatureClaim, recipient: str | None) -> str | None:
        """The key's owner, if the claim holds. Raises DeliveryError if the key cannot be had."""
        # One fetch for a burst of requests, which also go on in the order in which they came.
        async with self._locks.get().setdefault(claim.key_id, asyncio.Lock()):
            known = self._entry(claim.key_id)
            is_new = known.key is None and known.failure is None
            if is_new and (stored := await self._read(claim.key_id)):
                known.key, known.stored = stored, True
            key = known.key
            if key is None or not holds(claim, key.loaded):
                key = await self._fetch(known, claim.key_id, recipient)
                if key is None or not holds(claim, key.loaded):
                    return None
            # Only once after a fetch, so that a cached key costs no write.
            if known.just_fetched:
                known.just_fetched = False
                known.stored = known.stored or await self._store(key)
                await self._schemes.shown(origin_of_id(key.owner) or "", claim.scheme)
            return key.owner

    async def knows(self, key_id: str) -> bool:
        """Whether the key has verified a request of late."""
        known = self._known.get(key_id)
        return bool((known and known.key) or await self._read(key_id))

    def _entry(self, key_id: str) -> _CachedKey:
        now = self._runtime.clock.now()
        known = self._known.pop(key_id, None)
        if known is None or known.until <= now:
            known = _CachedKey(now + _KEEP_SECONDS)
        if len(self._known) >= _MOST_IN_PROCESS:
            self._known.pop(next(iter(self._known)), None)
        self._known[key_id] = known
        return known

    async def _fetch(
        self, known: _CachedKey, key_id: str, recipient: str | None
    ) -> OwnedKey | None:
        """None if it was fetched anew just now: bad signatures must not make us flood a server."""
        now = self._runtime.clock.now()
        if now >= known.next_fetch:
            try:
                key = await fetch_key(self._remote, key_id, recipient)
            except DeliveryError as error:
                wait = _BRIEF_FAILURE_SECONDS if is_temporary(error) else _REFETCH_SECONDS
                known.failure, known.next_fetch = error, now + wait
                raise
            known.failure, known.next_fetch = None, now + _REFETCH_SECONDS if known.key else 0
            if known.stored and key != known.key:
                # The old key may have been stolen, so it goes whether or not the request holds.
                await self._store(key, replacing=True)
            known.key, known.just_fetched = key, True
            return key
        if known.failure:
            raise known.failure.with_traceback(None)
        return None

    async def _read(self, key_id: str) -> OwnedKey | None:
        async with best_effort(f"read the public key {key_id[:120]!r}"):
            if kv := self._store_for(key_id):
                value = _plain_form(await kv.get((*KEY_PREFIX, key_id)))
                return owned_key(key_id, owner_of(value), value)
        return None

    async def _store(self, key: OwnedKey, *, replacing: bool = False) -> bool:
        async with best_effort(f"store the public key {key.id[:120]!r}"):
            if (kv := self._store_for(key.id)) and (replacing or await self._take_quota(kv)):
                await kv.set((*KEY_PREFIX, key.id), _stored_form(key), ttl=_TTL)
                return True
        return False

    async def _take_quota(self, kv: KvStore) -> bool:
        """Not atomic: rivals may each count the same number, and it is only a ceiling."""
        today = int(self._runtime.clock.now() // _DAY.total_seconds())
        if today == self._full_on:
            return False
        value = await kv.strong().get(_QUOTA_KEY)
        quota = KeyQuota.from_wire(value) if value else None
        count = quota.count if quota and quota.day == today else 0
        if count >= KEYS_A_DAY:
            self._full_on = today
            logger.warning("%d keys were stored today. Others stay in memory.", KEYS_A_DAY)
            return False
        await kv.set(_QUOTA_KEY, KeyQuota(version=1, day=today, count=count + 1), ttl=_DAY)
        return True

    def _store_for(self, key_id: str) -> KvStore | None:
        try:
            return self._kv if self._kv and self._kv.check_key((*KEY_PREFIX, key_id)) else None
        except ValueError:
            return None


def _plain_form(value: Any) -> dict[str, Any] | None:
    """Fedify stores a key expanded, or as its server wrote it.

    With any other context or member, Fedify may have checked another owner than we would read.
    """
    if not isinstance(value, dict):
        return None
    if "@context" not in value:
        value = {
            name.removeprefix(f"{_SECURITY}#"): items[0].get("@id", items[0].get("@value"))
            for name, items in value.items()
            if name.startswith(f"{_SECURITY}#") and len(items) == 1
        }
    contexts = as_list(value.get("@context", []))
    is_plain = value.keys() - {"@context", "id", "type"} in _KEY_MEMBERS and all(
        context in (CONTEXT, _PEM_CONTEXT, _MULTIKEY_CONTEXT) for context in contexts
    )
    return value if is_plain else None


def _stored_form(key: OwnedKey) -> Any:
    if key.text.startswith("z"):
        members = {"type": "Multikey", "controller": key.owner, "publicKeyMultibase": key.text}
        return StoredMultikey.from_wire({"@context": _MULTIKEY_CONTEXT, "id": key.id, **members})
    members = {"type": "CryptographicKey", "owner": key.owner, "publicKeyPem": key.text}
    return PemKey.from_wire({"@context": _PEM_CONTEXT, "id": key.id, **members})
