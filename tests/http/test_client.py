"""Requests to a back end, on real sockets."""

import asyncio
import gzip
import socket
import ssl
import sys
from contextlib import AsyncExitStack
from subprocess import PIPE

import httpx
import pytest
import respx

from fedify_netlify import Runtime
from fedify_netlify.durable.alerts import post_alert
from fedify_netlify.errors import ServiceError
from fedify_netlify.http import client
from fedify_netlify.http.errors import NoResponseError
from fedify_netlify.http.outgoing import split_url
from tests.function.servers import write_certificate
from tests.support.node import pip_install


def answer(body, extra=b""):
    return b"HTTP/1.1 200 OK\r\n%sContent-Length: %d\r\n\r\n%s" % (extra, len(body), body)


@pytest.fixture
async def http():
    http = client.Http(Runtime(), timeout=5)
    yield http
    await http.aclose()


@pytest.fixture
async def serve():
    """Gives a server's port and its connections. It echoes each body unless `reply` is given."""

    async def start(reply=answer, tls=None):
        writers = []

        async def talk(reader, writer):
            writers.append(writer)
            stack.callback(writer.transport.abort)
            try:
                while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                    length = int(head.partition(b"content-length: ")[2].split(b"\r")[0] or 0)
                    writer.write(reply(await reader.readexactly(length)))
            except (asyncio.IncompleteReadError, OSError):
                writer.close()

        server = await asyncio.start_server(talk, "127.0.0.1", 0, ssl=tls)
        await stack.enter_async_context(server)
        return server.sockets[0].getsockname()[1], writers

    async with AsyncExitStack() as stack:
        yield start


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_bodies_of_any_size_use_connections_again(http, serve, scheme, tmp_path, monkeypatch):
    tls = None
    if scheme == "https":
        file, tls = write_certificate(tmp_path / "pem"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(file)
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
    port, connections = await serve(tls=tls)
    large = bytes(range(256)) * 40_000
    for body in (b"", b"x" * 200_000, large, b"y", large):
        assert (await http.send("PUT", f"{scheme}://localhost:{port}/", {}, body)).body == body
    assert len(connections) == 2
    if tls:
        with pytest.raises(NoResponseError, match="mismatch") as caught:
            await http.send("GET", f"https://127.0.0.1:{port}/", {})
        assert not caught.value.maybe_received


async def test_requests_work_on_uvloop(serve):
    port, connections = await serve()
    code = f"""
import uvloop
from fedify_netlify import Runtime
from fedify_netlify.http.client import Http
async def main(http=Http(Runtime())):
    for body in (b"1", b"2"):
        print((await http.send("PUT", "http://localhost:{port}/", {{}}, body)).body.decode())
    await http.aclose()
uvloop.run(main())
"""
    # In our environment, every uvicorn of the tests would pick it.
    env = {"PYTHONPATH": pip_install("uvloop", "0.24.0")}
    child = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdout=PIPE, env=env)
    assert ((await child.communicate())[0].split(), len(connections)) == ([b"1", b"2"], 1)


def test_an_address_keeps_its_meaning_and_its_spelling():
    origin, target = split_url("https://Straße.example/a%2Fb|c?signature=x|{y}^%2B+é")
    assert str(origin) == "https://xn--strae-oqa.example"
    assert target == "/a%2Fb|c?signature=x|{y}^%2B+%C3%A9"


async def test_a_compressed_answer_is_decoded(http, serve):
    headers = "Content-Encoding: gzip\r\nX-Name: café\r\n".encode()
    port, _ = await serve(lambda _: answer(gzip.compress(b"text"), headers))
    assert (await http.send("GET", f"http://127.0.0.1:{port}/", {})).body == b"text"


async def test_a_connection_that_closed_while_the_loop_stood_still_is_not_used(http, serve):
    port, connections = await serve()
    await http.send("PUT", f"http://127.0.0.1:{port}/", {}, b"1")
    connections[0].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
    assert (await http.send("PUT", f"http://127.0.0.1:{port}/", {}, b"2")).body == b"2"
    assert len(connections) == 2


async def test_requests_cancelled_at_any_point_leave_the_client_working(http, serve):
    port, connections = await serve()
    url = f"http://127.0.0.1:{port}/"
    for turns in [*range(16)] * 12:
        await http.send("PUT", url, {})
        sending = asyncio.ensure_future(http.send("PUT", url, {}, b"cancelled"))
        for _ in range(turns):
            await asyncio.sleep(0)
        while sending.cancel():
            await asyncio.sleep(0)
    assert (await http.send("PUT", url, {}, b"next")).body == b"next"
    async with asyncio.timeout(5):
        while sum(not writer.is_closing() for writer in connections) > 1:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("sent", [b"", answer(b"whole")[:-1], b"220 mail ready\r\n\r\n"])
