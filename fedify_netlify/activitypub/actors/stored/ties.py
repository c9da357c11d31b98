"""An index by remote actor: whom it follows here, and under which posts it has reacted.

With it, that actor's Undo or Delete costs one read and no search.
"""

from collections.abc import Callable

from fedify_netlify.activitypub.actors.stored.home import Home, digest
from fedify_netlify.core import key_prefixes
from fedify_netlify.generated.models.actor_records import TiesRecord

MAX_TIES = 1000


async def read_ties(home: Home, actor_id: str) -> TiesRecord:
    return await home.read(TiesRecord, (*key_prefixes.TIES, digest(actor_id))) or _none()


async def edit_ties(home: Home, actor_id: str, change: Callable[[TiesRecord], object]) -> None:
    def changed(ties: TiesRecord | None) -> TiesRecord | None:
        ties = ties or _none()
        change(ties)
        ties.follows = list(dict.fromkeys(ties.follows))[-MAX_TIES:]
        ties.reactions = dict(list(ties.reactions.items())[-MAX_TIES:])
        return ties if ties.follows or ties.reactions else None

    await home.edit(TiesRecord, (*key_prefixes.TIES, digest(actor_id)), changed)


async def forget_ties(home: Home, actor_id: str) -> None:
    await home.edit(TiesRecord, (*key_prefixes.TIES, digest(actor_id)), lambda _: None)


def _none() -> TiesRecord:
    return TiesRecord(version=1, follows=[], reactions={})
