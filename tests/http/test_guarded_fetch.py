"""The guarded client with methods other than delivery's POST."""

import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fedify_netlify.http.errors import AddressRefusedError, DeliveryError
from fedify_netlify.http.guarded import GuardedClient
from fedify_netlify.http.messages import Response


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        body = f"{self.command} {self.headers['content-length']} ".encode() + bytes(50_000)
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("location", "/page")
        if self.path != "/unmeasured":
            self.send_header("content-length", str(len(body) + (self.path == "/broken")))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_PUT = do_DELETE = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
async def fetch():
    client = GuardedClient(timeout=timedelta(seconds=30), allow_private=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        origin = f"http://127.0.0.1:{server.server_port}"
        yield lambda method, path, **options: client.fetch(method, origin + path, {}, **options)
        await client.aclose()
        server.shutdown()


@pytest.mark.parametrize(
    ("method", "start"), [("GET", b"GET None"), ("PUT", b"PUT 0"), ("DELETE", b"DELETE None")]
)
async def test_any_method_follows_redirects_to_a_whole_body(fetch, method, start):
    target, response = await fetch(method, "/moved", max_bytes=60_000)
    assert (target.path, response.body) == ("/page", start + b" " + bytes(50_000))


async def test_a_head_has_no_body_and_a_body_may_end_with_its_connection(fetch):
    assert (await fetch("HEAD", "/page", max_bytes=10))[1].body == b""
    assert len((await fetch("GET", "/unmeasured", max_bytes=60_000))[1].body) == 50_009


@pytest.mark.parametrize(
    ("path", "limit", "cause"),
    [("/page", 1000, "over 1,000 bytes"), ("/broken", 60_000, "hung up")],
)
async def test_part_of_a_body_never_passes_for_the_whole(fetch, path, limit, cause):
    with pytest.raises(DeliveryError, match=cause):
        await fetch("GET", path, max_bytes=limit)


async def test_a_redirect_of_a_get_is_guarded_too():
    sent = []

    async def resolver(host):
        return ["1.1.1.1" if host == "public.example" else "127.0.0.1"]

    async def transport(request):
        sent.append(request.url)
        return Response(302, {"location": "https://inner.example/"})

    client = GuardedClient(timeout=timedelta(seconds=30), resolver=resolver, transport=transport)
    with pytest.raises(AddressRefusedError):
        await client.fetch("GET", "https://public.example/", {})
    assert sent == ["https://public.example/"]


async def test_credentials_follow_no_redirect_to_another_origin():
    hops, sent = ["/moved", "https://other.example/", "https://own.example/back"], []

    async def transport(request):
        sent.append(sorted(request.headers.keys() - {"host"}))
        return Response(302, {"location": hops.pop(0)}) if hops else Response(200)

    client = GuardedClient(timeout=timedelta(seconds=30), allow_private=True, transport=transport)
    await client.fetch("GET", "https://own.example/", {"accept": "*/*", "authorization": "a"})
    assert sent == [["accept", "authorization"]] * 2 + [["accept"]] * 2
