"""Tasks, inbox listeners and delivery, blocking."""

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack

from fedify_netlify import federation as original
from fedify_netlify.activitypub.signatures.scheme_names import RFC_9421, Scheme
from fedify_netlify.blocking.contracts import CasKvStore, KvStore, MessageQueue
from fedify_netlify.blocking.faces import Face, wrap
from fedify_netlify.concurrency import bridge
from fedify_netlify.concurrency.blocking import AdaptedMapping, blocking_form, unwrap
from fedify_netlify.core.durations import Duration
from fedify_netlify.core.kv import CasKvStore as AsyncCasKvStore
from fedify_netlify.core.kv import KvStore as AsyncKvStore
from fedify_netlify.core.queue import MessageQueue as AsyncMessageQueue
from fedify_netlify.core.runtime import Runtime, Setting
from fedify_netlify.federation.federation import PlainContext
from fedify_netlify.generated.models.message import SenderKey
from fedify_netlify.jobs.handle import BlockingJob
from fedify_netlify.tasks.task import BlockingTask, BlockingTaskDecorator, Options

if TYPE_CHECKING:
    from fedify_netlify.blocking.actors import Actor

__all__ = ["BlockingJob", "BlockingTask", "Context", "Federation"]

_AnyStore = KvStore | AsyncKvStore


class Context(PlainContext):
    """What a plain function of a blocking Federation gets as its first argument."""

    federation: "Federation"  # type: ignore[assignment]
    stores: Mapping[str, CasKvStore]  # type: ignore[assignment]

    _adapt = staticmethod(wrap)

    if TYPE_CHECKING:

        def lookup(  # type: ignore[override]
            self, name: str, *, keys: Iterable[Mapping[str, Any] | SenderKey] | None = None
        ) -> dict[str, Any] | None: ...


class Federation(Face[original.Federation]):
    """A plain function that it registers gets a blocking `ctx`, and an async one an async `ctx`."""

    queue: MessageQueue
    kv: KvStore | None

    def __init__(
        self,
        queue: MessageQueue | AsyncMessageQueue,
        *,
        kv: _AnyStore | None = None,
        stores: Mapping[str, _AnyStore] | None = None,
        base_url: Setting | None = None,
        deduplication_kv: _AnyStore | None = None,
        deduplication_ttl: Duration = timedelta(hours=1),
        jobs_kv: _AnyStore | None = None,
        jobs_keep: Duration = timedelta(days=7),
        task_timeouts: Mapping[str, Duration] | None = None,
        allow_private_address: bool = False,
        first_knock: Scheme = RFC_9421,
        timeout: Duration = timedelta(seconds=10),
        circuit_breaker: bool = False,
        actors: Mapping[str, Mapping[str, Any]] | None = None,
        actor_store: CasKvStore | AsyncCasKvStore | None = None,
        host: "original.DeliveryHost | None" = None,
        runtime: Runtime | None = None,
    ) -> None:
        super().__init__(
            original.Federation(
                unwrap(queue),
                kv=unwrap(kv),
                stores=None if stores is None else AdaptedMapping(stores, unwrap),
                base_url=base_url,
                deduplication_kv=unwrap(deduplication_kv),
                deduplication_ttl=deduplication_ttl,
                jobs_kv=unwrap(jobs_kv),
                jobs_keep=jobs_keep,
                task_timeouts=task_timeouts,
                allow_private_address=allow_private_address,
                first_knock=first_knock,
                timeout=timeout,
                circuit_breaker=circuit_breaker,
                actors=actors,
                actor_store=unwrap(actor_store),
                host=host,
                runtime=runtime,
            )
        )

    @property
    def stores(self) -> Mapping[str, CasKvStore]:
        return AdaptedMapping(self.asynchronous.stores, wrap)

    @property
    def actors(self) -> Mapping[str, "Actor"]:
        return AdaptedMapping(self.asynchronous.actors, wrap)

    def find_actor(self, name: str) -> "Actor | None":
        """A listed actor, or one that the `actor_source` supplies."""
        actor: Actor | None = wrap(
            bridge.wait(lambda: self.asynchronous.find_actor(name), self.asynchronous)
        )
        return actor

    def _face(self, asynchronous: original.Federation) -> None:
        super()._face(asynchronous)
        asynchronous._plain_context = Context

    def task(self, name: str) -> BlockingTaskDecorator:
        """As the async federation's, but the task that it gives is enqueued without `await`."""
        register = self.asynchronous.task(name)

        def register_blocking(function: Any, /) -> Any:
            return register(function).blocking

        return register_blocking

    def job(self, id: str) -> BlockingJob[Any]:
        """The job with this id, whichever process enqueued it."""
        return self.asynchronous.job(id).blocking

    def enqueue_task(
        self, task: str | Callable[..., Any], payload: object = None, **options: Unpack[Options]
    ) -> BlockingJob[Any] | None:
        """See the async method."""
        federation, payload = self.asynchronous, unwrap(payload)
        job = bridge.wait(lambda: federation.enqueue_task(task, payload, **options), federation)
        return job.blocking if job else None

    on_task_failure = blocking_form(original.Federation.on_task_failure)
    on = blocking_form(original.Federation.on)
    on_permanent_failure = blocking_form(original.Federation.on_permanent_failure)
    on_host_given_up = blocking_form(original.Federation.on_host_given_up)
    enqueue_task_many = blocking_form(original.Federation.enqueue_task_many)
    send_activity = blocking_form(original.Federation.send_activity)
    lookup = blocking_form(original.Federation.lookup)
    actor_source = blocking_form(original.Federation.actor_source)
    actor_routes = blocking_form(original.Federation.actor_routes)
    process_queued_task = blocking_form(original.Federation.process_queued_task)