async def test_a_missing_or_broken_answer_leaves_the_request_in_doubt(serve, sent):
    port, _ = await serve(lambda _: sent)
    with pytest.raises(NoResponseError) as caught:
        await client.Http(Runtime(), timeout=0.5).send("PUT", f"http://127.0.0.1:{port}/", {})
    assert caught.value.maybe_received


async def test_a_request_is_never_repeated_when_a_used_connection_hangs_up(http, serve):
    def reply(body):
        bodies.append(body)
        if body == b"2":
            raise ConnectionError
        return answer(body)

    bodies = []
    port, _ = await serve(reply)
    await http.send("PUT", f"http://127.0.0.1:{port}/", {}, b"1")
    with pytest.raises(NoResponseError) as caught:
        await http.send("PUT", f"http://127.0.0.1:{port}/", {}, b"2")
    assert (caught.value.maybe_received, bodies) == (True, [b"1", b"2"])


async def test_a_header_that_http_forbids_is_not_quoted(http, serve):
    port, _ = await serve()
    with pytest.raises(NoResponseError) as caught:
        await http.send("GET", f"http://127.0.0.1:{port}/", {"authorization": "Bearer s3cret "})
    assert "s3cret" not in str(caught.value)


async def test_a_refused_connection_leaves_no_doubt(http):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(NoResponseError) as caught:
            await http.send("PUT", f"http://127.0.0.1:{bound.getsockname()[1]}/", {})
    assert not caught.value.maybe_received


@pytest.mark.parametrize("host", [".invalid", "127.0.0.1:99999", "a b", "", "[::1", "é é"])
async def test_an_impossible_address_leaves_no_doubt(http, host):
    with pytest.raises(ServiceError, match="must be an address like") as caught:
        await http.send("PUT", f"https://{host}/", {})
    assert not isinstance(caught.value, NoResponseError)


async def test_the_environments_proxy_is_used(http, serve, monkeypatch):
    port, _ = await serve(lambda _: answer(b"from the proxy"))
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{port}")
    assert (await http.send("GET", "http://site.invalid/", {})).body == b"from the proxy"


@pytest.mark.parametrize(
    ("no_proxy", "is_direct"),
    [("a.test, *", True), ("127.0.0.1/8", True), ("http://127.0.0.1", True), ("7.0.0.1,", False)],
)
async def test_no_proxy_is_read_as_people_write_it(http, serve, monkeypatch, no_proxy, is_direct):
    proxy, _ = await serve(lambda _: answer(b"proxied"))
    port, _ = await serve(lambda _: answer(b"direct"))
    monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy}")
    monkeypatch.setenv("no_proxy", no_proxy)
    response = await http.send("GET", f"http://127.0.0.1:{port}/", {})
    assert response.body == (b"direct" if is_direct else b"proxied")


async def test_a_request_imports_neither_httpx_nor_httpcore(serve):
    port, _ = await serve()
    code = f"""
import asyncio, sys
from fedify_netlify import Runtime
from fedify_netlify.http.client import Http
print(asyncio.run(Http(Runtime()).send("PUT", "http://127.0.0.1:{port}/", {{}}, b"x")).body)
print(sorted({{"httpx", "httpcore", "urllib.request"}} & set(sys.modules)))
"""
    child = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdout=PIPE, env={})
    assert (await child.communicate())[0].split() == [b"b'x'", b"[]"]


async def test_a_mock_that_starts_later_is_heeded_by_a_connection_that_is_open(http, serve):
    port, _ = await serve(lambda _: answer(b"real"))
    url = f"http://127.0.0.1:{port}/"
    bodies = [(await http.send("GET", url, {})).body]
    with respx.mock() as mock:
        mock.get(url).respond(text="mocked")
        bodies.append((await http.send("GET", url, {})).body)
    bodies.append((await http.send("GET", url, {})).body)
    assert bodies == [b"real", b"mocked", b"real"]


async def test_a_mock_of_httpxs_transport_is_heeded(http, serve, monkeypatch):
    async def as_pytest_httpx_does(transport, request):
        return httpx.Response(200, text="mocked")

    port, _ = await serve(lambda _: answer(b"real"))
    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", as_pytest_httpx_does)
    assert (await http.send("GET", f"http://127.0.0.1:{port}/", {})).body == b"mocked"


async def test_an_alert_logs_in_as_its_address_says_and_no_error_tells_that_address():
    def refuse(request):
        seen.append((request.url.path, request.headers["authorization"]))
        raise httpx.ConnectError("refused")

    seen, runtime = [], Runtime(environ={}, transport=httpx.MockTransport(refuse))
    with pytest.raises(ServiceError, match=r"alerts\.webhook") as caught:
        await post_alert("Look", "http://me:s3cret%21@127.0.0.1:9/s3cret", runtime)
    assert seen == [("/s3cret", "Basic bWU6czNjcmV0IQ==")]
    assert "s3cret" not in str(caught.value)
