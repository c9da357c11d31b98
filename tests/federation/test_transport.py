"""The real transport, against loopback servers that these tests start and script."""

import asyncio
import re
import ssl
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedify_netlify.federation import DeliveryError, DeliveryHost, DeliveryRequest
from fedify_netlify.http import pinned as transport
from fedify_netlify.http.messages import MAX_RESPONSE_BYTES
from tests.support.federation import list_federation, outbox_message

ACCEPTED = b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n"
HANG_UP = None


class Server:
    """Each answer is bytes, HANG_UP, or an async function of the writer. The last repeats."""

    def __init__(self, answers):
        self.answers = list(answers)
        self.heads = []
        self.connections = []

    async def talk(self, reader, writer):
        self.connections.append(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
                await reader.readexactly(int(re.search(r"content-length: (\d+)", head)[1]))
                answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
                if answer is HANG_UP:
                    break
                await answer(writer) if callable(answer) else writer.write(answer)
        writer.close()


@pytest.fixture
async def serve():
    async def start(*answers, tls=None):
        server = Server(answers)
        listener = await asyncio.start_server(server.talk, "127.0.0.1", 0, ssl=tls)
        stack.callback(listener.close)
        stack.callback(lambda: [connection.cancel() for connection in server.connections])
        server.port = listener.sockets[0].getsockname()[1]
        server.url = f"http{'s' * bool(tls)}://inbox.invalid:{server.port}"
        return server

    async with AsyncExitStack() as stack:
        yield start


@pytest.fixture
async def post():
    async def send(url, address="127.0.0.1"):
        headers = {"host": "inbox.invalid", "content-length": "2"}
        return await pinned(DeliveryRequest(url, headers, b"{}", [address], 30))

    pinned = transport.PinnedTransport()
    yield send
    await pinned.aclose()


def endlessly(start, piece, pause=0):
    async def answer(writer):
        writer.write(start)
        while True:
            writer.write(piece)
            await writer.drain()
            await asyncio.sleep(pause)

    return answer


async def test_it_connects_to_the_given_address_and_keeps_the_connection(serve, post):
    server = await serve(b"HTTP/1.1 100 Go\r\n\r\n" + ACCEPTED)
    for _ in range(3):
        assert (await post(f"{server.url}/inbox;v=1?a=%20")).status == 202
    assert server.heads[0].startswith("POST /inbox;v=1?a=%20 HTTP/1.1\r\n")
    assert len(server.connections) == 1


async def test_a_kept_connection_serves_only_the_address_that_it_was_made_to(
    serve, post, monkeypatch
):
    server = await serve(ACCEPTED)
    await post(server.url)

    async def unreachable(protocol, address, *rest, **options):
        raise OSError(f"{address} was asked for")

    monkeypatch.setattr(asyncio.get_running_loop(), "create_connection", unreachable)
    with pytest.raises(OSError, match="other was asked for"):
        await post(server.url, "other")
    assert (await post(server.url)).status == 202


async def test_an_address_that_hangs_leaves_time_for_the_next(serve, monkeypatch):
    server, loop = await serve(ACCEPTED), asyncio.get_running_loop()
    really_open = loop.create_connection

    async def open_or_hang(protocol, address, *rest, **options):
        if address == "dead":
            await asyncio.Event().wait()
        return await really_open(protocol, address, *rest, **options)

    monkeypatch.setattr(loop, "create_connection", open_or_hang)
    pinned, headers = transport.PinnedTransport(), {"host": "h", "content-length": "0"}
    response = await pinned(DeliveryRequest(server.url, headers, b"", ["dead", "127.0.0.1"], 0.1))
    await pinned.aclose()
    assert response.status == 202


async def test_a_hang_up_is_tried_again_only_on_a_connection_that_was_kept(serve, post):
    server = await serve(ACCEPTED, HANG_UP, ACCEPTED, HANG_UP)
    assert [(await post(server.url)).status for _ in range(2)] == [202, 202]
    with pytest.raises(ConnectionError, match="hung up"):
        await post(server.url)
    assert len(server.heads) == 5


async def test_an_answer_that_nobody_asked_for_is_not_taken_for_the_next(serve, post):
    server = await serve(ACCEPTED + ACCEPTED, ACCEPTED.replace(b"202", b"500"))
    assert [(await post(server.url)).status for _ in range(2)] == [202, 500]


async def test_a_body_is_cut_off_by_size_by_time_or_by_the_end_of_the_connection(serve, post):
    head = b"HTTP/1.0 503 Busy\r\nRetry-After: 5\r\nX: \xff\r\nX: b\r\n\r\n"

    async def brief(writer):
        writer.write(head + b"later")
        writer.close()

    server = await serve(endlessly(head, b"x" * 9000), endlessly(head, b"x", 0.05), brief)
    huge, slow, short = [await post(server.url) for _ in range(3)]
    assert (huge.status, len(huge.body)) == (503, MAX_RESPONSE_BYTES)
    assert (slow.status, len(slow.body) < 100) == (503, True)
    assert (short.body, short.headers) == (b"later", {"retry-after": "5", "x": "\ufffd, b"})


@pytest.mark.parametrize(
    ("answer", "timeout", "cause"),
    [
        (b"", "200ms", "within 200ms"),
        (endlessly(b"HTTP/1.1 202 OK\r\nX: ", b"x", 0.02), "200ms", "within 200ms"),
        (endlessly(b"HTTP/1.1 202 OK\r\n", b"X: y\r\n" * 999), "30s", "too many headers"),
        (endlessly(b"", b"HTTP/1.1 102 Wait\r\n\r\n" * 99), "30s", "too long"),
        (b"220 mail ready\r\n\r\n", "30s", "not HTTP"),
    ],
    ids=["silent", "dripping", "endless headers", "endless interim answers", "not HTTP"],
)
async def test_a_server_that_never_gives_a_status_is_a_failure(serve, answer, timeout, cause):
    async def resolver(host):
        return ["127.0.0.1"]

    server = await serve(answer)
    options = {"host": DeliveryHost(resolver=resolver), "timeout": timeout}
    async with list_federation(allow_private_address=True, **options) as federation:
        with pytest.raises(DeliveryError, match=cause):
            await federation.process_queued_task(None, outbox_message(server.url))


async def test_tls_is_checked_against_the_name_in_the_url(serve, post, tmp_path, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("inbox.invalid")]), False)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    file = tmp_path / "server.pem"
    private = key.private_bytes(pem, form, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    server = await serve(ACCEPTED, tls=tls)
    with pytest.raises(ssl.SSLCertVerificationError, match="self.signed"):
        await post(server.url)

    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.load_verify_locations(file)
    monkeypatch.setattr(transport, "ssl_context", lambda: trusting)
    assert [(await post(server.url)).status for _ in range(2)] == [202, 202]
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        await post(server.url.replace("inbox", "other"))
    assert (len(server.heads), len(server.connections)) == (2, 1)
