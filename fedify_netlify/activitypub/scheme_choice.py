"""Which signature a server gets first.

A 2xx teaches nothing, since some servers give it to a signature that they later throw away. So
only a refusal is remembered, and what a server itself signs with.
"""

from typing import Final, Literal

from pydantic_core import MISSING

from fedify_netlify.activitypub.servers import TTL, Servers, best_effort
from fedify_netlify.activitypub.signatures.scheme_names import CAVAGE, RFC_9421, Scheme
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given

Knock = Scheme | Literal["draft-with-query"]
DRAFT_WITH_QUERY: Final = "draft-with-query"


class Schemes:
    """A delivery that is `alone` also uses Fedify's entry for its server.

    A fan-out does not, since that would take a request for each server.
    """

    def __init__(self, kv: KvStore | None, runtime: Runtime) -> None:
        self._kv = kv
        self.servers = Servers(kv, runtime)

    async def first_knock(self, origin: str, default: Scheme, *, alone: bool) -> Knock:
        hints = await self.servers.hints(origin)
        if hints.takes is not MISSING:
            return hints.takes
        if CAVAGE in (default, hints.shown):
            return CAVAGE
        # Fedify and 0.1.0 store RFC 9421 after any 2xx, so only their other value says anything.
        return CAVAGE if alone and await self._of_fedify(origin) == CAVAGE else RFC_9421

    async def known(self, origin: str) -> Scheme | None:
        hints = await self.servers.hints(origin)
        known = given(hints.takes, given(hints.shown, None))
        return None if known is None else scheme_of(known)

    async def learn(self, origin: str, knock: Knock, *, alone: bool) -> None:
        """For a server that refused another signature and took this one."""
        await self.servers.note(origin, takes=knock)
        if not alone or self._kv is None:
            return
        async with best_effort(f"store the signature scheme of {origin}"):
            await self._kv.set((*key_prefixes.SIGNATURE_SCHEMES, origin), scheme_of(knock), ttl=TTL)

    async def shown(self, origin: str, scheme: Scheme) -> None:
        """For a server whose own signature was verified."""
        if (await self.servers.hints(origin)).shown != RFC_9421:
            await self.servers.note(origin, shown=scheme)
            await self.servers.save()

    async def _of_fedify(self, origin: str) -> object:
        async with best_effort(f"read the signature scheme of {origin}"):
            return self._kv and await self._kv.get((*key_prefixes.SIGNATURE_SCHEMES, origin))
        return None


def scheme_of(knock: Knock) -> Scheme:
    return RFC_9421 if knock == RFC_9421 else CAVAGE
