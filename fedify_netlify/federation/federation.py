"""The object that a user decorates functions with, and that a queue's handler calls."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import BaseModel

from fedify_netlify.activitypub.courier import Courier
from fedify_netlify.activitypub.delivery import Delivery
from fedify_netlify.activitypub.hosting import DeliveryHost
from fedify_netlify.activitypub.inbox import Listeners, vouched_form
from fedify_netlify.activitypub.keys import rsa_key
from fedify_netlify.activitypub.reactions import Reaction, reaction_in
from fedify_netlify.activitypub.recipients import Inboxes, gather_inboxes
from fedify_netlify.activitypub.remote import Remote
from fedify_netlify.activitypub.schemes import Schemes
from fedify_netlify.activitypub.sending import checked_fanout, messages_for
from fedify_netlify.activitypub.signatures import RFC_9421, SCHEMES, Scheme
from fedify_netlify.core.blocking import AdaptedMapping, Blocking, Facade, unwrap
from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.core.events import current_event
from fedify_netlify.core.kv import CasKvStore, KvStore
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.messages import read_message
from fedify_netlify.core.queue import MessageQueue, check_options
from fedify_netlify.core.runtime import Runtime, Setting, resolve
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.models.message import (
    FanoutMessage,
    InboxMessage,
    OutboxMessage,
    SenderKey,
    TaskMessage,
)
from fedify_netlify.http.client import origin_of
from fedify_netlify.http.guarded import GuardedClient
from fedify_netlify.invocation.attempts import Attempt
from fedify_netlify.invocation.outcomes import Outcome
from fedify_netlify.invocation.user_code import accepts, call_user, check_name, is_async
from fedify_netlify.tasks.deduplication import Deduplication
from fedify_netlify.tasks.jobs.context import JOB_METHODS, JobContext, PlainJobContext
from fedify_netlify.tasks.jobs.handle import Job
from fedify_netlify.tasks.jobs.run import Run
from fedify_netlify.tasks.jobs.store import Jobs
from fedify_netlify.tasks.registry import Sending, Tasks
from fedify_netlify.tasks.running import TaskRunner
from fedify_netlify.tasks.task import Task, TaskDecorator, function_of

if TYPE_CHECKING:
    from fedify_netlify.activitypub.actors.actor import Actor
    from fedify_netlify.activitypub.actors.directory import Directory, Profile
    from fedify_netlify.activitypub.endpoint import InboxEndpoint
    from fedify_netlify.http.serving import AsgiApp

logger = get_logger()

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Context(JobContext):
    """What a task, listener or hook gets as its first argument."""

    federation: "Federation" = field(repr=False)
    data: Any = field(repr=False)
    """The consumer's context data."""
    stores: Mapping[str, CasKvStore] = field(repr=False)
    """By their names in the YAML, and typed as a Site's are."""
    attempt: int
    """0 at first, and one more for each retry."""
    message_id: str
    """The same on every attempt."""
    base_url: str
    """The origin of the application that enqueued the message."""
    recipient: str | None = None
    """In a listener, whose inbox it was. None stands for the shared inbox."""
    _job: Run | None = field(default=None, repr=False, compare=False, kw_only=True)
    _received: InboxMessage | None = field(default=None, repr=False, compare=False, kw_only=True)

    @property
    def reaction(self) -> Reaction | None:
        """In a listener, the like of, boost of or reply to a post of this site, if it is one."""
        return reaction_in(vouched_form(self._received), self.base_url) if self._received else None

    @property
    def raw_activity(self) -> Any:
        """In a listener, the activity as it was enqueued, for passing on. It is not checked."""
        return self._received and self._received.activity

    def lookup(
        self, name: str, *, keys: Iterable[Mapping[str, Any] | SenderKey] | None = None
    ) -> Awaitable[dict[str, Any] | None]:
        """As `Federation.lookup`. In a listener, the recipient's key signs."""
        return self.federation.lookup(name, keys=keys, actor=self.recipient)

    def now(self) -> datetime:
        """The time in UTC. Under `dev` and in the test kit it follows their clock."""
        clock = unwrap(self.federation)._runtime.clock
        return datetime.fromtimestamp(clock.now(), UTC)


