"""Gives the verdicts of a queue's function."""

import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from fedify_netlify.concurrency.loops import finish_detached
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
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.hosts.function.environment import Environment
from fedify_netlify.hosts.function.host import ChannelLine, FunctionHost, Reply
from fedify_netlify.invocation.exits import ctrl_c_raises
from fedify_netlify.invocation.pipeline import ANSWERING_SECONDS
from fedify_netlify.invocation.processor import Processor
from fedify_netlify.invocation.traces import flush_telemetry
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.secrets import describe_error, safe_traceback

logger = get_logger()

# The pipeline gives up on code that will not stop just before its time ends.
_OVERRUN_SECONDS = ANSWERING_SECONDS + 0.05
_LAST_WORDS_SECONDS = 0.15


class QueueHost(FunctionHost[Handler]):
    def __init__(self, root: Path, environment: Environment) -> None:
        super().__init__(root, environment)
        self._site: Site = Runtime().site
        self._running = 0
        ctrl_c_raises.set(False)

    def inspect(self, name: str) -> Iterator[str]:
        from fedify_netlify.hosts.function.undefined_tasks import undefined_tasks

        yield from super().inspect(name)
        yield from undefined_tasks(self._site, name)

    def consumed_tasks(self) -> dict[str, dict[str, str]]:
        from fedify_netlify.config.stray_tasks import consumed_tasks

        return consumed_tasks(self._site, self._loaded)

    def _load(self, name: str) -> Handler:
        return self._site.handler(name)

    async def _answer(self, request: ChannelLine, reply: Reply) -> ChannelLine:
        verdict = await self._decide(request)
        flush_telemetry()
        left = request["deadline"] - time.monotonic()
        if overran := left < _OVERRUN_SECONDS:
            # A dead letter's reason is still being written.
            await finish_detached(min(_LAST_WORDS_SECONDS, left / 2))
        elif not self._running:
            # Netlify freezes the process after the last verdict, even amid a cancelled call's send.
            await finish_detached(left - _OVERRUN_SECONDS)
        return {"kind": "verdict", "verdict": verdict_to_wire(verdict), "overran": overran}

    async def _decide(self, request: ChannelLine) -> Verdict:
        queue, event = request["queue"], event_from_call(parse(request["call"]))
        self._environment.set_deploy(event.deploy_context, event.deploy_url)
        handler = await self._imported(queue)
        if isinstance(handler, BaseException):
            verdict = await self._without_handler(queue, event, handler)
        else:
            # Starting and importing have used some of the function's time.
            left = timedelta(seconds=max(request["deadline"] - time.monotonic(), 0.001))
            self._running += 1
            try:
                verdict = await handler(replace(event, timeout=left))
            finally:
                self._running -= 1
        logger.info("%s %s attempt %d: %s", queue, event.event_id, event.attempt + 1, verdict.kind)
        return verdict

    async def _without_handler(
        self, queue: str, event: WorkloadEvent, error: BaseException
    ) -> Verdict:
        reason = f"the handler cannot be imported: {describe_error(error, None)}"
        logger.error(
            "Event %s cannot run, as %s\n%s", event.event_id, reason, safe_traceback(error, None)
        )
        never_called = Processor(self._site.handler)
        return await pipeline_of(self._site, queue, never_called).cannot_run(event, reason)
