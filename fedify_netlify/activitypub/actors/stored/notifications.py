"""Keeps what an actor's owner should know of. None of it is served."""

from collections.abc import Callable
from datetime import datetime, timedelta

from fedify_netlify.activitypub.actors.stored.fair_share import domain_of, fitted
from fedify_netlify.activitypub.actors.stored.home import Home, digest
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core import key_prefixes
from fedify_netlify.generated.models.actor_records import NotificationShard, StoredNotification

KEEP = timedelta(days=30)
MAX_SHARD_BYTES = 250_000

_ONCE = ("follow", "follow-request")

Items = list[StoredNotification]
Match = Callable[[StoredNotification], bool]


class Notifications:
    """One domain's are in one of 16 entries, so that a flood from it touches no other entry."""

    def __init__(self, home: Home, name: str) -> None:
        self._home = home
        self._prefix = (*key_prefixes.NOTIFICATIONS, name)

    async def all(self) -> Items:
        """Newest first."""
        shards = await read_each(self._read, await self._shards())
        items = [item for shard in shards for item in reversed(shard)]
        return sorted(items, key=lambda item: datetime.fromisoformat(item.received), reverse=True)

    async def find(self, item_id: str) -> StoredNotification | None:
        return next((n for n in await self._read(_shard_of(item_id)) if n.id == item_id), None)

    async def keep(self, new: StoredNotification, *, is_edit: bool = False) -> bool:
        """Whether it is news. An edit adds nothing."""
        is_news = False

        def is_same(old: StoredNotification) -> bool:
            return old.actor == new.actor and (old.id == new.id or old.kind == new.kind in _ONCE)

        def change(items: Items) -> Items:
            nonlocal is_news
            is_news = not is_edit and not any(map(is_same, items))
            items = [
                new.model_copy(update={"received": old.received}) if is_same(old) else old
                for old in items
            ]
            return fitted([*items, new] if is_news else items, MAX_SHARD_BYTES, min)

        await self._edit(_shard_of(new.actor), change)
        return is_news

    async def drop(self, match: Match, *, sender: str | None = None) -> None:
        """`sender` spares the search of all entries."""

        async def drop_in(shard: str) -> None:
            if any(map(match, await self._read(shard))):
                await self._edit(shard, lambda items: [n for n in items if not match(n)])

        await read_each(drop_in, [_shard_of(sender)] if sender else await self._shards())

    async def drop_expired(self) -> None:
        """An entry that keeps changing never expires, and one that stops may hold older items."""
        for shard in await self._shards():
            record = await self._home.read(NotificationShard, (*self._prefix, shard))
            if record and len(self._unexpired(record)) < len(record.notifications):
                await self._edit(shard, lambda items: items)

    async def _shards(self) -> list[str]:
        return [key[0] for key in await self._home.keys_under(self._prefix)]

    async def _read(self, shard: str) -> Items:
        return self._unexpired(await self._home.read(NotificationShard, (*self._prefix, shard)))

    async def _edit(self, shard: str, change: Callable[[Items], Items]) -> None:
        def changed(record: NotificationShard | None) -> NotificationShard | None:
            items = change(self._unexpired(record))
            return NotificationShard(version=1, notifications=items) if items else None

        await self._home.edit(NotificationShard, (*self._prefix, shard), changed, ttl=KEEP)

    def _unexpired(self, record: NotificationShard | None) -> Items:
        since = datetime.fromisoformat(self._home.now()) - KEEP
        items = record.notifications if record else []
        return [item for item in items if datetime.fromisoformat(item.received) > since]


def _shard_of(url: str) -> str:
    return digest(domain_of(url))[0]
