"""The Python process of a function: its start, its channel to Node, and its end."""

import asyncio
import fcntl
import io
import json
import os
import signal
import socket
import sys
from pathlib import Path

from fedify_netlify.config import Site
from fedify_netlify.core.runtime import Runtime, default_runtime
from fedify_netlify.function.environment import Environment
from fedify_netlify.function.host import FunctionHost
from fedify_netlify.generated.models.config import SiteConfig
from fedify_netlify.generated.models.function_channel import FunctionReply, FunctionRequest

_CHANNEL, _LIFELINE = 3, 4
# Well over the largest event, with every character escaped twice.
_LONGEST_LINE = 64_000_000


def serve() -> None:
    """Answers the requests of host.mjs until Node ends."""
    _end_with_parent()
    # Moved, so that code which writes to a descriptor by its number cannot reach the channel.
    channel = socket.socket(fileno=_moved(_CHANNEL))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
    environment, site = Environment(), _enter_pack()
    host = FunctionHost(site, environment)
    with default_runtime(Runtime(site=site)):
        host.run(_listen(channel, host))
    # Threads that the user's code has left must not keep the process.
    os._exit(0)


def check() -> None:
    """For `build`: imports the handlers of the queues in the arguments, as the function will."""
    environment, site = Environment(), _enter_pack()
    environment.follow(dict(os.environ))
    host = FunctionHost(site, environment)
    with default_runtime(Runtime(site=site)):
        problems = dict.fromkeys(filter(None, map(host.import_problem, sys.argv[1:])))
    print(*problems, sep="\n", file=sys.stderr, flush=True)
    os._exit(bool(problems))


async def _listen(channel: socket.socket, host: FunctionHost) -> None:
    reader, writer = await asyncio.open_connection(sock=channel, limit=_LONGEST_LINE)

    def reply(message: FunctionReply) -> None:
        writer.write(json.dumps(message.to_wire()).encode() + b"\n")

    while line := await reader.readline():
        host.start(FunctionRequest.from_wire(json.loads(line)), reply)


def _enter_pack() -> Site:
    pack = Path(sys.prefix).parent
    root = pack / "app"
    os.chdir(root)
    sys.path[:0] = [str(folder) for folder in (root, root / "src") if folder.is_dir()]
    return Site(SiteConfig.from_wire(json.loads((pack / "config.json").read_bytes())), root)


def _end_with_parent() -> None:
    """The kernel does it, since a child that is busy would never notice the channel's end."""
    lifeline = _moved(_LIFELINE)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _moved(descriptor: int) -> int:
    """To a high number, which no subprocess inherits."""
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 200)
    os.close(descriptor)
    return moved
