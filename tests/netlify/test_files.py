"""`site.files`, against Netlify's Blobs server."""

import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fedify_netlify import Runtime, blocking, get_store, load
from fedify_netlify.backends.netlify.files import STORE, Files
from fedify_netlify.errors import ServiceError
from tests.support.project import Project

NAMES = ["..", "../a", "/a", "a//b/", "%2F", "a?b#c", " ", "A", "a", "a/b", "\0\r\n", "é😀"]


@pytest.fixture
def root(tmp_path):
    Project(tmp_path).configure()
    return tmp_path


@pytest.fixture(params=["edge", "api"])
async def files(request, root, netlify):
    if request.param == "edge":
        files = load(root, runtime=netlify.runtime).files
    else:
        files = Files(get_store(STORE, **netlify.api_credentials))
    yield files
    await files.aclose()
    async with get_store(STORE, runtime=netlify.runtime) as blobs:
        async for blob in blobs.list():
            await blobs.delete(blob.key)


async def test_a_file_comes_back_whole_and_in_chunks(files):
    data = random.Random(0).randbytes(1_000_000)
    await files.put("a.bin", data, content_type="image/png")
    file, info = await files.get("a.bin"), await files.info("a.bin")
    assert (file.data, file.content_type, info.size) == (data, "image/png", len(data))
    chunks = [chunk async for chunk in files.stream("a.bin")]
    assert (b"".join(chunks), len(chunks)) == (data, 4)
    await files.delete("a.bin")
    assert await files.get("a.bin") is None


# Netlify's local server lists only at the edge.
@pytest.mark.parametrize("files", ["edge"], indirect=True)
async def test_every_name_is_its_own_file(files):
    for name in NAMES:
        await files.put(name, name)
    assert [(await files.get(name)).data.decode() for name in NAMES] == NAMES
    for prefix in ("", "a", "a/", "a//b", "é", "..", "b"):
        listed = sorted([name async for name in files.list(prefix)])
        assert listed == sorted(name for name in NAMES if name.startswith(prefix))


@pytest.mark.parametrize("name", ["", "a" * 449, "\ud800"], ids=["empty", "long", "surrogate"])
async def test_a_name_that_cannot_be_stored_is_refused_and_never_found(files, name):
    with pytest.raises(ValueError, match="1 to 448 bytes"):
        await files.put(name, b"")
    assert [await files.get(name), await files.info(name), await files.delete(name)] == [None] * 3
    for missing in (name, "missing"):
        with pytest.raises(FileNotFoundError):
            await anext(files.stream(missing))


async def test_a_type_is_guessed_or_checked(files):
    for name, data, kind in (
        ("a.png", b"", "image/png"),
        ("a.html", "é", "text/html; charset=utf-8"),
        ("a.svg.gz", b"", "application/octet-stream"),
        ("data:text/html,a", b"", "application/octet-stream"),
    ):
        await files.put(name, data)
        assert (await files.info(name)).content_type == kind
    for kind in ("text/plain\r\nset-cookie: a=b", "image/png;a=b,text/html"):
        with pytest.raises(ValueError, match="media type"):
            await files.put("a", b"", content_type=kind)


def test_blocking_and_in_a_preview(root, netlify):
    environ = netlify.environ | {"CONTEXT": "deploy-preview"}
    with (
        blocking.load(root, runtime=netlify.runtime) as live,
        blocking.load(root, runtime=Runtime(environ=environ)) as preview,
    ):
        preview.files.put("a", b"draft", replace=False)
        with pytest.raises(FileExistsError):
            preview.files.put("a", b"other", replace=False)
        assert list(preview.files.stream("a")) == [b"draft"]
        assert list(live.files.list()) == []


async def test_a_stream_begins_before_its_end_and_says_if_it_breaks_off():
    has_begun = threading.Event()

    class Half(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 600000\r\n\r\n" + bytes(300_000))
            has_begun.wait(30)

    with ThreadingHTTPServer(("127.0.0.1", 0), Half) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        chunks = Files(get_store(STORE, site_id="s", token="t", edge_url=url)).stream("a")
        assert await anext(chunks)
        has_begun.set()
        with pytest.raises(ServiceError, match="broke off"):
            await anext(chunks)
