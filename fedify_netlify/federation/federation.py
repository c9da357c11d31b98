"""The object that a user decorates functions with, and the context that those functions get.

They share a file since each names the other's type. The work is done in dispatch.py, fediverse.py
and tasks/.
"""

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from pydantic import BaseModel

from fedify_netlify.activitypub.signatures.scheme_names import RFC_9421, Scheme
from fedify_netlify.concurrency.awaiting import awaits_checked, must_be_awaited
from fedify_netlify.concurrency.blocking import AdaptedMapping, AnyStore, Facade, unwrap
from fedify_netlify.core.batches import takes_batches
from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.core.kv import CasKvStore, KvStore
from fedify_netlify.core.queue import MessageQueue
from fedify_netlify.core.runtime import Runtime, Setting, resolve
from fedify_netlify.federation.context import Context, PlainContext
from fedify_netlify.federation.dispatch import Fields, MessageHandlers
from fedify_netlify.federation.fediverse import Fediverse
from fedify_netlify.generated.models.message import SenderKey
from fedify_netlify.http.outgoing import origin_of
from fedify_netlify.invocation.processor import stage_sources
from fedify_netlify.invocation.user_code import call_user, check_name, is_async
from fedify_netlify.tasks.deduplication import Deduplication
from fedify_netlify.tasks.registry import Sending, Tasks
from fedify_netlify.tasks.task import BatchOptions, Options, Task, TaskDecorator, function_of

if TYPE_CHECKING:
    from fedify_netlify.activitypub.actors.actor import Actor
    from fedify_netlify.activitypub.actors.directory import Directory, Profile
    from fedify_netlify.activitypub.delivery.recipients import Inboxes
    from fedify_netlify.activitypub.hosting import DeliveryHost
    from fedify_netlify.http.serving import AsgiApp
    from fedify_netlify.jobs.handle import Job

