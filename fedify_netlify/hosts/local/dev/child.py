"""The process of an app or of a queue under `dev`. It imports only what a function may.

A queue's requests and timed waits go through `dev`, which so knows whose they are.
"""

import logging
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

from fedify_netlify.apps.declared import SiteApp
from fedify_netlify.apps.exchange import AppRequest, Exchange
from fedify_netlify.backend_api.settings import setting
from fedify_netlify.concurrency.loops import finish_detached
from fedify_netlify.config import Site, packed
from fedify_netlify.config.site import hosting
from fedify_netlify.config.stray_tasks import consumed_tasks, defined_tasks
from fedify_netlify.core.events import Verdict, WorkloadEvent
from fedify_netlify.core.runtime import Runtime, default_runtime
from fedify_netlify.errors import ConfigError, FedifyNetlifyError
from fedify_netlify.hosts.local import lines
from fedify_netlify.hosts.local.clock import VirtualClock
from fedify_netlify.hosts.local.dev.isolation import Bundle, Isolation
from fedify_netlify.hosts.processes import Answer, Emit, Parent
from fedify_netlify.http.messages import Response
from fedify_netlify.http.outgoing import Outgoing, TakesOutgoing
from fedify_netlify.invocation.importing import enter_project
from fedify_netlify.invocation.log_records import with_task_facts
from fedify_netlify.invocation.pipeline import ANSWERING_SECONDS

_OVERRUN_SECONDS = ANSWERING_SECONDS + 0.05


@dataclass(frozen=True)
class Plan:
    """What one process runs: an app, a `python` queue, or the worker's queues."""

    label: str
    config: bytes
    root: Path
    path: Path | None
    log_level: int
    app: SiteApp | None
    queues: list[str]
    is_function: bool
    bundle: Bundle | None


class Invocation(NamedTuple):
    skipped: float
    work: Callable[..., Awaitable[Any]]
    """A method of Code."""
    arguments: tuple[Any, ...]


class UserCode:
    """The user's, once it is imported."""

    def __init__(self, plan: Plan, site: Site, clock: VirtualClock) -> None:
        self._site, self._clock = site, clock
        self._handlers = {name: site.handler(name) for name in plan.queues}
        self._running = 0
        if plan.app:
            from fedify_netlify.apps.instance import Instance
            from fedify_netlify.apps.loading import as_asgi, import_app

            reference, settings = plan.app.config.app, setting(site.config, "django", "settings")
            self._app = plan.app.name
            self._instance = Instance(
                as_asgi(import_app(site.root, reference, settings), reference)
            )

    async def answer(self, call: Invocation, emit: Emit) -> Any:
        self._clock.skipped = call.skipped
        return await call.work(self, emit, *call.arguments)

    async def serve(self, emit: Emit, request: AppRequest) -> None:
        await self._instance.serve(Exchange(self._app, request, emit))

    async def handle(self, emit: Emit, queue: str, event: WorkloadEvent) -> tuple[Verdict, bool]:
        """And whether it has overrun."""
        assert event.timeout is not None
        overdue = time.monotonic() + event.timeout.total_seconds() - _OVERRUN_SECONDS
        lines.successors.set(emit)
        with self._clock.pinned(self._clock.skipped):
            self._running += 1
            try:
                verdict = await self._handlers[queue](event)
            finally:
                self._running -= 1
            overran = time.monotonic() > overdue
            if not self._running:
                await finish_detached(max(overdue - time.monotonic(), ANSWERING_SECONDS))
        return verdict, overran

    async def run(
        self, emit: Emit, operation: str, *arguments: object
    ) -> tuple[Any, FedifyNetlifyError | None]:
        """Our own errors keep their class and their words."""
        try:
            return await resolve_name(operation)(self._site, *arguments), None
        except FedifyNetlifyError as error:
            return None, error


class _ThroughDev(TakesOutgoing):
    def __init__(self, parent: Parent) -> None:
        self._parent = parent

    async def send(self, outgoing: Outgoing) -> Response:
        response: Response = await self._parent.ask(outgoing)
        return response

    async def aclose(self) -> None:
        pass


def start(parent: Parent, arguments: tuple[Plan, float]) -> tuple[object, Answer]:
    """Gives the tasks that the code defines, and those that its queues consume."""
    clock = VirtualClock(flowing=True)
    plan, clock.skipped = arguments

    async def sleep_until(time_ms: int) -> None:
        skipped = await parent.ask(time_ms)
        if pin := clock.pin:
            pin.skipped = skipped

    lines.show_logs(plan.log_level)
    site = Site(packed.read(plan.config), plan.root, path=plan.path)
    runtime = Runtime(
        clock=clock,
        site=site if plan.is_function else None,
        transport=cast(Any, _ThroughDev(parent)) if plan.queues else None,
        middleware=[lines.log_successors],
        timer=sleep_until if plan.queues else None,
    )
    parent.lifetime.enter_context(default_runtime(runtime))
    if plan.is_function:
        enter_project(plan.root)
    isolation = plan.bundle and Isolation(plan.label, plan.bundle, _asking(parent))
    if isolation:
        isolation.begin()
    try:
        with hosting(site):
            code = UserCode(plan, site, clock)
    except (Exception, SystemExit) as error:
        is_worded = isinstance(error, ConfigError)
        problem = str(error) if is_worded else f"The project's code did not load: {error!r}"
        # A library may say only that one of them is not installed.
        if isolation and isolation.hidden and plan.label not in problem.lower():
            problem += (
                f"\nIt looked for {', '.join(sorted(isolation.hidden))}. "
                f"`build` would not give that to {plan.label}, so declare whatever it needs."
            )
        raise ConfigError(problem) from error
    # As in a function, after the user's own set-up.
    logging.basicConfig(
        handlers=[with_task_facts(logging.StreamHandler(), lines.LOG_FORMAT, lines.LOG_TIME)]
    )
    return (defined_tasks(), consumed_tasks(site, plan.queues)), code.answer


def _asking(parent: Parent) -> Callable[[str], str | None]:
    own = os.getpid()
    # A fork would wait for an answer that goes to its parent.
    return lambda place: (
        parent.asked(place).result() if os.getpid() == own else "`build` would not pack it."
    )
