"""The worker process: it serves Netlify's calls and pulls from Cloudflare until it is stopped."""

import asyncio
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import uvicorn

from fedify_netlify.backend_api.parts import part_of
from fedify_netlify.concurrency.loops import finish_detached, run_past_exits
from fedify_netlify.config import Site
from fedify_netlify.durable.cleaning import clean_for_queue
from fedify_netlify.durable.overdue import surviving
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.hosts.worker.service import create_asgi_app
from fedify_netlify.invocation.exits import ctrl_c_raises
from fedify_netlify.text.logs import get_logger

logger = get_logger()

_DAY_SECONDS = 86_400


class PullConsumer(Protocol):
    async def check(self) -> None: ...

    async def run(self, stopping: asyncio.Event) -> None: ...


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to the host, which has the pull consumers to stop as well."""
        yield


def run_worker(site: Site, *, address: tuple[str, int] | None, pulled: Sequence[str]) -> None:
    """Serves the `remote` queues at `address`, if there is one, and pulls the queues in `pulled`.

    The first SIGTERM or SIGINT lets the messages in progress finish. A second ends the process.
    """
    # The user's modules are imported before the loop starts: they may make blocking calls.
    consumers = {
        name: part_of(site.queue_configs[name], "pull_consumer").PullConsumer(site, name)
        for name in pulled
    }
    server = None
    if address:
        host, port = address
        app = create_asgi_app(site)
        server = _Server(uvicorn.Config(app, host, port, access_log=False, lifespan="off"))
    run_past_exits(_run(site, server, consumers))


async def _run(site: Site, server: _Server | None, consumers: dict[str, PullConsumer]) -> None:
    stopping = asyncio.Event()
    _stop_on_signals(stopping)
    async with site:
        for consumer in consumers.values():
            await consumer.check()
        parts = [asyncio.ensure_future(consumer.run(stopping)) for consumer in consumers.values()]
        if server:
            parts.append(asyncio.ensure_future(_serve(server, stopping)))
        if consumers:
            logger.info("Pulling from %s", ", ".join(consumers))
        cleaning = asyncio.ensure_future(_clean_daily(site, list(consumers)))
        # A part that fails stops the others, which still finish what they hold.
        await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
        stopping.set()
        cleaning.cancel()
        await asyncio.wait([*parts, cleaning])
        # A plain function may have outlived its call, and a death may not be recorded yet.
        await finish_detached()
        await asyncio.gather(*parts)


async def _clean_daily(site: Site, names: Sequence[str]) -> None:
    """A pulled queue has no scheduled function to do this."""
    while names:
        for name in names:
            await surviving(clean_for_queue(site, name), None)
        await asyncio.sleep(_DAY_SECONDS)


async def _serve(server: _Server, stopping: asyncio.Event) -> None:
    stopped = asyncio.ensure_future(stopping.wait())
    stopped.add_done_callback(lambda _: setattr(server, "should_exit", True))
    try:
        await server.serve()
    except SystemExit:
        raise FedifyNetlifyError(
            f"Could not listen on {server.config.host}:{server.config.port}. Choose another "
            "--host or --port."
        ) from None
    finally:
        stopped.cancel()


def _stop_on_signals(stopping: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()
    signals = (signal.SIGTERM, signal.SIGINT)

    def stop() -> None:
        logger.info("Stopping after the messages in progress. Signal again to stop at once.")
        stopping.set()

    def on_signal(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop)

    for number in signals:
        signal.signal(number, on_signal)
    ctrl_c_raises.set(False)
