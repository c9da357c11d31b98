"""The Async Workloads protocol: the router and the management API."""

import time
import uuid
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import MISSING

from fedify_netlify.backends.netlify import limits
from fedify_netlify.backends.netlify.workloads import check_event_name, check_event_size
from fedify_netlify.core.durations import milliseconds
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.runtime import LOCAL_CLOCK_HEADER
from fedify_netlify.core.wire import explain, given
from fedify_netlify.generated.base import Model
from fedify_netlify.generated.models.event import (
    DeleteRequest,
    ManagementReceipt,
    NetlifyEvent,
    RetryRequest,
    RouterEvent,
    WorkloadResult,
)
from fedify_netlify.hosts.local.events import STATES, Row
from fedify_netlify.hosts.local.lines import log_event
from fedify_netlify.hosts.local.workloads.dispatcher import Dispatcher
from fedify_netlify.http.messages import Refusal, Request, Response, json_response

M = TypeVar("M", bound=Model)

PREFIX = "/.netlify/functions/async-workloads-"


class Router:
    def __init__(self, dispatcher: Dispatcher, api_key: str) -> None:
        self._dispatcher = dispatcher
        self._events = dispatcher.events
        self._api_key = api_key

    def answer(self, request: Request) -> Response:
        if not request.bears(self._api_key):
            raise Refusal(401, "invalid API key: this is the local platform, which has its own")
        if len(request.body) > limits.MAX_REQUEST_BYTES:
            raise Refusal(413, f"a request may take {limits.MAX_REQUEST_BYTES:,} bytes")
        # Unlike Netlify, it stores before it acknowledges, and all of a request or none.
        with self._events.database.transaction():
            return self._route(request)

    def _route(self, request: Request) -> Response:
        match request.method, request.path.removeprefix(PREFIX):
            case "POST", "router":
                self._send(request)
                return Response(200, {"x-awl-ack": "ack"}, b"ack")
            case "POST", "scheduler":
                self._dispatcher.wake()
                return Response(202)
            case "POST", "api/failed-events":
                self._retry(_read(RetryRequest, _json(request)))
            case "DELETE", "api/events":
                self._delete(_read(DeleteRequest, _json(request)))
            case _:
                raise Refusal(404, "there is no such function")
        self._dispatcher.wake()
        result = WorkloadResult.model_construct(send_status="succeeded", event_id=str(uuid.uuid4()))
        return json_response(ManagementReceipt.model_construct(workload_result=result).to_wire())

    def _send(self, request: Request) -> None:
        body = _json(request)
        now = self._dispatcher.clock.now_ms()
        lead = 0 if request.in_process else now - _senders_time(request)
        checked = [
            self._checked(item, now, lead) for item in (body if isinstance(body, list) else [body])
        ]
        if not checked:
            raise Refusal(400, "body contained no valid events to process")
        for row, due in checked:
            self._dispatcher.accept(row, due, in_process=request.in_process)

    def _checked(self, item: Any, now: int, lead: int) -> tuple[Row, int]:
        """Refuses what Netlify would refuse, and what it would acknowledge and then strand."""
        if isinstance(item, dict):
            present = {name: v for name, v in item.items() if v is not None or name == "data"}
            item = {"eventId": str(uuid.uuid4()), "baseUrl": "", "eventChain": [], **present}
        sent = _read(RouterEvent, item)
        try:
            check_event_name(sent.event_name)
            data = None if sent.data is MISSING else stringify(sent.data)
        except ValueError as error:
            raise Refusal(400, str(error)) from None
        consumer = self._dispatcher.consumers.get(sent.event_name.lower())
        background = consumer is not None and consumer.background
        try:
            largest = limits.MAX_BACKGROUND_EVENT_BYTES if background else limits.MAX_EVENT_BYTES
            check_event_size(len((data or "").encode()), largest)
        except ValueError as error:
            raise Refusal(413, str(error)) from None
        if len(sent.event_chain) >= limits.EVENT_CHAIN_LIMIT:
            raise Refusal(508, f"a chain of {limits.EVENT_CHAIN_LIMIT} events looks like a loop")
        due = now if sent.delay_until is MISSING else max(now, sent.delay_until + lead)
        if not due - now < milliseconds(limits.MAX_DELAY):
            raise Refusal(400, "delayUntil must be under a year ahead")
        event = NetlifyEvent.model_construct(
            event_id=sent.event_id,
            event_name=sent.event_name,
            attempt_number=0,
            enqueued_time=now,
            original_enqueued_time=now,
            delay_until_time=now,
            priority=given(sent.priority, 0),
            event_chain=sent.event_chain,
            step_results=[],
        )
        return Row(event, data), int(due)

    def _retry(self, wanted: RetryRequest) -> None:
        """As on Netlify, no filter means every dead letter."""
        now, names = self._dispatcher.clock.now_ms(), given(wanted.event_names, [])
        for row in self._chosen(given(wanted.event_ids, []), ["dead-lettered"]):
            if not names or row.event.event_name in names:
                fresh = row.changed(attempt_number=0, event_chain=[], step_results=[])
                self._events.schedule(fresh, now, now)
                log_event(self._dispatcher.queue_of(row), row, "retried on request")

    def _delete(self, wanted: DeleteRequest) -> None:
        """As on Netlify, `states` without ids deletes in bulk, even if it is empty."""
        ids = given(wanted.event_ids, [])
        if ids or wanted.states is not MISSING:
            for row in self._chosen(ids, [*(given(wanted.states, []) or STATES)]):
                self._events.remove(row)
                log_event(self._dispatcher.queue_of(row), row, "deleted on request")

    def _chosen(self, ids: list[str], states: list[str]) -> list[Row]:
        if not ids:
            return [row for state in set(states) for row in self._events.in_state(state)]
        condition = "INDEXED BY events_by_id WHERE event_id = ? AND state = ?"
        return [
            row
            for event_id in dict.fromkeys(filter(str.isascii, ids))
            for state in set(states)
            for row in self._events.where(condition, event_id, state)
        ]


def _senders_time(request: Request) -> int:
    """Another process goes by the system's clock, unless it says how far it is ahead."""
    try:
        return round(time.time() * 1000) + int(request.headers.get(LOCAL_CLOCK_HEADER, "0"))
    except ValueError:
        raise Refusal(400, f"{LOCAL_CLOCK_HEADER} is a number of milliseconds") from None


def _json(request: Request) -> Any:
    try:
        return parse(request.body)
    except ValueError:
        raise Refusal(400, "missing valid JSON body") from None


def _read(model: type[M], value: object) -> M:
    try:
        return model.from_wire(value)
    except ValidationError as error:
        raise Refusal(400, explain(error)) from None