class PlainContext(Facade[Context], PlainJobContext, Context):
    """What a plain function gets, since it cannot await: its federation and stores block."""

    __setattr__ = object.__setattr__

    def __init__(self, context: Context | None = None, **fields: Any) -> None:
        if context is None:
            # As `dataclasses.replace` calls it.
            fields["stores"] = AdaptedMapping(fields["stores"], unwrap)
            context = Context(**fields | {"federation": unwrap(fields["federation"])})
        vars(self).update(vars(context), asynchronous=context)
        vars(self).update(
            federation=self._adapt(context.federation),
            stores=AdaptedMapping(context.stores, self._adapt),
        )

    def __repr__(self) -> str:
        return f"<blocking {self.asynchronous!r}>"

    _adapt = staticmethod(Blocking._adapt)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(self, *arguments)
        # A plain decorator around an async function returns a coroutine, which awaits for itself.
        if inspect.isawaitable(result):
            vars(self).update(vars(self.asynchronous))
            vars(self).update({name: getattr(self.asynchronous, name) for name in JOB_METHODS})
        return result


class Federation:
    """Tasks, inbox listeners and ActivityPub delivery on one queue.

    `kv` remembers signature schemes, handled activities and unfinished fan-outs, and holds the
    deduplication markers unless `deduplication_kv` does. `stores` becomes `ctx.stores`.
    `base_url` is the application's origin, by default the URL variable. `circuit_breaker` holds
    all that is meant for a failing host, and probes it now and then.
    `jobs_kv` holds a record of each task, until `jobs_keep` after its end. `task_timeouts` goes by
    the tasks' names.
    `actors` has profiles by name, with the YAML's keys. Their state is in `actor_store`, or `kv`.
    """

    _plain_context = PlainContext

    def __init__(
        self,
        queue: MessageQueue,
        *,
        kv: KvStore | None = None,
        stores: Mapping[str, KvStore] | None = None,
        base_url: Setting | None = None,
        deduplication_kv: KvStore | None = None,
        deduplication_ttl: Duration = timedelta(hours=1),
        jobs_kv: KvStore | None = None,
        jobs_keep: Duration = timedelta(days=7),
        task_timeouts: Mapping[str, Duration] | None = None,
        allow_private_address: bool = False,
        first_knock: Scheme = RFC_9421,
        timeout: Duration = timedelta(seconds=10),
        circuit_breaker: bool = False,
        actors: "Mapping[str, Profile] | None" = None,
        actor_store: CasKvStore | None = None,
        host: DeliveryHost | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        if not isinstance(queue, MessageQueue):
            raise TypeError("queue must be a message queue, such as a NetlifyMessageQueue.")
        if not all(store is None or isinstance(store, KvStore) for store in (kv, deduplication_kv)):
            raise TypeError("kv must be a store, such as a NetlifyBlobsKvStore.")
        if first_knock not in SCHEMES:
            raise ValueError(f"first_knock is {SCHEMES[0]!r} or {SCHEMES[1]!r}.")
        if not isinstance(allow_private_address, bool):
            raise TypeError("allow_private_address is True or False.")
        self.queue = queue
        self.kv = kv
        self.stores: Mapping[str, Any] = {} if stores is None else stores
        client = getattr(queue, "client", None)
        self._runtime: Runtime = runtime or getattr(client, "runtime", None) or Runtime()
        self._base_url = base_url
        self._listeners = Listeners(kv)
        self._on_permanent_failure: Callable[..., Any] | None = None
        ttl = _positive(deduplication_ttl, "deduplication_ttl")
        deduplication = self._deduplication = Deduplication(deduplication_kv or kv, ttl)
        keep = _positive(jobs_keep, "jobs_keep")
        jobs = None if jobs_kv is None else Jobs(jobs_kv, keep, queue, self._runtime)
        timeouts = {n: _positive(t, "A task's timeout") for n, t in (task_timeouts or {}).items()}
        self._tasks = Tasks(queue, deduplication, self._origin, self._runtime, jobs, timeouts)
        self._runner = TaskRunner(self._tasks)
        host = host or DeliveryHost()
        guarded = GuardedClient(
            timeout=_positive(timeout, "timeout"),
            allow_private=allow_private_address,
            resolver=host.resolver,
            transport=host.transport,
            runtime=self._runtime,
        )
        self._schemes = Schemes(kv, self._runtime)
        self._remote = Remote(guarded, self._schemes, host.signer, local=allow_private_address)
        self._courier = Courier(guarded, self._schemes, first_knock=first_knock, signer=host.signer)
        self._delivery = Delivery(
            queue,
            kv,
            self._courier,
            self._runtime,
            timeout=_positive(timeout, "timeout"),
            circuit_breaker=circuit_breaker,
        )
        self._profiles, self._actor_store = actors or {}, actor_store or kv
        self.actors: Mapping[str, Actor] = self._directory.listed if actors else {}

    def __repr__(self) -> str:
        return f"<Federation on {self.queue!r} tasks={list(self._tasks.by_name)}>"

    def task(self, name: str) -> TaskDecorator:
        """Registers an async or plain function of `(ctx, payload)`, or of `(ctx)`.

        If `payload` has a type annotation, it is validated when enqueued and when run.
        """
        check_name(name, '@federation.task("resize")')

        def register(function: Any, /) -> Any:
            return Task(self._tasks, self._tasks.add(name, function_of(function)))

        return register

    def job(self, id: str) -> Job[Any]:
        """The job with this id, whichever process enqueued it."""
        return self._tasks.job(id)

    def on_task_failure(self, hook: F) -> F:
        """Registers a function of `(ctx, failure)`, called when a task has failed for good."""
        self._runner.set_hook(hook)
        return hook

    def on(self, activity_type: str) -> Callable[[F], F]:
        """Registers a listener of `(ctx, activity)`. That of "Activity" gets all other types."""
        check_name(activity_type, '@federation.on("Follow")')

        def register(listener: F) -> F:
            self._listeners.add(activity_type, listener)
            return listener

        return register

    def on_permanent_failure(self, hook: F) -> F:
        """Registers a function of `(ctx, failure)`, called when an inbox answers 404 or 410."""
        if not accepts(hook, 2):
            raise TypeError("The hook must be a function of (ctx, failure).")
        if self._on_permanent_failure:
            raise ValueError("There is a hook for permanent failures already.")
        self._on_permanent_failure = hook
        self._delivery.on_gone.append(hook)
        return hook

    def on_host_given_up(self, hook: F) -> F:
        """Registers a function of `(ctx, server)`, called when the circuit breaker gives one up."""
        if not accepts(hook, 2):
            raise TypeError("The hook must be a function of (ctx, server).")
        self._delivery.on_given_up.append(hook)
        return hook

    async def enqueue_task(
        self,
        task: str | Callable[..., Any],
        payload: object = None,
        *,
        delay: Duration | None = None,
        ordering_key: str | None = None,
        deduplication_key: str | None = None,
    ) -> bool:
        """Enqueues a task, by its name or function. False means that the key was taken."""
        return await self.enqueue_task_many(
            task,
            [payload],
            delay=delay,
            ordering_key=ordering_key,
            deduplication_key=deduplication_key,
        )

    async def enqueue_task_many(
        self,
        task: str | Callable[..., Any],
        payloads: Iterable[object],
        *,
        delay: Duration | None = None,
        ordering_key: str | None = None,
        deduplication_key: str | None = None,
    ) -> bool:
        """Checks every payload, and then enqueues a task for each. False means none was."""
        sending = Sending(
            delay=delay, ordering_key=ordering_key, deduplication_key=deduplication_key
        )
        return any(not job.duplicate for job in await self._tasks.enqueue(task, payloads, sending))

    async def send_activity(
        self,
        activity: Mapping[str, Any] | BaseModel,
        *,
        keys: Iterable[Mapping[str, Any] | SenderKey],
        inboxes: Inboxes,
        ordering_key: str | None = None,
        prefer_shared_inbox: bool = False,
        collection_sync: str | None = None,
        delay: Duration | None = None,
    ) -> None:
        """Enqueues the delivery of an activity to inbox URLs, or to actors' inboxes.

        Activities with one `ordering_key` reach each server in the order of these calls.
        `collection_sync` is the URL of the followers collection, if the inboxes are all of it.
        """
        check_options(delay, ordering_key)
        whole = checked_fanout(
            activity,
            keys,
            gather_inboxes(inboxes, prefer_shared=prefer_shared_inbox),
            base_url=self._origin(),
            ordering_key=ordering_key,
            collection_sync=collection_sync,
        )
        if messages := messages_for(whole, self.queue.max_message_bytes, self._runtime):
            await self.queue.enqueue_many(messages, delay=delay, ordering_key=ordering_key)

    async def lookup(
        self,
        name: str,
        *,
        keys: Iterable[Mapping[str, Any] | SenderKey] | None = None,
        actor: str | None = None,
    ) -> dict[str, Any] | None:
        """Fetches an actor or post by its handle or URL. None means that it is missing or deleted.

        The request is signed with `keys`, else with the key of `actor` or of any of the site's
        actors. Any other failure raises DeliveryError.
        """
        key = None if keys is None else rsa_key(keys)
        return await self._remote.lookup(name, recipient=actor, key=key)

    def actor_source(self, source: F) -> F:
        """Registers a function of `(name)` that supplies actors which are not listed.

        It is async or plain, and returns a profile with the YAML's keys, or None for no such actor.
        """
        self._directory.set_source(source)
        return source

    async def find_actor(self, name: str) -> "Actor | None":
        """A listed actor, or one that the `actor_source` supplies."""
        return await self._directory.find(name)

    def actor_routes(self, app: "AsgiApp | None" = None) -> "AsgiApp":
        """An ASGI app that serves the actors, and passes all other requests on to `app`."""
        from fedify_netlify.activitypub.actors.routes import Routes, in_front_of

        return in_front_of(app, Routes(self._directory, self._inbox))

    async def process_queued_task(self, context_data: Any, message: Mapping[str, Any]) -> None:
        """Runs one message. What can never succeed raises DoNotRetry: nothing is dropped."""
        match message.get("type") if isinstance(message, Mapping) else None:
            case "task":
                await self._runner.run(message, partial(self._call_for_task, context_data))
            case "outbox":
                outbox = read_message(OutboxMessage, message)
                attempt = self._context(context_data, outbox).attempt
                await self._delivery.run_outbox(
                    outbox, attempt, partial(self._call_hook, context_data)
                )
            case "fanout":
                fanout = read_message(FanoutMessage, message)
                await self._delivery.run_fanout(fanout, partial(self._call_hook, context_data))
            case "inbox":
                received = read_message(InboxMessage, message)
                context = replace(self._context(context_data, received), _received=received)
                call = partial(self._call, context)
                await self._listeners.receive(received, call)
            case other:
                raise DoNotRetry(f"Nothing handles a message of the type {str(other)[:40]!r}.")

    async def aclose(self) -> None:
        """Closes the connections to inboxes. The queue and the stores are their owner's."""
        await self._deduplication.finish()
        await self._courier.client.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    @cached_property
    def _directory(self) -> "Directory":
        # Like the next, it is never loaded by a site with only tasks.
        from fedify_netlify.activitypub.actors.wiring import install

        return install(self, self._profiles, self._actor_store)

    @cached_property
    def _inbox(self) -> "InboxEndpoint":
        # It needs `cryptography`, which a site with only tasks never loads.
        from fedify_netlify.activitypub.endpoint import InboxEndpoint

        return InboxEndpoint(
            self.queue, self.kv, self._remote, self._schemes, self._origin, self._runtime
        )

    async def _call_hook(
        self, data: Any, message: OutboxMessage, hook: Callable[..., Any], argument: Any
    ) -> Any:
        return await self._call(self._context(data, message), hook, argument)

    async def _call_for_task(
        self, data: Any, task: TaskMessage, run: Run | None, *call: Any
    ) -> Any:
        context = self._context(data, task)
        if run:
            attempt = task.attempt + run.attempt
            context = replace(context, _job=run, attempt=attempt, message_id=run.job_id)
        return await self._call(context, *call)

    async def _review_death(
        self, attempt: Attempt, data: Callable[[], Awaitable[Any]], reason: str
    ) -> Outcome | None:
        async def call(*arguments: Any) -> Any:
            return await self._call_for_task(await data(), *arguments)

        return await self._runner.review_death(attempt, reason, call)

    async def _review_wait(self, attempt: Attempt) -> Outcome | None:
        return await self._runner.review_wait(attempt)

    def _context(self, data: Any, message: TaskMessage | OutboxMessage | InboxMessage) -> Context:
        event = current_event.get()
        attempt = message.attempt + (event.attempt if event else 0)
        recipient = message.identifier if isinstance(message, InboxMessage) else None
        return Context(self, data, self.stores, attempt, message.id, message.base_url, recipient)

    async def _call(self, context: Context, function: Callable[..., Any], *arguments: Any) -> Any:
        if is_async(function):
            return await call_user(function, context, *arguments)
        return await call_user(self._plain_context(context)._call, function, *arguments)

    def _origin(self) -> str:
        url = resolve(self._base_url) or self._runtime.require(
            "URL",
            "the site's address, which each message carries. Or set site.url in the YAML, pass "
            "base_url, or run under `fedify-netlify dev -- COMMAND` to work offline",
        )
        return origin_of(url, "The site's address (URL, site.url or base_url)")


def _positive(value: Duration, name: str) -> timedelta:
    duration = as_timedelta(value, name)
    if duration <= timedelta(0):
        raise ValueError(f"{name} must be positive.")
    return duration
