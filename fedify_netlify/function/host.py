"""Answers the function's requests, inside its Python process."""

import asyncio
import gc
import logging
import sys
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.config import Site, settings
from fedify_netlify.core import loops
from fedify_netlify.core.dead_letters import record_reason
from fedify_netlify.core.events import (
    Handler,
    Verdict,
    WorkloadEvent,
    event_from_call,
    verdict_to_wire,
)
from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.secrets import describe_error, safe_traceback
from fedify_netlify.errors import ConfigError
from fedify_netlify.function.environment import Environment
from fedify_netlify.generated.models.function_channel import FunctionReply, FunctionRequest

logger = logging.getLogger("fedify_netlify")

# Only a new deploy or a changed variable mends an import, so there is no hurry.
_WAIT_FOR_MENDED_IMPORT = timedelta(minutes=1)
# A handler gives up on code that will not stop 0.3 s before its time ends.
_OVERRUN_SECONDS = 0.35
_LAST_WORDS_SECONDS = 0.15

Reply = Callable[[FunctionReply], None]


class FunctionHost:
    def __init__(self, site: Site, environment: Environment) -> None:
        self._site = site
        self._environment = environment
        self._loop = asyncio.new_event_loop()
        self._handlers: dict[str, Handler] = {}
        self._imports: list[tuple[str, asyncio.Future[Handler | BaseException]]] = []
        self._answering: set[asyncio.Task[None]] = set()
        self._running = 0

    def run(self, listening: Coroutine[Any, Any, None]) -> None:
        """Stops the loop for each import: a module may set signals, or call `asyncio.run`."""
        listener = self._loop.create_task(listening)
        listener.add_done_callback(lambda _: self._loop.stop())
        while not listener.done():
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
            while self._imports:
                queue, imported = self._imports.pop(0)
                imported.set_result(self._import(queue))
        listener.result()

    def start(self, request: FunctionRequest, reply: Reply) -> None:
        task = self._loop.create_task(self._answer(request, reply))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    def import_problem(self, queue: str) -> str | None:
        error = self._import(queue)
        if not isinstance(error, BaseException):
            return None
        return str(error) if isinstance(error, ConfigError) else describe_error(error, None)

    async def _answer(self, request: FunctionRequest, reply: Reply) -> None:
        reply(FunctionReply(id=request.id, kind="began"))
        try:
            if request.environ is not MISSING:
                self._environment.follow(request.environ)
            verdict = await self._decide(request)
        except Exception as error:
            reply(FunctionReply(id=request.id, kind="failed", reason=describe_error(error, None)))
            return
        left = request.deadline - time.monotonic()
        if overran := left < _OVERRUN_SECONDS:
            # A dead letter's reason is still being written.
            await asyncio.sleep(min(_LAST_WORDS_SECONDS, left / 2))
        else:
            await self._finish_detached_work(request.deadline - _OVERRUN_SECONDS)
        _flush_unfinished_lines()
        members = {"verdict": verdict_to_wire(verdict), "overran": overran}
        reply(FunctionReply.from_wire({"id": request.id, "kind": "verdict", **members}))

    async def _decide(self, request: FunctionRequest) -> Verdict:
        queue, event = request.queue, event_from_call(parse(request.call))
        self._environment.set_deploy_context(event.deploy_context)
        handler = self._handlers.get(queue) or await self._imported(queue)
        if isinstance(handler, BaseException):
            verdict = await self._without_handler(queue, event, handler)
        else:
            # Starting and importing have used some of the function's time.
            left = timedelta(seconds=max(request.deadline - time.monotonic(), 0.001))
            self._running += 1
            try:
                verdict = await handler(replace(event, timeout=left))
            finally:
                self._running -= 1
        logger.info("%s %s attempt %d: %s", queue, event.event_id, event.attempt + 1, verdict.kind)
        return verdict

    async def _finish_detached_work(self, deadline: float) -> None:
        """Netlify freezes the process after the last verdict, even amid a cancelled call's send."""
        while not self._running and (unfinished := loops.detached()):
            if (left := deadline - time.monotonic()) <= 0:
                return
            await asyncio.wait(unfinished, timeout=left)

    def _imported(self, queue: str) -> "asyncio.Future[Handler | BaseException]":
        self._imports.append((queue, self._loop.create_future()))
        self._loop.stop()
        return self._imports[-1][1]

    def _import(self, queue: str) -> Handler | BaseException:
        try:
            handler = self._handlers[queue] = self._site.handler(queue)
        except BaseException as error:
            return error
        finally:
            # After the import, so that the user's own logging set-up comes first.
            _start_logging()
            gc.enable()
        # Not after a failure, whose garbage would then stay for good, once for each event.
        gc.freeze()
        return handler

    async def _without_handler(
        self, queue: str, event: WorkloadEvent, error: BaseException
    ) -> Verdict:
        """An ordered event waits, or its key's order would be lost. Others use their attempts."""
        reason = f"the handler cannot be imported: {describe_error(error, None)}"
        details = safe_traceback(error, None)
        config = self._site.queue_configs.get(queue)
        data = event.event_data
        if isinstance(data, Mapping) and data.get("orderingKey") is not None:
            logger.error("Event %s waits, as %s\n%s", event.event_id, reason, details)
            return Verdict("sleep", reason, _WAIT_FOR_MENDED_IMPORT)
        logger.error("Event %s failed, as %s\n%s", event.event_id, reason, details)
        if config is None or event.attempt < settings.max_retries(config):
            return Verdict("retry", reason)
        if store := settings.dead_letter_store(config):
            now = self._site.runtime.now_ms()
            await record_reason(self._site.stores[store], event, reason, now)
        return Verdict("dead-letter", reason)


def _start_logging() -> None:
    """Netlify marks whatever comes by stderr as an error."""
    notes, problems = logging.StreamHandler(sys.stdout), logging.StreamHandler(sys.stderr)
    notes.addFilter(lambda record: record.levelno < logging.WARNING)
    problems.setLevel(logging.WARNING)
    logging.basicConfig(format="%(levelname)s: %(message)s", handlers=[notes, problems])
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)


def _flush_unfinished_lines() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            with suppress(OSError):
                stream.flush()
