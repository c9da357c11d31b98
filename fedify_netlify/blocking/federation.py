"""Tasks, inbox listeners and delivery, blocking."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from fedify_netlify import federation as original
from fedify_netlify.blocking.contracts import CasKvStore, KvStore, MessageQueue
from fedify_netlify.blocking.faces import Face, constructor_of, wrap
from fedify_netlify.concurrency import bridge
from fedify_netlify.concurrency.blocking import AdaptedMapping, blocking_form, unwrap
from fedify_netlify.federation.context import PlainContext
from fedify_netlify.generated.models.message import SenderKey
from fedify_netlify.jobs.handle import BlockingJob
from fedify_netlify.tasks.task import BlockingTask, BlockingTaskDecorator, Options

if TYPE_CHECKING:
    from fedify_netlify.blocking.actors import Actor

__all__ = ["BlockingJob", "BlockingTask", "Context", "Federation"]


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

    @constructor_of(original.Federation)
    def __init__(self) -> None: ...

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

    middleware = blocking_form(original.Federation.middleware)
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
