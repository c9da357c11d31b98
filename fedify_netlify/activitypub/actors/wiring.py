"""Joins actors to their federation."""

from collections.abc import Mapping
from typing import Any

from fedify_netlify.activitypub.actors.directory import Directory, Profile
from fedify_netlify.activitypub.actors.home import Home
from fedify_netlify.activitypub.actors.receiving import Receiver
from fedify_netlify.core.kv import CasKvStore, KvStore


def install(federation: Any, profiles: Mapping[str, Profile], store: KvStore | None) -> Directory:
    """`federation` is untyped, since it is of the layer above."""
    if not isinstance(store, CasKvStore):
        raise TypeError(
            "Actors need a store with compare-and-set. Give the queue `ordering: {store: NAME}`, "
            "or pass actor_store to Federation."
        )
    home = Home(
        store.strong(),
        federation._origin,
        federation._runtime,
        federation._fediverse.client,
        federation.send_activity,
        lambda name, actor: federation.lookup(name, actor=actor),
        federation.queue.max_message_bytes,
        lambda follow: federation._fediverse.listeners.release(federation._origin(), follow),
    )
    directory = Directory(home, profiles)
    receiver = Receiver(directory)
    federation._fediverse.remote.fetch_key = directory.fetch_key
    federation._fediverse.listeners.built_in.append(receiver.hear)
    federation._fediverse.on_gone.append(receiver.inbox_gone)
    federation.on_host_given_up(receiver.host_given_up)
    return directory
