"""The Python process of a function: its start, its channel to Node, and its end."""

import asyncio
import fcntl
import io
import json
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from fedify_netlify.core.runtime import Runtime, default_runtime
from fedify_netlify.errors import ConfigError
from fedify_netlify.hosts.function.environment import Environment
from fedify_netlify.hosts.function.host import ChannelLine, FunctionHost
from fedify_netlify.invocation.importing import enter_project
from fedify_netlify.text.secrets import describe_error

HostType = Callable[[Path, Environment], FunctionHost[Any]]

_PACK = Path(sys.prefix).parent
_ROOT = _PACK / "app"
_CHANNEL, _LIFELINE = 3, 4
# Well over the largest event, with every character escaped twice.
_LONGEST_LINE = 64_000_000


def serve(host_type: HostType) -> None:
    """Answers the requests of host.mjs until Node ends."""
    _end_with_parent()
    # Moved, so that code which writes to a descriptor by its number cannot reach the channel.
    channel = socket.socket(fileno=_moved(_CHANNEL))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
    environment = Environment()
    _enter_pack()
    with default_runtime(Runtime(site=_packed_site)):
        host = host_type(_ROOT, environment)
        host.run(_listen(channel, host))
    # Threads that the user's code has left must not keep the process.
    os._exit(0)


def check(host_type: HostType) -> None:
    """For `build`: imports what the arguments name, as the function will.

    Problems go to stderr. The findings are the last line of stdout, as JSON.
    """
    from fedify_netlify.config.stray_tasks import defined_tasks
    from fedify_netlify.generated.models.pack_records import ImportCheck
    from fedify_netlify.invocation.unset_settings import unset_settings

    problems: list[str] = []
    warnings: list[str] = []
    with as_in_a_function() as environment:
        host = host_type(_ROOT, environment)
        for name in sys.argv[1:]:
            try:
                warnings += host.inspect(name)
            except BaseException as error:
                is_worded = isinstance(error, ConfigError)
                problems.append(str(error) if is_worded else describe_error(error, None))
                problems += unset_settings(error)
        findings = ImportCheck(
            warnings=warnings, defined=defined_tasks(), consumed=host.consumed_tasks()
        )
    print(*dict.fromkeys(problems), sep="\n", file=sys.stderr, flush=True)
    os.write(1, f"\n{json.dumps(findings.to_wire())}".encode())
    os._exit(bool(problems))


@contextmanager
def as_in_a_function() -> Iterator[Environment]:
    """For `build`, with its own variables."""
    environment = Environment()
    _enter_pack()
    environment.follow(dict(os.environ))
    with default_runtime(Runtime(site=_packed_site)):
        yield environment


async def _listen(channel: socket.socket, host: FunctionHost[Any]) -> None:
    reader, writer = await asyncio.open_connection(sock=channel, limit=_LONGEST_LINE)

    def reply(id: int, members: ChannelLine) -> None:
        writer.write(json.dumps({"id": id, **members}).encode() + b"\n")

    while line := await reader.readline():
        request = json.loads(line)
        host.start(request, partial(reply, request["id"]))


def _enter_pack() -> None:
    enter_project(_ROOT)
    # pydantic's own search for plugins would read the standard library's whole archive.
    entry_points = Path(__file__).parents[3].glob("*.dist-info/entry_points.txt")
    if not any(b"[pydantic]" in file.read_bytes() for file in entry_points):
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")


@cache
def _packed_site() -> object:
    """Made at the first `load()`, which an app may never call."""
    from fedify_netlify.config import Site, packed

    return Site(packed.read((_PACK / "config.json").read_bytes()), _ROOT)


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
