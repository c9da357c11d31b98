"""Answers the function's requests, inside its Python process."""

import asyncio
import gc
import logging
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.config import Site
from fedify_netlify.config.site import pipeline_of
from fedify_netlify.core.events import (
    Handler,
    Verdict,
    WorkloadEvent,
    event_from_call,
    verdict_to_wire,
)
from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.loops import finish_detached
from fedify_netlify.core.secrets import describe_error, safe_traceback
from fedify_netlify.core.traces import flush_spans
from fedify_netlify.errors import ConfigError
from fedify_netlify.function.environment import Environment
from fedify_netlify.generated.models.function_channel import FunctionReply, FunctionRequest
from fedify_netlify.invocation.attempts import Processor
from fedify_netlify.invocation.pipeline import ANSWERING_SECONDS

logger = get_logger()

# The pipeline gives up on code that will not stop just before its time ends.
_OVERRUN_SECONDS = ANSWERING_SECONDS + 0.05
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
        flush_spans()
        left = request.deadline - time.monotonic()
        if overran := left < _OVERRUN_SECONDS:
            # A dead letter's reason is still being written.
            await finish_detached(min(_LAST_WORDS_SECONDS, left / 2))
        elif not self._running:
            # Netlify freezes the process after the last verdict, even amid a cancelled call's send.
            await finish_detached(left - _OVERRUN_SECONDS)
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
        reason = f"the handler cannot be imported: {describe_error(error, None)}"
        logger.error(
            "Event %s cannot run, as %s\n%s", event.event_id, reason, safe_traceback(error, None)
        )
        never_called = Processor(self._site.handler)
        return await pipeline_of(self._site, queue, never_called).cannot_run(event, reason)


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
