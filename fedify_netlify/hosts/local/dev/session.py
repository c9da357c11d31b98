"""What `fedify-netlify dev` does around the platform: its files, its command and its signals."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.generated.models.local_session import LocalSession

DIRECTORY = ".fedify-netlify"

_SESSION_FILE = "dev.json"
_STARTING_SECONDS = 20
_STOPPING_SECONDS = 10


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived."""


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise Terminated

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def announced(directory: Path, environ: Mapping[str, str]) -> Iterator[None]:
    """Lets a second `dev` run its command against this one."""
    path = directory / _SESSION_FILE
    path.touch(mode=0o600)
    try:
        path.write_text(stringify(LocalSession(version=1, environ=dict(environ))), "utf-8")
        yield
    finally:
        path.unlink(missing_ok=True)


def running_environ(directory: Path) -> dict[str, str] | None:
    """The variables of the `dev` that holds the directory. It may still be starting."""
    deadline = time.monotonic() + _STARTING_SECONDS
    while time.monotonic() < deadline:
        try:
            return LocalSession.from_wire(parse((directory / _SESSION_FILE).read_bytes())).environ
        except (OSError, ValueError):
            time.sleep(0.1)
    return None


def run_command(command: Sequence[str]) -> int:
    """The exit status, as a shell gives it. An interrupt ends the command too. Raises OSError."""
    process = None
    try:
        with _interrupts_deferred():
            process = subprocess.Popen(command, env={**os.environ, "PATH": _search_path()})
        status = process.wait()
    except KeyboardInterrupt as interrupt:
        # At a terminal the command has had its own Ctrl-C, and may be cleaning up.
        if process and (isinstance(interrupt, Terminated) or not _ends_within(process, 2)):
            process.terminate()
            _ends_within(process, _STOPPING_SECONDS)
        raise
    finally:
        if process:
            process.kill()
            process.wait()
    return 128 - status if status < 0 else status


def _search_path() -> str:
    """`python` means the one that runs the handlers, even if its environment is not activated."""
    path = os.environ.get("PATH", os.defpath)
    if sys.prefix == sys.base_prefix:
        return path
    return f"{Path(sys.executable).parent}{os.pathsep}{path}"


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """One that came between the fork and our knowing the child would leave that running."""
    caught: list[int] = []
    before = {
        number: signal.signal(number, lambda received, _: caught.append(received))
        for number in (signal.SIGINT, signal.SIGTERM)
        if callable(signal.getsignal(number))
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def _ends_within(process: "subprocess.Popen[bytes]", seconds: float) -> bool:
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True
