"""Serves on loopback from a thread of its own, so that code which blocks cannot stall it."""

import asyncio
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from fedify_netlify.concurrency.loops import run_until_stopped
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.http.serving import AsgiApp

HOST = "127.0.0.1"


class PortTakenError(FedifyNetlifyError):
    """The port cannot be listened on."""


def listen(port: int) -> socket.socket:
    # Only with the protocol named does asyncio turn off Nagle's delay.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((HOST, port))
        listener.listen(2048)
    except (OSError, OverflowError) as error:
        listener.close()
        raise PortTakenError(f"Port {port} cannot be used ({error}). Choose another.") from None
    return listener


@contextmanager
def loop_on_thread(name: str) -> Iterator[asyncio.AbstractEventLoop]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=run_until_stopped, args=[loop], name=name, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        # A handler may be blocking the loop, or may ignore its cancellation.
        asyncio.run_coroutine_threadsafe(_cancel_tasks_and_stop(), loop)
        thread.join(5)
        if not thread.is_alive():
            loop.close()


@contextmanager
def serving(app: AsgiApp, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=120,
    )
    server = _Server(config)
    with loop_on_thread("fedify-netlify-server") as loop:
        served = asyncio.run_coroutine_threadsafe(server.serve([listener]), loop)
        try:
            yield
        finally:
            loop.call_soon_threadsafe(server.stopping.set)
            served.result()


class _Server(uvicorn.Server):
    """Stops at once: uvicorn's polling would add a fifth of a second to every test."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stopping = asyncio.Event()

    async def main_loop(self) -> None:
        await self.stopping.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        if self.server_state.tasks:
            await asyncio.wait(self.server_state.tasks, timeout=1)


async def _cancel_tasks_and_stop() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=1)
    loop = asyncio.get_running_loop()
    loop.call_soon(loop.stop)
