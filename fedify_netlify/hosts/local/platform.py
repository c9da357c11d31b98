"""The local platform as one object."""

import asyncio
import base64
import os
import secrets
import socket
from collections import ChainMap
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Self

import httpx

from fedify_netlify.backends.netlify import limits
from fedify_netlify.backends.netlify.admin.status import pending_limit
from fedify_netlify.concurrency.blocking import Facade, unwrap
from fedify_netlify.config import Site
from fedify_netlify.config.dotenv import dotenv_of
from fedify_netlify.config.site import InConsumer, in_this_process
from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.core.events import Handler
from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.runtime import LOCAL_CLOCK_VARIABLE, Runtime, default_runtime
from fedify_netlify.hosts.local import environment, kept_time, server
from fedify_netlify.hosts.local.clock import VirtualClock
from fedify_netlify.hosts.local.database import LocalDatabase
from fedify_netlify.hosts.local.edge.front import Entrance, Front
from fedify_netlify.hosts.local.events import NO_CONSUMER, STATES, EventTable
from fedify_netlify.hosts.local.lines import log_successors
from fedify_netlify.hosts.local.remote_server import RemoteServer
from fedify_netlify.hosts.local.service import LocalTransport, PlatformService
from fedify_netlify.hosts.local.storage.blobs import Blobs
from fedify_netlify.hosts.local.workloads import draining
from fedify_netlify.hosts.local.workloads.consumers import Consumer, consumers_of
from fedify_netlify.hosts.local.workloads.dispatcher import Dispatcher
from fedify_netlify.hosts.local.workloads.router import Router
from fedify_netlify.hosts.local.workloads.schedules import LocalSchedules
from fedify_netlify.hosts.local.workloads.sweeps import LocalSweeps
from fedify_netlify.hosts.worker.signatures import SECRET_VARIABLE
from fedify_netlify.http.tls import ssl_context
from fedify_netlify.invocation.policy import RetryPolicy

GRACE_SECONDS = 3.0


