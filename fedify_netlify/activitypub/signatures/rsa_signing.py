"""The default signer."""

import asyncio
import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from fedify_netlify.activitypub.errors import MissingExtraError
from fedify_netlify.concurrency.loops import PerLoop

try:
    from fedify_netlify.activitypub.signatures.rsa import signing_function
except MissingExtraError:
    from fedify_netlify.activitypub.signatures.openssl import LIBRARY, signing_function

    if not LIBRARY.exists():
        raise

_THREADS = os.cpu_count() or 1
# A batch wakes a thread and the loop once, which matters on a busy machine. Small ones still
# let the loop send one while the threads sign the next.
_MAX_BATCH = 16

_Job = tuple[Callable[[bytes], bytes], bytes, asyncio.Future[bytes]]
_waiting: PerLoop[list[_Job]] = PerLoop(list)


async def sign(jwk: Mapping[str, Any], data: bytes) -> bytes:
    """Signs on a thread, together with the others asked for in this turn of the loop."""
    key = signing_function(jwk)
    loop, waiting = asyncio.get_running_loop(), _waiting.get()
    if not waiting:
        loop.call_soon(_hand_over, waiting)
    signature: asyncio.Future[bytes] = loop.create_future()
    waiting.append((key, data, signature))
    return await signature


def _hand_over(waiting: list[_Job]) -> None:
    jobs = waiting.copy()
    waiting.clear()
    size = min(_MAX_BATCH, math.ceil(len(jobs) / _THREADS))
    for start in range(0, len(jobs), size):
        batch = jobs[start : start + size]
        try:
            _threads(os.getpid()).submit(_sign_all, batch, asyncio.get_running_loop())
        except RuntimeError:
            # No thread can start, or the interpreter is exiting.
            _sign_all(batch, asyncio.get_running_loop())


def _sign_all(batch: list[_Job], loop: asyncio.AbstractEventLoop) -> None:
    outcomes: list[bytes | Exception] = []
    for key, data, _ in batch:
        try:
            outcomes.append(key(data))
        except Exception as error:
            outcomes.append(error)
    loop.call_soon_threadsafe(_settle, batch, outcomes)


def _settle(batch: list[_Job], outcomes: list[bytes | Exception]) -> None:
    for (_, _, signature), outcome in zip(batch, outcomes, strict=True):
        if signature.done():
            continue
        if isinstance(outcome, Exception):
            signature.set_exception(outcome)
        else:
            signature.set_result(outcome)


@cache
def _threads(process_id: int) -> ThreadPoolExecutor:
    """Our own, so that slow plain tasks cannot hold up signing. Threads do not survive a fork."""
    return ThreadPoolExecutor(_THREADS, thread_name_prefix="fedify-netlify-signer")
