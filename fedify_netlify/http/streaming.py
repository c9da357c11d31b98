"""An answer whose body is read as it comes, on a connection that ends with it."""

from collections.abc import AsyncIterator

import httpx

from fedify_netlify.http.errors import NoResponseError


async def begun_answer(
    connection: httpx.AsyncBaseTransport, request: httpx.Request
) -> httpx.Response:
    try:
        response = await connection.handle_async_request(request)
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _Body(response.stream, connection)
        if response.status_code != 200:
            await response.aread()
    except BaseException:
        await connection.aclose()
        raise
    return response


class _Body(httpx.AsyncByteStream):
    def __init__(self, body: httpx.AsyncByteStream, connection: httpx.AsyncBaseTransport) -> None:
        self._body = body
        self._connection = connection

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._body:
                yield chunk
        except httpx.RequestError as error:
            await self.aclose()
            cause = str(error) or type(error).__name__
            raise NoResponseError(f"an answer broke off: {cause}", maybe_received=True) from None

    async def aclose(self) -> None:
        await self._connection.aclose()
