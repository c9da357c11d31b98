"""What a task, listener or hook gets as its first argument."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, overload

from fedify_netlify.concurrency.awaiting import must_be_awaited
from fedify_netlify.concurrency.blocking import AdaptedMapping, Blocking, Facade, unwrap
from fedify_netlify.core.kv import CasKvStore
from fedify_netlify.generated.models.message import InboxMessage, SenderKey
from fedify_netlify.jobs.context import JOB_METHODS, JobContext, PlainJobContext, follow
from fedify_netlify.tasks.task import Task

if TYPE_CHECKING:
    from fedify_netlify.activitypub.inbox.reactions import Reaction
    from fedify_netlify.errors import ChildFailedError
    from fedify_netlify.federation.federation import Federation
    from fedify_netlify.jobs.history.scheduler import Scheduler
    from fedify_netlify.tasks.children import Children
    from fedify_netlify.tasks.task import BlockingTask

P = TypeVar("P")
R = TypeVar("R")
Child: TypeAlias = "Task[P, R, Any] | BlockingTask[P, R, Any]"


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
    task: str | None = field(default=None, kw_only=True)
    """The name of the task, if it is one that runs."""
    _job: "Scheduler | None" = field(default=None, repr=False, compare=False, kw_only=True)
    _received: InboxMessage | None = field(default=None, repr=False, compare=False, kw_only=True)

    @property
    def reaction(self) -> "Reaction | None":
        """In a listener, the like of, boost of or reply to a post of this site, if it is one."""
        from fedify_netlify.activitypub.inbox.listeners import vouched_form
        from fedify_netlify.activitypub.inbox.reactions import reaction_in

        return reaction_in(vouched_form(self._received), self.base_url) if self._received else None

    @property
    def mentioned(self) -> list[str]:
        """In a listener, the names of the site's actors that a post mentions or addresses."""
        from fedify_netlify.activitypub.actors.addresses import Addresses
        from fedify_netlify.activitypub.actors.sending.notes import actors_named
        from fedify_netlify.activitypub.inbox.listeners import vouched_form

        activity = vouched_form(self._received) if self._received else {}
        return actors_named(activity, Addresses(self.base_url))

    @property
    def raw_activity(self) -> Any:
        """In a listener, the activity as it was enqueued, for passing on. It is not checked."""
        return self._received and self._received.activity

    def lookup(
        self, name: str, *, keys: Iterable[Mapping[str, Any] | SenderKey] | None = None
    ) -> Awaitable[dict[str, Any] | None]:
        """As `Federation.lookup`. In a listener, the recipient's key signs."""
        return self.federation.lookup(name, keys=keys, actor=self.recipient)

    @overload
    async def call(self, name: str, task: "Child[None, R]", /) -> R: ...
    @overload
    async def call(self, name: str, task: "Child[P, R]", payload: P, /) -> R: ...
    @must_be_awaited
    async def call(self, name: str, task: Any, payload: Any = None, /) -> Any:
        """Runs a child job, and gives its result or raises ChildFailedError."""
        children = self._children("call", name, task, [payload])
        return await follow(self._scheduler("call"), children.one())

    @overload
    async def map(
        self,
        name: str,
        task: "Child[P, R]",
        payloads: Iterable[P],
        /,
        *,
        return_exceptions: Literal[False] = False,
    ) -> list[R]: ...
    @overload
    async def map(
        self, name: str, task: "Child[P, R]", payloads: Iterable[P], /, *, return_exceptions: bool
    ) -> "list[R | ChildFailedError]": ...
    @must_be_awaited
    async def map(
        self, name: str, task: Any, payloads: Iterable[Any], /, *, return_exceptions: bool = False
    ) -> Any:
        """Runs a child job for each payload, side by side, and gives the results in order."""
        children = self._children("map", name, task, payloads)
        return await follow(self._scheduler("map"), children.each(return_exceptions))

    def _children(self, method: str, name: str, task: Any, payloads: Iterable[Any]) -> "Children":
        from fedify_netlify.tasks.children import Children

        tasks, run = unwrap(self.federation)._tasks, self._scheduler(method).run
        return Children(tasks, run, name, task, payloads)

    def now(self) -> datetime:
        """The time in UTC. Under `dev` and in the test kit it follows their clock."""
        clock = unwrap(self.federation)._runtime.clock
        return datetime.fromtimestamp(clock.now(), UTC)


class PlainContext(Facade[Context], PlainJobContext, Context):
    """What a plain function gets, since it cannot await: its federation and stores block."""

    __setattr__ = object.__setattr__

    def __init__(self, context: Context) -> None:
        vars(self).update(vars(context), asynchronous=context)
        vars(self).update(
            federation=self._adapt(context.federation),
            stores=AdaptedMapping(context.stores, self._adapt),
        )

    def __repr__(self) -> str:
        return f"<blocking {self.asynchronous!r}>"

    _adapt = staticmethod(Blocking._adapt)

    @overload  # type: ignore[override]
    def call(self, name: str, task: "Child[None, R]", /) -> R: ...
    @overload
    def call(self, name: str, task: "Child[P, R]", payload: P, /) -> R: ...
    def call(self, name: str, task: Any, payload: Any = None, /) -> Any:
        """See the async method."""
        return self._follow_on_this_thread(
            "call", self._children("call", name, task, [payload]).one()
        )

    @overload  # type: ignore[override]
    def map(
        self,
        name: str,
        task: "Child[P, R]",
        payloads: Iterable[P],
        /,
        *,
        return_exceptions: Literal[False] = False,
    ) -> list[R]: ...
    @overload
    def map(
        self, name: str, task: "Child[P, R]", payloads: Iterable[P], /, *, return_exceptions: bool
    ) -> "list[R | ChildFailedError]": ...
    def map(
        self, name: str, task: Any, payloads: Iterable[Any], /, *, return_exceptions: bool = False
    ) -> Any:
        """See the async method."""
        return self._follow_on_this_thread(
            "map", self._children("map", name, task, payloads).each(return_exceptions)
        )

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._job.on_this_thread() if self._job else nullcontext():
            result = function(self, *arguments)
        # A plain decorator around an async function returns a coroutine, which awaits for itself.
        if inspect.isawaitable(result):
            vars(self).update(vars(self.asynchronous))
            vars(self).update({name: getattr(self.asynchronous, name) for name in JOB_METHODS})
        return result
