"""The requests that httpx sends: by a proxy, large, streamed, or to a given transport.

Its client is not used, since that would log each URL. A signed one is a credential.
"""

import ssl
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from urllib.request import getproxies

import httpx

from fedify_netlify.errors import ServiceError
from fedify_netlify.http.errors import NoResponseError, no_answer
from fedify_netlify.http.messages import Response
from fedify_netlify.http.outgoing import Origin, Outgoing, TakesOutgoing
from fedify_netlify.http.tls import ssl_context

_CHUNK_BYTES = 256 * 1024
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


class HttpxTransport(TakesOutgoing):
    def __init__(self, transport: httpx.AsyncBaseTransport) -> None:
        self._transport = transport

    async def send(self, outgoing: Outgoing) -> Response:
        with _in_our_words(outgoing):
            response = await whole_answer(self._transport, _request(outgoing))
        return Response(response.status_code, dict(response.headers), response.content)

    async def stream(self, outgoing: Outgoing) -> Response:
        """The body of a 200 comes as `stream`. The transport is closed once the body has ended."""
        try:
            with _in_our_words(outgoing):
                response = await self._transport.handle_async_request(_request(outgoing))
                headers = dict(response.headers)
                if response.status_code == 200:
                    return Response(200, headers, stream=self._chunks(response))
                body = await response.aread()
        except BaseException:
            await self.aclose()
            raise
        await self.aclose()
        return Response(response.status_code, headers, body)

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def _chunks(self, response: httpx.Response) -> AsyncGenerator[bytes]:
        try:
            async for chunk in response.aiter_bytes(_CHUNK_BYTES):
                yield chunk
        except httpx.RequestError as error:
            cause = str(error) or type(error).__name__
            raise NoResponseError(f"an answer broke off: {cause}") from None
        finally:
            await self.aclose()


async def whole_answer(
    transport: httpx.AsyncBaseTransport, request: httpx.Request
) -> httpx.Response:
    response = await transport.handle_async_request(request)
    await response.aread()
    return response


def decompressed(response: Response, outgoing: Outgoing) -> Response:
    encoding = {b"content-encoding": response.headers["content-encoding"].encode()}
    with _in_our_words(outgoing):
        plain = httpx.Response(response.status, headers=encoding, content=response.body)
    return Response(response.status, response.headers, plain.content)


def transport_to(origin: Origin) -> httpx.AsyncBaseTransport:
    """Through the environment's proxy, if it has one for that address."""
    proxy = proxy_for(origin)
    try:
        return httpx.AsyncHTTPTransport(verify=ssl_context(), proxy=proxy)
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        # A proxy's address, which a ValueError quotes, may hold a password.
        cause = error if isinstance(error, ImportError) else "a proxy's URL is not valid"
        raise ServiceError(
            "No connection can be opened. Check HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and "
            f"NO_PROXY: {cause}"
        ) from None


def proxy_for(origin: Origin) -> str | None:
    proxies = getproxies()
    if any(_names(entry.strip().lower(), origin) for entry in proxies.get("no", "").split(",")):
        return None
    if (proxy := proxies.get(origin.scheme) or proxies.get("all")) and "://" not in proxy:
        return f"http://{proxy}"
    return proxy or None


def _names(entry: str, origin: Origin) -> bool:
    """Whether an entry of NO_PROXY covers an address. httpx keeps its own reading of it private."""
    name, host = entry.rpartition("://")[2].partition("/")[0], origin.host
    forms = (host, f"[{host}]", origin.netloc)
    suffix = "." + name.removeprefix("*").removeprefix(".")
    return bool(name) and (name == "*" or any(f == name or f.endswith(suffix) for f in forms))


def _request(outgoing: Outgoing) -> httpx.Request:
    timeout = httpx.Timeout(outgoing.timeout, connect=outgoing.connecting_timeout)
    return httpx.Request(
        outgoing.method,
        httpx.URL(str(outgoing.origin), raw_path=outgoing.target.encode()),
        headers=outgoing.headers,
        content=outgoing.content,
        extensions={"timeout": timeout.as_dict()},
    )


@contextmanager
def _in_our_words(outgoing: Outgoing) -> Iterator[None]:
    try:
        yield
    except (httpx.RequestError, httpx.InvalidURL, ssl.SSLError) as error:
        maybe_received = not isinstance(error, (*_NEVER_SENT, httpx.InvalidURL))
        raise no_answer(outgoing.origin.host, error, maybe_received=maybe_received) from None
