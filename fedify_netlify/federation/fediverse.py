"""A federation's ActivityPub side. Each part loads at its first use, so tasks pay for none."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from fedify_netlify.activitypub.signatures.scheme_names import SCHEMES, Scheme
from fedify_netlify.core.kv import CasKvStore
from fedify_netlify.core.queue import check_options
from fedify_netlify.invocation.user_code import accepts

if TYPE_CHECKING:
    from pydantic import BaseModel

    from fedify_netlify.activitypub.actors.directory import Directory, Profile
    from fedify_netlify.activitypub.delivery.recipients import Inboxes
    from fedify_netlify.activitypub.delivery.running import Delivery, Hook, Recall
    from fedify_netlify.activitypub.hosting import DeliveryHost
    from fedify_netlify.activitypub.inbox.endpoint import InboxEndpoint, Screen
    from fedify_netlify.activitypub.inbox.listeners import Listeners
    from fedify_netlify.activitypub.remote import Remote
    from fedify_netlify.activitypub.scheme_choice import Schemes
    from fedify_netlify.core.durations import Duration
    from fedify_netlify.core.kv import KvStore
    from fedify_netlify.core.queue import MessageQueue
    from fedify_netlify.core.runtime import Runtime
    from fedify_netlify.generated.models.message import SenderKey
    from fedify_netlify.http.guarded import GuardedClient

    Keys = Iterable[Mapping[str, Any] | SenderKey]


class Fediverse:
    """`origin` gives the application's address."""

    def __init__(
        self,
        queue: MessageQueue,
        kv: KvStore | None,
        origin: Callable[[], str],
        runtime: Runtime,
        *,
        allow_private_address: bool,
        first_knock: Scheme,
        timeout: timedelta,
        circuit_breaker: bool,
        host: DeliveryHost | None,
    ) -> None:
        if first_knock not in SCHEMES:
            raise ValueError(f"first_knock is {SCHEMES[0]!r} or {SCHEMES[1]!r}.")
        if not isinstance(allow_private_address, bool):
            raise TypeError("allow_private_address is True or False.")
        self.on_gone: list[Hook] = []
        self.on_given_up: list[Hook] = []
        self._recalls: list[Recall] = []
        self._has_users_gone_hook = False
        self._screen: Screen | None = None
        self._queue, self._kv, self._origin, self._runtime = queue, kv, origin, runtime
        self._allow_private = allow_private_address
        self._first_knock: Scheme = first_knock
        self._timeout = timeout
        self._circuit_breaker = circuit_breaker
        self._given_host = host
        can_hold = circuit_breaker is True and kv is not None and queue.driver.has_appender
        if not (circuit_breaker is False or can_hold) or host:
            # What cannot work is refused now, and not at the first delivery.
            _ = self.delivery

    def set_gone_hook(self, hook: Hook) -> None:
        if not accepts(hook, 2):
            raise TypeError("The hook must be a function of (ctx, failure).")
        if self._has_users_gone_hook:
            raise ValueError("There is a hook for permanent failures already.")
        self._has_users_gone_hook = True
        self.on_gone.append(hook)

    def add_given_up_hook(self, hook: Hook) -> None:
        if not accepts(hook, 2):
            raise TypeError("The hook must be a function of (ctx, server).")
        self.on_given_up.append(hook)

    async def send(
        self,
        activity: Mapping[str, Any] | BaseModel,
        keys: Keys,
        inboxes: Inboxes,
        *,
        ordering_key: str | None,
        prefer_shared_inbox: bool,
        collection_sync: str | None,
        delay: Duration | None,
    ) -> None:
        from fedify_netlify.activitypub.delivery.recipients import gather_inboxes
        from fedify_netlify.activitypub.delivery.sending import checked_fanout, messages_for

        check_options(delay, ordering_key)
        whole = checked_fanout(
            activity,
            keys,
            gather_inboxes(inboxes, prefer_shared=prefer_shared_inbox),
            base_url=self._origin(),
            ordering_key=ordering_key,
            collection_sync=collection_sync,
        )
        if messages := messages_for(whole, self._queue.max_message_bytes, self._runtime):
            await self._queue.enqueue_many(messages, delay=delay, ordering_key=ordering_key)

    async def lookup(
        self, name: str, keys: Keys | None, actor: str | None
    ) -> dict[str, Any] | None:
        from fedify_netlify.activitypub.signatures.keys import rsa_key

        key = None if keys is None else rsa_key(keys)
        return await self.remote.lookup(name, recipient=actor, key=key)

    def join_actors(
        self,
        profiles: Mapping[str, Profile],
        store: KvStore | None,
        send_activity: Callable[..., Awaitable[None]],
        lookup: Callable[[str, str], Awaitable[dict[str, Any] | None]],
    ) -> Directory:
        """Lets the site's actors hear activities and failed deliveries, and sign lookups."""
        from fedify_netlify.activitypub.actors.directory import Directory
        from fedify_netlify.activitypub.actors.recalling import recalled
        from fedify_netlify.activitypub.actors.receiving.activities import Receiver
        from fedify_netlify.activitypub.actors.receiving.rates import Rates
        from fedify_netlify.activitypub.actors.receiving.screening import ActorsScreen
        from fedify_netlify.activitypub.actors.stored.home import Home

        if not isinstance(store, CasKvStore):
            raise TypeError(
                "Actors need a store with compare-and-set. Give the queue "
                "`ordering: {store: NAME}`, or pass actor_store to Federation."
            )
        home = Home(
            store.strong(),
            self._origin,
            self._runtime,
            self.client,
            send_activity,
            lookup,
            self._queue.max_message_bytes,
            lambda follow: self.listeners.release(self._origin(), follow),
        )
        directory = Directory(home, profiles)
        receiver = Receiver(directory)
        self._screen = ActorsScreen(directory, self.listeners.has)
        self.remote.fetch_key = directory.fetch_key
        self.listeners.built_in.append(receiver.receive)
        self.listeners.count = Rates(directory).count
        self._recalls.append(partial(recalled, directory))
        self.on_gone.append(receiver.inbox_gone)
        self.on_given_up.append(receiver.host_given_up)
        return directory

    async def aclose(self) -> None:
        if "client" in vars(self):
            await self.client.aclose()

    @cached_property
    def listeners(self) -> Listeners:
        from fedify_netlify.activitypub.inbox.listeners import Listeners

        return Listeners(self._kv)

    @cached_property
    def client(self) -> GuardedClient:
        from fedify_netlify.http.guarded import GuardedClient

        return GuardedClient(
            timeout=self._timeout,
            allow_private=self._allow_private,
            resolver=self._host.resolver,
            transport=self._host.transport,
            runtime=self._runtime,
        )

    @cached_property
    def schemes(self) -> Schemes:
        from fedify_netlify.activitypub.scheme_choice import Schemes

        return Schemes(self._kv, self._runtime)

    @cached_property
    def remote(self) -> Remote:
        from fedify_netlify.activitypub.remote import Remote

        return Remote(self.client, self.schemes, self._host.signer, local=self._allow_private)

    @cached_property
    def delivery(self) -> Delivery:
        from fedify_netlify.activitypub.delivery.inbox_client import InboxClient
        from fedify_netlify.activitypub.delivery.running import Delivery

        delivery = Delivery(
            self._queue,
            self._kv,
            InboxClient(
                self.client, self.schemes, first_knock=self._first_knock, signer=self._host.signer
            ),
            self._runtime,
            timeout=self._timeout,
            circuit_breaker=self._circuit_breaker,
        )
        delivery.on_gone, delivery.on_given_up = self.on_gone, self.on_given_up
        delivery.recalls = self._recalls
        return delivery

    @cached_property
    def inbox(self) -> InboxEndpoint:
        from fedify_netlify.activitypub.inbox.endpoint import InboxEndpoint

        inbox = InboxEndpoint(
            self._queue, self._kv, self.remote, self.schemes, self._origin, self._runtime
        )
        inbox.screen = self._screen
        return inbox

    @cached_property
    def _host(self) -> DeliveryHost:
        from fedify_netlify.activitypub.hosting import DeliveryHost

        return self._given_host or DeliveryHost()
