"""One HTTP/1.1 connection on asyncio and h11.

Not httpcore, whose layers cost more than everything else in a delivery together.
"""

import asyncio
import selectors
from typing import cast

import h11

from fedify_netlify.http.messages import PinnedRequest, Response

_MAX_HEAD_BYTES = 65_536
# The status decides the delivery. The body only explains a failure, so it is not worth a wait.
_BODY_SECONDS = 1
# Poll takes any descriptor and opens none. Windows has only select.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class HungUpError(ConnectionError):
    """The server closed the connection without a byte of an answer."""


class Connection(asyncio.Protocol):
    def __init__(self, address: str) -> None:
        self.address = address
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=_MAX_HEAD_BYTES)
        self._answer: _Reading | None = None

    async def send(self, target: str, request: PinnedRequest) -> Response:
        """Afterwards the connection is either ready for another request, or closed."""
        answer = self._answer = _Reading(request)
        try:
            if not self.is_open():
                raise HungUpError("the server hung up")
            headers = list(request.headers.items())
            head = h11.Request(method=request.method, target=target, headers=headers)
            events = (head, h11.Data(request.body), h11.EndOfMessage())
            self._socket.write(b"".join([self._http.send(event) or b"" for event in events]))
            return await answer.response
        finally:
            answer.stop_waiting()
            self._answer = None
            both_done = self._http.our_state is self._http.their_state is h11.DONE
            if both_done and not self._http.trailing_data[0]:
                self._http.start_next_cycle()
            else:
                self.close()

    def is_open(self) -> bool:
        return not self._socket.is_closing()

    def is_idle(self) -> bool:
        """Asks the socket too: in a frozen function, the loop has not seen it close."""
        if not self.is_open():
            return False
        with _Selector() as selector:
            selector.register(self._socket.get_extra_info("socket"), selectors.EVENT_READ)
            return not selector.select(0)

    def close(self) -> None:
        self._socket.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        if answer := self._answer:
            if error is None and answer.received:
                # A body with no stated length ends with the connection.
                self._take(answer, b"")
            kind = ConnectionError if answer.received else HungUpError
            answer.end(kind("the server hung up"))

    def data_received(self, data: bytes) -> None:
        answer = self._answer
        if answer is None or answer.response.done():
            # Nothing was asked, so this must not pass for the answer to the next request.
            self.close()
            return
        self._take(answer, data)

    def _take(self, answer: "_Reading", data: bytes) -> None:
        answer.received += len(data)
        answer.heard()
        self._http.receive_data(data)
        try:
            while not answer.response.done():
                if (event := self._http.next_event()) in (h11.NEED_DATA, h11.PAUSED):
                    break
                if isinstance(event, h11.ConnectionClosed):
                    break
                answer.take(event)
        except h11.RemoteProtocolError:
            cause = "its answer is not HTTP, or has too many headers"
            answer.end(ConnectionError(cause if data else "the server hung up"))
        # Interim answers and chunk extensions are in neither the head nor the body.
        if answer.received > _MAX_HEAD_BYTES + 2 * answer.limit:
            answer.end(ConnectionError("its answer is too long"))


class _Reading:
    def __init__(self, request: PinnedRequest) -> None:
        self._loop = asyncio.get_running_loop()
        self.response: asyncio.Future[Response] = self._loop.create_future()
        self.limit = request.max_response_bytes
        self._whole_body = request.whole_body
        self.received = 0
        self._head: h11.Response | None = None
        self._body = bytearray()
        self._timer: asyncio.TimerHandle | None = None
        self._timeout, self._heard_at = request.timeout, self._loop.time()
        self._silence = self._loop.call_later(self._timeout, self._end_if_silent)

    def heard(self) -> None:
        self._heard_at = self._loop.time()

    def _end_if_silent(self) -> None:
        """A long answer may take any time, as long as it keeps coming."""
        if (seconds_left := self._heard_at + self._timeout - self._loop.time()) > 0:
            self._silence = self._loop.call_later(seconds_left, self._end_if_silent)
        else:
            self.end(TimeoutError("the server fell silent"))

    def take(self, event: object) -> None:
        if isinstance(event, h11.Response):
            self._head = event
            if not self._whole_body:
                self._timer = self._loop.call_later(_BODY_SECONDS, self.end)
        elif isinstance(event, h11.Data):
            self._body += event.data
        if len(self._body) > self.limit:
            self.end(ConnectionError(f"its answer is over {self.limit:,} bytes"))
        elif isinstance(event, h11.EndOfMessage):
            self.end()

    def end(self, error: Exception | None = None) -> None:
        """Once there is a status, an error only cuts the body short, unless all of it is wanted."""
        if self.response.done():
            return
        if self._head is None or (error and self._whole_body):
            self.response.set_exception(error or ConnectionError())
            return
        headers: dict[str, str] = {}
        for raw_name, raw_value in self._head.headers:
            name, value = raw_name.decode(), raw_value.decode(errors="replace")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        body = bytes(self._body[: self.limit])
        self.response.set_result(Response(self._head.status_code, headers, body))

    def stop_waiting(self) -> None:
        self._silence.cancel()
        if self._timer:
            self._timer.cancel()
