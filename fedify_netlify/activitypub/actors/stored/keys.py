"""An actor's key. The store holds its public half, so that it cannot change unnoticed."""

import asyncio

from fedify_netlify.activitypub.actors.errors import ActorKeyError
from fedify_netlify.activitypub.actors.stored.home import Home
from fedify_netlify.activitypub.errors import InvalidKeyError
from fedify_netlify.activitypub.signatures.key_pairs import (
    KeyPair,
    generate_key_pair,
    load_key_pair,
)
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.generated.models.actor_records import ActorKeyRecord


class ActorKey:
    """It is read at each use, so that every process follows a replacement at once."""

    def __init__(self, home: Home, name: str, variable: str | None) -> None:
        self._home = home
        self._name = name
        self._variable = variable
        self._key = ("keys", name)

    async def public_pem(self) -> str:
        """A wrong variable stops signing, but what was signed before can still be verified."""
        return (await self._record()).public_key_pem

    async def pair(self) -> KeyPair:
        self._home.refuse_preview()
        record = await self._record()
        how = f"To change it on purpose, call replace_key() on the actor {self._name!r}."
        if self._variable:
            pair = self._from_variable(self._variable)
            if pair.public_pem != record.public_key_pem:
                raise ActorKeyError(
                    f"{self._variable} holds another key than the one that other servers know. "
                    f"Put the earlier key back. {how}"
                )
            return pair
        if (jwk := given(record.private_key, None)) is None:
            raise ActorKeyError(
                f"The key of {self._name!r} came from a variable, and the actor now names none. "
                f"Put `key_variable` back. {how}"
            )
        return load_key_pair(jwk)

    async def replace(self) -> None:
        new = await self._new_record()
        await self._home.edit(ActorKeyRecord, self._key, lambda _: new)

    async def _record(self) -> ActorKeyRecord:
        if record := await self._home.read(ActorKeyRecord, self._key):
            return record
        new = await self._new_record()
        return await self._home.edit(ActorKeyRecord, self._key, lambda first: first or new) or new

    async def _new_record(self) -> ActorKeyRecord:
        if self._variable:
            pair, kept = self._from_variable(self._variable), None
        else:
            pair = await asyncio.to_thread(generate_key_pair)
            kept = dict(pair.private_jwk)
        return ActorKeyRecord(
            version=1, public_key_pem=pair.public_pem, private_key=or_missing(kept)
        )

    def _from_variable(self, variable: str) -> KeyPair:
        text = self._home.runtime.require(variable, f"the private key of the actor {self._name!r}")
        try:
            return load_key_pair(text)
        except InvalidKeyError as error:
            # Unlike that error, this one is retried: the variable can be mended meanwhile.
            raise ActorKeyError(f"{variable} holds no usable key. {error}") from None
