"""Gives each app and each `python` queue a process of its own under `dev`, as Netlify will.

The `remote` queues share one, as they do their worker's. No task runs in `dev` itself.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

from fedify_netlify.apps.exchange import AppRequest, Part
from fedify_netlify.backend_api.settings import setting
from fedify_netlify.backends.netlify.settings import netlify_queues
from fedify_netlify.config import Site
from fedify_netlify.config.apps import site_apps
from fedify_netlify.config.stray_tasks import DefinedTasks, refuse_stray_tasks
from fedify_netlify.core.events import Verdict, WorkloadEvent
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.export.packing import BuildError, app_folder, queue_folder
from fedify_netlify.export.packing.settings import packed_settings
from fedify_netlify.hosts.local import lines
from fedify_netlify.hosts.local.clock import VirtualClock
from fedify_netlify.hosts.local.dev.bundles import FOLDER, Bundles
from fedify_netlify.hosts.local.dev.child import Invocation, Plan, UserCode, start
from fedify_netlify.hosts.processes import Child
from fedify_netlify.http.outgoing import TakesOutgoing

T = TypeVar("T")


class Processes:
    """They all start to import at once, and `check_imports` waits for that."""

    def __init__(
        self, site: Site, clock: VirtualClock, runtime: Runtime, *, isolated: bool
    ) -> None:
        self._site = site
        kinds = {name: setting(q, "consumer", "type") for name, q in netlify_queues(site).items()}
        packed, apps = [name for name in kinds if kinds[name] == "python"], site_apps(site.config)
        bundles = _bundles(site) if isolated and (packed or apps) else None
        level = lines.logger.getEffectiveLevel()
        usual = Plan(
            "the worker", _config(site), site.root, site.path, level, None, [], False, None
        )

        def process(folder: str | None, **parts: Any) -> Process:
            bundle = bundles.of(folder) if bundles and folder else None
            plan = replace(usual, is_function=bool(folder), bundle=bundle, **parts)
            return Process(plan, bundles, clock, runtime)

        self.queues = {
            name: process(queue_folder(name), label=f"the queue {name!r}", queues=[name])
            for name in packed
        }
        if remote := [name for name in kinds if kinds[name] == "remote"]:
            self.queues |= dict.fromkeys(remote, process(None, queues=remote))
        self.apps = {
            app.name: process(app_folder(app.name), label=f"the app {app.name!r}", app=app)
            for app in apps
        }
        self._all = dict.fromkeys([*self.queues.values(), *self.apps.values()])

    def in_consumer(
        self, operation: Callable[..., Awaitable[T]], site: Site, queue: str, *arguments: object
    ) -> Awaitable[T]:
        """As `InConsumer`. Only a queue that is not emulated has no process."""
        if queue in self.queues:
            return self.queues[queue].run(operation, queue, *arguments)
        return operation(site, queue, *arguments)

    def check_imports(self) -> None:
        """Raises ConfigError if any code cannot be imported, or defines a task in vain."""
        found = [process.tasks() for process in self._all]
        consumed = {queue: tasks for _, own in found for queue, tasks in own.items()}
        for defined, _ in found:
            refuse_stray_tasks(self._site, consumed, defined)

    def close(self) -> None:
        for process in self._all:
            process.close()


class Process:
    """One that has ended starts again when it is next needed."""

    def __init__(
        self, plan: Plan, bundles: Bundles | None, clock: VirtualClock, runtime: Runtime
    ) -> None:
        self._plan, self._bundles, self._clock, self._runtime = plan, bundles, clock, runtime
        self._retired: set[Child] = set()
        self._child = self._new_child()

    def tasks(self) -> tuple[DefinedTasks, DefinedTasks]:
        """Those that it defines, and consumes. Raises ConfigError if it cannot be imported."""
        found: tuple[DefinedTasks, DefinedTasks] = self._child.imported.result()
        return found

    async def ready(self) -> None:
        await asyncio.wrap_future(self._living().imported)

    async def serve(self, call: AppRequest, emit: Callable[[Part], None]) -> None:
        await self._child.request(self._call(UserCode.serve, call), emit)

    async def handle(self, queue: str, event: WorkloadEvent) -> Verdict:
        child, loop, successors = self._living(), asyncio.get_running_loop(), lines.successors.get()

        def emit(successor: lines.Successor) -> None:
            if successors:
                loop.call_soon_threadsafe(successors, successor)

        call = self._call(UserCode.handle, queue, event)
        try:
            answer: tuple[Verdict, bool] = await child.request(call, emit)
            verdict, overran = answer
            if overran:
                # As in a function, code that will not stop is ended with its process.
                self._retired.add(child)
            return verdict
        finally:
            if child in self._retired and child.is_idle:
                self._retired.remove(child)
                child.kill()

    async def run(self, operation: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """Calls an operation that needs the user's code, with the process's own Site."""
        # By name, or the thread that listens there would import it, and could not hear an answer.
        call = self._call(UserCode.run, f"{operation.__module__}:{operation.__name__}", *arguments)
        answer: tuple[T, Exception | None] = await asyncio.shield(self._living().request(call))
        if answer[1]:
            raise answer[1]
        return answer[0]

    def close(self) -> None:
        for child in (self._child, *self._retired):
            child.kill()

    def _living(self) -> Child:
        if self._child.has_ended or self._child in self._retired:
            self._child = self._new_child()
        return self._child

    def _new_child(self) -> Child:
        path = self._plan.bundle.path if self._plan.bundle else None
        return Child(start, (self._plan, self._clock.skipped), path=path, respond=self._respond)

    def _call(self, work: Callable[..., Awaitable[Any]], *arguments: object) -> Invocation:
        return Invocation(self._skipped(), work, arguments)

    def _skipped(self) -> float:
        pin = self._clock.pin
        return self._clock.skipped if pin is None or pin.skipped is None else pin.skipped

    async def _respond(self, question: Any) -> object:
        if isinstance(question, int):
            await self._runtime.sleep_until(question)
            return self._skipped()
        if isinstance(question, str):
            assert self._bundles is not None
            return await asyncio.to_thread(self._bundles.why_unpacked, question)
        assert isinstance(self._runtime.transport, TakesOutgoing)
        return await self._runtime.transport.send(question)


def _bundles(site: Site) -> Bundles | None:
    try:
        bundles = Bundles(site)
    except BuildError as error:
        # Nothing can be deployed yet, and the mistake need not hold up other work.
        lines.logger.warning("warning: `build` will refuse this project. %s", error)
        return None
    for warning in bundles.warnings():
        lines.logger.warning("warning: %s", warning)
    return bundles


def _config(site: Site) -> bytes:
    """As `build` packs it, since a function has no library to read YAML with."""
    config, files = packed_settings(site, FOLDER)
    for name, text in files.items():
        (site.root / FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
        (site.root / FOLDER / name).write_text(text, "utf-8")
    return json.dumps(config).encode()
