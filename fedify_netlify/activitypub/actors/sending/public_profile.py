"""What an actor says of itself: its profile, its aliases and its move."""

from pydantic_core import MISSING

from fedify_netlify.activitypub.activities import as_list, id_of
from fedify_netlify.activitypub.actors.addresses import Addresses
from fedify_netlify.activitypub.actors.sending.documents import actor_document, with_context
from fedify_netlify.activitypub.actors.sending.sender import ActorSender
from fedify_netlify.activitypub.actors.stored.home import Json, digest
from fedify_netlify.activitypub.shape import PUBLIC
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.version import VERSION
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.actor_records import ProfileRecord


class PublicProfile:
    def __init__(self, sender: ActorSender) -> None:
        self._sender = sender
        self._home = sender.home
        self._key = ("profiles", sender.name)
        self._aliases: list[str] = given(sender.profile.aliases, [])

    async def document(self) -> Json:
        """It fetches nothing, as a server that checks our signature waits for this."""
        return await self._document(await self._record())

    async def _document(self, record: ProfileRecord) -> Json:
        await self._home.confirm_address()
        sender = self._sender
        pem = await sender.key.public_pem()
        document = actor_document(self._home.urls, sender.name, sender.profile, pem)
        ids = (alias if "://" in alias else record.aliases.get(alias) for alias in self._aliases)
        if aliases := [*filter(None, ids), *sender.former_ids]:
            document["alsoKnownAs"] = aliases
        if record.moved_to is not MISSING:
            document["movedTo"] = record.moved_to
        return document

    async def former_document(self, origin: str) -> Json:
        """It says nothing of a move until the owner has made one."""
        sender, known = self._sender, await self._home.known_address()
        pem = await sender.key.public_pem()
        document = actor_document(Addresses(origin), sender.name, sender.profile, pem)
        successor = None if known == origin else Addresses(known).actor(sender.name)
        if moved_to := given((await self._record()).moved_to, successor):
            document["movedTo"] = moved_to
        return document

    async def has_moved(self) -> bool:
        return (await self._record()).moved_to is not MISSING

    async def announce(self, *, only_if_changed: bool = False) -> None:
        record = await self._record()
        handles = [alias for alias in self._aliases if "://" not in alias]
        if record.aliases.keys() != {*handles}:
            ids = {h: record.aliases.get(h) or (await self._sender.fetch(h))["id"] for h in handles}
            await self._amend(aliases=ids)
            record.aliases = ids
        document = await self._document(record)
        # Other servers read the pinned posts again at an Update.
        state = digest(stringify([document, given(self._sender.profile.pinned, [])]))
        if not only_if_changed or state != record.announced:
            update = self._sender.activity("Update", object=document, to=[PUBLIC])
            await self._sender.send(with_context(update), to_followers=True)
            await self._amend(announced=state)

    async def announce_new_settings(self) -> None:
        """For a site with no task at a deploy. The first call only records the settings."""
        known = (await self._record()).deployed
        if known == self._settings():
            return
        if known is not MISSING and await self._sender.followers.count():
            await self.announce(only_if_changed=True)
        await self.note_deploy(is_applied=True)

    async def is_deployed(self) -> bool:
        return (await self._record()).deployed == self._settings()

    async def note_deploy(self, *, is_applied: bool) -> None:
        await self._amend(deployed=self._settings() if is_applied else MISSING)

    def _settings(self) -> str:
        return digest(stringify([VERSION, self._sender.id, self._sender.profile]))

    async def move_to(self, name: str) -> None:
        sender, target = self._sender, await self._sender.fetch(name)
        if target["id"] == sender.id or not lists_alias(target, sender.id):
            raise ValueError(
                f"{name[:200]} does not list {sender.id} as an alias, so other servers would "
                "refuse the move. Add it in that account's settings first."
            )
        await self._amend(moved_to=target["id"])
        await self.announce()
        await self._send_move(sender.id, target["id"])

    async def move_from(self, origin: str) -> None:
        """Sends the followers of the id at a former origin on to the present one."""
        if await self.has_moved():
            return
        sender, old = self._sender, await self.former_document(origin)
        update = sender.activity("Update", by=old["id"], object=old, to=[PUBLIC])
        await sender.send(with_context(update), to_followers=True)
        await self._send_move(old["id"], sender.id)

    async def _send_move(self, source: str, target: str) -> None:
        members = {"object": source, "target": target, "to": [f"{source}/followers"]}
        move = self._sender.activity("Move", by=source, **members)
        await self._sender.send(move, to_followers=True)

    async def _record(self) -> ProfileRecord:
        return await self._home.read(ProfileRecord, self._key) or _blank()

    async def _amend(self, **changes: object) -> None:
        await self._home.edit(
            ProfileRecord, self._key, lambda record: (record or _blank()).model_copy(update=changes)
        )


def lists_alias(document: Json, account: str) -> bool:
    return account in map(id_of, as_list(document.get("alsoKnownAs")))


def _blank() -> ProfileRecord:
    return ProfileRecord(version=1, aliases={})