class LocalPlatform:
    """Netlify's router and Blobs on loopback, running the Site's Python consumers in-process.

    The Site's apps and static files are served at `url`.

    While it is open, this process and its children use it instead of any real site. With
    `async with`, handlers run on the caller's event loop; with `with`, on one of their own.

    Everything is kept in memory, or in `directory` to survive a restart; `fresh` empties that
    first. The clock stands still between jumps, unless `real_time` is set.
    """

    url: str
    environ: dict[str, str]
    """The variables that point a process at this platform."""
    runtime: Runtime
    _slots_since: float | None = None
    _in_consumer: InConsumer = staticmethod(in_this_process)

    def __init__(
        self,
        site: Site | Facade[Site] | None = None,
        *,
        directory: str | os.PathLike[str] | None = None,
        fresh: bool = False,
        port: int | None = None,
        real_time: bool = False,
        function_timeout: Duration = limits.FUNCTION_TIMEOUT,
    ) -> None:
        self.site: Site | None = unwrap(site)
        if self.site is not None and not isinstance(self.site, Site):
            raise TypeError("site must be what load() returns.")
        self._timeout = as_timedelta(function_timeout, "function_timeout")
        if self._timeout <= timedelta(0):
            raise ValueError("function_timeout must be positive.")
        self.clock = VirtualClock(flowing=real_time)
        self._directory = None if directory is None else Path(directory)
        self._fresh = fresh
        self._port = port
        self._resources = ExitStack()
        self._stand_ins: dict[str, Any] = {}
        self._opened: Dispatcher | None = None
        self._loop: asyncio.AbstractEventLoop
        self._dispatching: asyncio.Task[None]
        self._front: Front

    async def __aenter__(self) -> Self:
        self._open()
        await self._start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        with self._resources:
            await self._stop()

    def __enter__(self) -> Self:
        self._open()
        thread = server.loop_on_thread("fedify-netlify-handlers")
        loop = self._resources.enter_context(thread)
        asyncio.run_coroutine_threadsafe(self._start(), loop).result()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._resources:
            self._block_on(self._stop())

    def add_consumer(
        self,
        event_name: str,
        handler: Handler,
        *,
        max_retries: int = limits.DEFAULT_MAX_RETRIES,
        backoff: Sequence[Duration] = limits.DEFAULT_BACKOFF,
    ) -> None:
        """Runs a handler made without YAML, by `create_netlify_queue_handler`."""
        policy = RetryPolicy.checked(max_retries, backoff)
        dispatcher, name = self._dispatcher, event_name.lower()
        dispatcher.consumers[name] = Consumer(event_name, name, handler, policy)
        dispatcher.events.release(NO_CONSUMER)
        dispatcher.wake()

    def client(self) -> httpx.Client:
        """A visitor of the site's apps and static files. It keeps cookies."""
        return httpx.Client(**self._visiting())

    def async_client(self) -> httpx.AsyncClient:
        """`client`, for code with `await`."""
        return httpx.AsyncClient(**self._visiting())

    def remote_server(self, host: str = "remote.test") -> RemoteServer:
        """A stand-in for the fediverse server at `host`: the same object on every call."""
        if host not in self._stand_ins:
            self._stand_ins[host] = RemoteServer(host, self.url, self.client, self.clock)
        stand_in: RemoteServer = self._stand_ins[host]
        return stand_in

    async def drain(self, *, within: Duration | None = None) -> None:
        """Runs every event to its end, skipping the clock over delays, backoffs and sleeps.

        Raises DrainError, after all else has run, for events that would never end: a gap with no
        timeout, or a recurring task. With `within`, exactly that much time passes instead, and
        later events stay waiting. Only then do schedules run in the time that is skipped.
        """
        work = self._draining(within)
        if asyncio.get_running_loop() is self._loop:
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def settle(self) -> None:
        """Waits for the events that run or are due now. The clock does not move."""
        await self.drain(within=timedelta(0))

    def drain_blocking(self, *, within: Duration | None = None) -> None:
        """`drain`, for code without `await`."""
        self._block_on(self._draining(within))

    def settle_blocking(self) -> None:
        """`settle`, for code without `await`."""
        self.drain_blocking(within=timedelta(0))

    async def trigger(self, event: str, payload: Mapping[str, Any] | None = None) -> None:
        """Enqueues the tasks of "deploy-succeeded" or "form-submitted", as Netlify would.

        `payload` is as for `operations.fire_trigger`: the form's fields, or members of the deploy.
        """
        await self._triggering(event, payload)

    def trigger_blocking(self, event: str, payload: Mapping[str, Any] | None = None) -> None:
        """`trigger`, for code without `await`."""
        self._block_on(self._triggering(event, payload))

    async def _triggering(self, event: str, payload: Mapping[str, Any] | None) -> None:
        if self.site is None or self._opened is None:
            raise TypeError("A trigger needs a Site, on a platform that is open.")
        from fedify_netlify.operations.schedules import fire_trigger

        await fire_trigger(self.site, event, payload)

    def events(self, state: str) -> list[dict[str, Any]]:
        """The events in one of Netlify's states, oldest first, in the shape that it stores."""
        if state not in STATES:
            raise ValueError(f"state is one of {', '.join(STATES)}; not {state!r}.")
        return [parse(row.text()) for row in self._dispatcher.events.in_state(state)]

    def counts(self) -> dict[str, int]:
        """How many events are in each state."""
        return self._dispatcher.events.counts()

    @property
    def dead_letters(self) -> list[dict[str, Any]]:
        """The dead-lettered events, each with its `reason` added."""
        rows = self._dispatcher.events.in_state("dead-lettered")
        return [{**parse(row.text()), "reason": row.reason} for row in rows]

    @property
    def failure(self) -> BaseException | None:
        """What keeps the platform itself from running events, such as a full disk."""
        return self._dispatcher.failure

    @property
    def _dispatcher(self) -> Dispatcher:
        if self._opened is None:
            raise TypeError("The platform is not open. Use it in `async with` or `with`.")
        return self._opened

    def _visiting(self) -> dict[str, Any]:
        # Each app has a timeout of its own.
        return {"base_url": self.url, "timeout": None, "trust_env": False, "verify": ssl_context()}

    def _draining(self, within: Duration | None) -> Coroutine[Any, Any, None]:
        if within is None:
            return self._after_apps(draining.drain, self._dispatcher)
        duration = as_timedelta(within, "within")
        if duration < timedelta(0):
            raise ValueError("within must not be negative.")
        return self._after_apps(draining.run_for, self._dispatcher, duration)

    async def _after_apps(self, work: Callable[..., Awaitable[None]], *arguments: object) -> None:
        """What an app does after its response may enqueue."""
        await self._front.finish_afterwork()
        await work(*arguments)

    def _block_on(self, work: Coroutine[Any, Any, None]) -> None:
        if asyncio._get_running_loop() is self._loop:
            work.close()
            raise TypeError("This would block the handlers' event loop. Use `await drain()`.")
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            future.result()
        finally:
            future.cancel()

    def _open(self) -> None:
        if self._opened:
            raise TypeError("The platform is already open.")
        with ExitStack() as stack:
            if self.site:
                stack.enter_context(dotenv_of(self.site.root, self._from_dotenv))
            database = stack.enter_context(
                closing(LocalDatabase(self._directory, fresh=self._fresh))
            )
            listener = stack.enter_context(self._listen(database))
            folder = self._directory if self.clock.flowing else None
            clock_file = folder and folder.absolute() / kept_time.FILE_NAME
            kept = kept_time.KeptTime(self.clock, database, clock_file)
            stack.enter_context(kept.resumed())
            self.url = f"http://{server.HOST}:{listener.getsockname()[1]}"
            api_key = database.setting("api_key", f"local-{secrets.token_hex(16)}")
            token = database.setting("blobs_token", f"local-{secrets.token_hex(16)}")
            dispatcher = Dispatcher(
                EventTable(database), self.clock, self._timeout, pending_limit(os.environ)
            )
            service = PlatformService(
                Router(dispatcher, api_key), Blobs(dispatcher, self.url, token)
            )
            self.environ = environment.local_variables(self.site, self.url, api_key, token)
            if clock_file:
                self.environ[LOCAL_CLOCK_VARIABLE] = str(clock_file)
            if not os.environ.get(SECRET_VARIABLE):
                # An app that has the worker mounted does not start without one.
                secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
                self.environ[SECRET_VARIABLE] = database.setting("worker_secret", secret)
            self.runtime = Runtime(
                clock=self.clock,
                environ=ChainMap(self.environ, os.environ),
                transport=LocalTransport(service, self.url),
                middleware=[log_successors],
                stand_ins=self._stand_ins,
                timer=dispatcher.timers.sleep_until,
            )
            root = self.site.root if self.site else None
            local = environment.local_environment(self.environ, root, self._from_dotenv)
            make_local_again = stack.enter_context(local)
            stack.enter_context(default_runtime(self.runtime))
            if self.site:
                self._check_site(self.site)
                dispatcher.consumers = consumers_of(self.site, self._handlers(self.site, stack))
                dispatcher.sweeps = LocalSweeps(self.site, self.clock, self._in_consumer)
            dispatcher.schedules = LocalSchedules(self.site, self.clock, self._slots_since)
            dispatcher.recover()
            self.clock.on_jump = partial(self._note_jump, kept)
            # The apps are closed after the server, and imported once it serves.
            apps, entrance = stack.enter_context(ExitStack()), Entrance(service)
            stack.enter_context(server.serving(entrance, listener))
            self._front = apps.enter_context(closing(entrance.open(self._new_front)))
            make_local_again()
            self._opened = dispatcher
            stack.callback(setattr, self, "_opened", None)
            self._resources = stack.pop_all()

    def _listen(self, database: LocalDatabase) -> socket.socket:
        """By default on the last run's port, so that other terminals' variables stay true."""
        try:
            listener = server.listen(self._port or database.setting("port", 0))
        except server.PortTakenError:
            if self._port:
                raise
            listener = server.listen(0)
        database.store_setting("port", listener.getsockname()[1])
        return listener

    def _from_dotenv(self, variables: dict[str, str]) -> dict[str, str]:
        return environment.without_outside_stores(variables)

    def _handlers(self, site: Site, lifetime: ExitStack) -> Callable[[str], Handler]:
        return site.handler

    def _new_front(self, service: PlatformService) -> Front:
        return Front(service, self.site, self.clock)

    def _check_site(self, site: Site) -> None:
        if site.runtime.environ.get("URL") != self.url:
            raise ValueError(
                "This Site has a Runtime with an environment of its own, so it would not use the "
                "local platform. Load it without one."
            )
        environment.refuse_outside_queue_state(site)

    def _note_jump(self, kept: kept_time.KeptTime) -> None:
        if dispatcher := self._opened:
            kept.note()
            dispatcher.wake()

    async def _start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._dispatching = asyncio.create_task(self._dispatcher.run())

    async def _stop(self) -> None:
        self._dispatching.cancel()
        await asyncio.wait([self._dispatching])
        await self._dispatcher.stop(GRACE_SECONDS if self._directory else 0)
        if self.site:
            await self.site.aclose()