F = TypeVar("F", bound=Callable[..., Any])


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
        queue: MessageQueue | Facade[MessageQueue],
        *,
        kv: AnyStore | None = None,
        stores: Mapping[str, AnyStore] | None = None,
        base_url: Setting | None = None,
        deduplication_kv: AnyStore | None = None,
        deduplication_ttl: Duration = timedelta(hours=1),
        jobs_kv: AnyStore | None = None,
        jobs_keep: Duration = timedelta(days=7),
        task_timeouts: Mapping[str, Duration] | None = None,
        allow_private_address: bool = False,
        first_knock: Scheme = RFC_9421,
        timeout: Duration = timedelta(seconds=10),
        circuit_breaker: bool = False,
        actors: "Mapping[str, Profile] | None" = None,
        actor_store: CasKvStore | Facade[KvStore] | None = None,
        host: "DeliveryHost | None" = None,
        runtime: Runtime | None = None,
    ) -> None:
        queue, store, markers = unwrap(queue), unwrap(kv), unwrap(deduplication_kv or kv)
        if not isinstance(queue, MessageQueue):
            raise TypeError("queue must be a message queue, such as a NetlifyMessageQueue.")
        if not all(each is None or isinstance(each, KvStore) for each in (store, markers)):
            raise TypeError("kv must be a store, such as a NetlifyBlobsKvStore.")
        self.queue = queue
        self.kv: KvStore | None = store
        self.stores: Mapping[str, Any] = {} if stores is None else AdaptedMapping(stores, unwrap)
        client = getattr(queue, "client", None)
        self._runtime: Runtime = runtime or getattr(client, "runtime", None) or Runtime()
        self._base_url = base_url
        ttl = _positive(deduplication_ttl, "deduplication_ttl")
        deduplication = Deduplication(markers, ttl, self._runtime)
        keep = _positive(jobs_keep, "jobs_keep")
        jobs = None
        if jobs_kv is not None:
            from fedify_netlify.jobs.store import Jobs

            jobs = Jobs(unwrap(jobs_kv), keep, queue, self._runtime)
        timeouts = {n: _positive(t, "A task's timeout") for n, t in (task_timeouts or {}).items()}
        self._tasks = Tasks(queue, deduplication, self._origin, self._runtime, jobs, timeouts)
        self._fediverse = Fediverse(
            queue,
            store,
            self._origin,
            self._runtime,
            allow_private_address=allow_private_address,
            first_knock=first_knock,
            timeout=_positive(timeout, "timeout"),
            circuit_breaker=circuit_breaker,
            host=host,
        )
        self._handlers = MessageHandlers(self._tasks, self._fediverse, self._call)
        stage_sources[id(self)] = self._handlers.runner
        self._profiles, self._actor_store = actors or {}, unwrap(actor_store) or store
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

    def job(self, id: str) -> "Job[Any]":
        """The job with this id, whichever process enqueued it."""
        return self._tasks.job(id)

    def middleware(self, function: F) -> F:
        """Registers an async function of `(ctx, call_next)`, which wraps each run of a task.

        It returns `await call_next()`. The first to be registered is the outermost.
        """
        self._handlers.runner.add_middleware(function)
        return function

    def on_task_failure(self, hook: F) -> F:
        """Registers a function of `(ctx, failure)`, called when a task has failed for good."""
        self._handlers.runner.set_hook(hook)
        return hook

    def on(self, activity_type: str) -> Callable[[F], F]:
        """Registers a listener of `(ctx, activity)`. That of "Activity" gets all other types."""
        check_name(activity_type, '@federation.on("Follow")')

        def register(listener: F) -> F:
            self._fediverse.listeners.add(activity_type, listener)
            return listener

        return register

    def on_permanent_failure(self, hook: F) -> F:
        """Registers a function of `(ctx, failure)`, called when an inbox answers 404 or 410."""
        self._fediverse.set_gone_hook(hook)
        return hook

    def on_host_given_up(self, hook: F) -> F:
        """Registers a function of `(ctx, server)`, called when the circuit breaker gives one up."""
        self._fediverse.add_given_up_hook(hook)
        return hook

    @must_be_awaited
    async def enqueue_task(
        self, task: str | Callable[..., Any], payload: object = None, **options: Unpack[Options]
    ) -> "Job[Any] | None":
        """Enqueues a task, by its name or function, with the options of `Task.enqueue`.

        None means that its deduplication key was taken. An `id` that is taken gives its job.
        """
        [job] = await self._tasks.enqueue(task, [payload], Sending(**options))
        return None if job.duplicate and not options.get("id") else job

    @must_be_awaited
    @takes_batches("payloads")
    async def enqueue_task_many(
        self,
        task: str | Callable[..., Any],
        payloads: Iterable[object],
        **options: Unpack[BatchOptions],
    ) -> bool:
        """Checks every payload, and then enqueues a task for each. False means none was."""
        jobs = await self._tasks.enqueue(task, payloads, Sending(**options))
        return any(not job.duplicate for job in jobs)

    @must_be_awaited
    @takes_batches("keys", "inboxes")
    async def send_activity(
        self,
        activity: Mapping[str, Any] | BaseModel,
        *,
        keys: Iterable[Mapping[str, Any] | SenderKey],
        inboxes: "Inboxes",
        ordering_key: str | None = None,
        prefer_shared_inbox: bool = False,
        collection_sync: str | None = None,
        delay: Duration | None = None,
    ) -> None:
        """Enqueues the delivery of an activity to inbox URLs, or to actors' inboxes.

        Activities with one `ordering_key` reach each server in the order of these calls.
        `collection_sync` is the URL of the followers collection, if the inboxes are all of it.
        """
        await self._fediverse.send(
            activity,
            keys,
            inboxes,
            ordering_key=ordering_key,
            prefer_shared_inbox=prefer_shared_inbox,
            collection_sync=collection_sync,
            delay=delay,
        )

    @takes_batches("keys")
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
        return await self._fediverse.lookup(name, keys, actor)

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
        from fedify_netlify.activitypub.actors.serving.routes import Routes, in_front_of

        return in_front_of(app, Routes(self._directory, self._fediverse.inbox))

    async def process_queued_task(self, context_data: Any, message: Mapping[str, Any]) -> None:
        """Runs one message. What can never succeed raises DoNotRetry: nothing is dropped."""
        await self._handlers.run(context_data, message)

    async def aclose(self) -> None:
        """Closes the connections to inboxes. The queue and the stores are their owner's."""
        await self._tasks.finish()
        await self._fediverse.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    @cached_property
    def _directory(self) -> "Directory":
        return self._fediverse.join_actors(
            self._profiles,
            self._actor_store,
            self.send_activity,
            lambda name, actor: self.lookup(name, actor=actor),
        )

    async def _call(self, fields: Fields, function: Callable[..., Any], *arguments: Any) -> Any:
        context = Context(self, stores=self.stores, **fields)
        with awaits_checked():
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
