"""An app within one instance of its function: its lifespan, and its requests."""

import asyncio
import logging
from typing import Any

from fedify_netlify.apps.exchange import Asgi, Exchange, Message
from fedify_netlify.concurrency.awaiting import awaits_checked
from fedify_netlify.concurrency.loops import finish_detached
from fedify_netlify.invocation import sentry
from fedify_netlify.invocation.traces import flush_telemetry
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.printing import Lines
from fedify_netlify.text.redaction import scrub
from fedify_netlify.text.secrets import describe_error, safe_traceback

logger = get_logger()


class StartupFailed(Exception):
    """The app's lifespan has said so."""


class Instance:
    """It is never told to shut down, since Netlify ends an instance without notice."""

    def __init__(self, app: Asgi) -> None:
        self._app = app
        self._state: dict[str, Any] = {}
        self._started: asyncio.Future[BaseException | None] | None = None
        self._lifespan: asyncio.Task[None] | None = None

    async def serve(self, exchange: Exchange) -> None:
        """Always answers, and returns once the work after the response is done too."""
        with sentry.own_scope():
            await self._answer(exchange)
        flush_telemetry()
        await finish_detached()

    async def _answer(self, exchange: Exchange) -> None:
        try:
            await self._start()
            scope = {**exchange.scope(), "state": dict(self._state)}
            with awaits_checked():
                await self._app(scope, exchange.receive, exchange.send)
            if exchange.is_left_unfinished:
                raise RuntimeError("The app returned without finishing its response.")
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, GeneratorExit) or (task and task.cancelling()):
                raise
            report_failure(exchange, error)

    async def _start(self) -> None:
        if self._started is None:
            self._started = asyncio.get_running_loop().create_future()
            self._lifespan = asyncio.create_task(self._live(self._started))
        started = self._started
        if failure := started.result() if started.done() else await asyncio.shield(started):
            # The next request tries again.
            if self._started is started:
                self._started = None
            raise failure

    async def _live(self, started: "asyncio.Future[BaseException | None]") -> None:
        was_asked = False

        def settle(failure: BaseException | None) -> None:
            if not started.done():
                started.set_result(failure)

        async def receive() -> Message:
            nonlocal was_asked
            if was_asked:
                settle(None)
                await asyncio.Event().wait()
            was_asked = True
            return {"type": "lifespan.startup"}

        async def send(message: Message) -> None:
            if not message["type"].startswith("lifespan."):
                raise RuntimeError("The app takes a lifespan for a request.")
            if message["type"] == "lifespan.startup.failed":
                said = message.get("message", "").strip() or "The app gave no reason."
                settle(StartupFailed(said))
            else:
                settle(None)

        scope = {"type": "lifespan", "asgi": {"version": "3.0"}, "state": self._state}
        try:
            await self._app(scope, receive, send)
        except (SystemExit, KeyboardInterrupt) as error:
            settle(StartupFailed(describe_error(error, None)))
        except Exception as error:
            # By ASGI's rules, this is how an app says that it has no lifespan.
            level = logging.WARNING if was_asked and not started.done() else logging.DEBUG
            logger.log(level, "The app runs without a lifespan: %s", describe_error(error, None))
        finally:
            settle(None)


def report_failure(exchange: Exchange, error: BaseException) -> None:
    """The log gets the cause, and the visitor does not."""
    if isinstance(error, StartupFailed):
        # Frameworks put a whole traceback into the message.
        said = Lines(scrub(str(error), None))
        logger.error("%s failed: the app did not start.\n%s", exchange.label, said)
    elif not exchange.was_interrupted:
        sentry.report(error)
        reason, details = describe_error(error, None), safe_traceback(error, None)
        logger.error("%s failed: %s\n%s", exchange.label, reason, details, extra=sentry.REPORTED)
    exchange.fail(500, "Internal Server Error")
