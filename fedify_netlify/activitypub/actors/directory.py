"""A site's actors: those that are listed, and those that a function supplies."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic import ValidationError

from fedify_netlify.activitypub.actors.actor import Actor
from fedify_netlify.activitypub.actors.addresses import is_name
from fedify_netlify.activitypub.actors.stored.home import PREFIX, Home
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.wire import explain, given
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.actor_records import StoredNotification
from fedify_netlify.generated.models.config import ActorConfig
from fedify_netlify.invocation.user_code import accepts, call_user
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.printing import printable
from fedify_netlify.throttling.limits import parse_rate

logger = get_logger()

_KINDS = {"direct": "direct message", "follow": "follower", "follow-request": "follow request"}

Profile = Mapping[str, Any] | ActorConfig


class Directory:
    def __init__(self, home: Home, profiles: Mapping[str, Profile]) -> None:
        self.home = home
        self.listed = {
            name: Actor(home, name, _checked(name, profile), listed=True)
            for name, profile in profiles.items()
        }
        self.alert: Callable[[str], Awaitable[None]] | None = None
        self._source: Callable[..., Any] | None = None

    @property
    def is_empty(self) -> bool:
        return not self.listed and self._source is None

    def set_source(self, source: Callable[..., Any]) -> None:
        if not accepts(source, 1):
            raise TypeError("The source of actors must be a function of (name).")
        if self._source:
            raise ValueError("There is a source of actors already.")
        self._source = source

    async def find(self, name: str | None) -> Actor | None:
        if name in self.listed:
            return self.listed[name]
        if not (self._source and name and is_name(name)):
            return None
        profile = await call_user(self._source, name)
        if profile is None:
            return None
        return Actor(self.home, name, _checked(name, profile), listed=False)

    async def at(self, url: str | None) -> Actor | None:
        return await self.find(self.home.urls.name_in(url))

    async def all(self) -> list[Actor]:
        """A supplied actor counts once it has a key, without which nobody can know of it."""
        supplied = await self.home.keys_under(("keys",)) if self._source else []
        names = dict.fromkeys([*self.listed, *(key[0] for key in supplied)])
        return [actor for name in names if (actor := await self.find(name))]

    async def behind(self, inbox: str | None) -> list[Actor]:
        """All whom an inbox takes for. Empty if a source may supply more."""
        if inbox is not None:
            return [actor] if (actor := await self.find(inbox)) else []
        return [] if self._source else list(self.listed.values())

    async def notified(self) -> set[str]:
        """The names of those who may have notifications."""
        supplied = await self.home.keys_under(key_prefixes.NOTIFICATIONS) if self._source else []
        return {*self.listed, *(key[0] for key in supplied)}

    async def notify(self, actor: Actor, new: StoredNotification, *, is_edit: bool = False) -> None:
        is_news = await actor._notifications.keep(new, is_edit=is_edit)
        if is_news and actor._profile.notify and self.alert:
            # No text and no link: others may read the channel, and its software fetches links.
            sender = printable(given(new.handle, new.actor.partition("://")[2]))
            try:
                await self.alert(
                    f"{actor.handle} has a new {_KINDS.get(new.kind, new.kind)} from "
                    f"`{sender.replace('`', '')}` (fedify-netlify actors notifications)."
                )
            except FedifyNetlifyError as error:
                logger.warning("A notification is stored, but was not told: %s", error)

    async def fetch_key(self, recipient: str | None) -> tuple[str, Mapping[str, Any]] | None:
        """What signs a fetch: the recipient's key, or else that of any actor."""
        if self.is_empty or not self.home.federates:
            return None
        actor = await self.find(recipient) or await self._any()
        return (actor._sender.key_id, (await actor._key.pair()).private_jwk) if actor else None

    async def _any(self) -> Actor | None:
        if self.listed:
            return next(iter(self.listed.values()))
        async for key in self.home.kv.list_keys((*PREFIX, "keys")):
            if actor := await self.find(key[-1]):
                return actor
        return None


def _checked(name: str, profile: Profile) -> ActorConfig:
    if not isinstance(name, str) or not is_name(name):
        raise ValueError(f"An actor's name is like `my_blog`, in lower case: {name!r} is not.")
    if isinstance(profile, ActorConfig):
        return profile
    if not isinstance(profile, Mapping):
        raise TypeError(f'The profile of {name!r} must be a mapping, such as {{"name": "Alice"}}.')
    if unknown := profile.keys() - (ActorConfig.model_fields.keys() - {"queue", "store"}):
        raise ValueError(f"The profile of {name!r} has the unknown key {min(unknown)!r}.")
    try:
        members = {key: value for key, value in profile.items() if value is not None}
        checked = ActorConfig.from_wire(members)
    except ValidationError as error:
        raise ValueError(f"The profile of {name!r} is wrong: {explain(error)}.") from None
    parse_rate(checked.server_rate)
    return checked
