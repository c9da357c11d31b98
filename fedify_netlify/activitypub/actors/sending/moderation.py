"""Blocks a party, and removes what it has left. Each step may be repeated."""

from contextlib import suppress

from pydantic_core import MISSING

from fedify_netlify.activitypub.activities import as_list, canonical_id, id_of
from fedify_netlify.activitypub.actors.sending.sender import ActorSender
from fedify_netlify.activitypub.actors.stored.blocks import Blocklist, Entries, party_named
from fedify_netlify.activitypub.actors.stored.followers import Followers, handle_of
from fedify_netlify.activitypub.actors.stored.notifications import Notifications
from fedify_netlify.activitypub.actors.stored.posts import read_post
from fedify_netlify.activitypub.actors.stored.reactions import drop_reactions, read_reactions
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.kv import KvKey
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.generated.models.actor_records import StoredBlock, StoredReaction
from fedify_netlify.http.errors import DeliveryError
from fedify_netlify.text.logs import get_logger

logger = get_logger()


class Moderator:
    def __init__(
        self, sender: ActorSender, following: Followers, notifications: Notifications
    ) -> None:
        self._sender = sender
        self._home = sender.home
        self._blocks = sender.blocks
        self._following = following
        self._notifications = notifications

    async def block(self, name: str) -> None:
        self._home.refuse_preview()
        party = party_named(name)
        new = {party: await self._entry(party, listed=False)}
        await self._blocks.edit(lambda blocks: blocks | new)
        await self._purge(new)

    async def unblock(self, name: str) -> bool:
        party = party_named(name)
        entries = (await self._blocks.current()).entries
        found = {p for p, entry in entries.items() if party in (p, entry.id, entry.handle)}
        if found & self._blocks.listed:
            raise ValueError(f"{party} is under the actor's `blocked`. Take it out there.")
        await self._blocks.edit(lambda blocks: {p: b for p, b in blocks.items() if p not in found})
        return bool(found)

    async def apply_listed(self) -> None:
        """The profile's blocks hold at once. This removes what those new to it had left."""
        listed = self._blocks.listed
        stored = await self._blocks.stored()
        fresh = sorted(listed - stored.keys())
        if not fresh and all(party in listed or not old.listed for party, old in stored.items()):
            return
        entries = await read_each(lambda party: self._entry(party, listed=True), fresh)
        new = dict(zip(fresh, entries, strict=True))
        await self._purge(new)
        await self._blocks.edit(
            lambda blocks: new | {p: b for p, b in blocks.items() if p in listed or not b.listed}
        )

    async def _entry(self, party: str, *, listed: bool) -> StoredBlock:
        entry = StoredBlock(listed=listed)
        if party.startswith("@") or "://" in party:
            # A block must hold even if that server is down, or will not answer us.
            with suppress(DeliveryError):
                document = await self._home.lookup(party, self._sender.name) or {}
                if "inbox" in document and (account := id_of(document)):
                    entry.id = canonical_id(account)
                    entry.handle = or_missing((handle_of(document) or "").lower() or None)
                elif author := id_of(next(iter(as_list(document.get("attributedTo"))), None)):
                    flaw = f"{party[:200]} is no account, but a post. Block {author[:200]!r}."
                    if not listed:
                        raise ValueError(flaw)
                    logger.warning("Under `blocked`, %s", flaw)
        if party.startswith("@") and entry.id is MISSING:
            entry.id = or_missing(await self._met_as(party))
        return entry

    async def _met_as(self, handle: str) -> str | None:
        """Some servers' ids do not show the handle, and a like comes with nothing but the id."""
        met = [(n.actor, n.handle) for n in await self._notifications.all()]
        for accounts in (self._sender.followers, self._following):
            met += [(i, known.handle) async for i, known in accounts.all(approved=None)]
        return next((canonical_id(i) for i, name in met if given(name, "").lower() == handle), None)

    async def _purge(self, entries: Entries) -> None:
        blocked = Blocklist(entries)

        def is_theirs(kept: StoredReaction) -> bool:
            return blocked.has(kept.actor, given(kept.handle, None))

        async def clear(key: KvKey) -> None:
            if any(map(is_theirs, await read_reactions(self._home, key[0]))):
                post = await read_post(self._home, key[0])
                if post and post.actor == self._sender.name:
                    await drop_reactions(self._home, key[0], is_theirs)

        await read_each(clear, await self._home.keys_under(("reactions",)))
        await self._notifications.drop(lambda n: blocked.has(n.actor, given(n.handle, None)))
        # Last, since it sends, which may be refused.
        domains = Blocklist({p: b for p, b in entries.items() if "/" not in p and "@" not in p})
        for accounts in (self._sender.followers, self._following):
            found = {
                account: stored
                async for account, stored in accounts.all(approved=None)
                if blocked.has(account, given(stored.handle, None))
            }
            for account, stored in found.items() if accounts is self._sender.followers else ():
                # Else its server would go on showing it what we send for its other followers.
                if not domains.has(account):
                    await self._sender.dismiss(account, stored)
                await self._home.release_follow(given(stored.follow, None))
            await accounts.remove(found)
