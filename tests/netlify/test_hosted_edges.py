"""What Netlify's edge does in front of the servers that run here."""

import httpx
import pytest

from fedify_netlify import AsyncWorkloadsClient, NetlifyBlobsKvStore, Runtime, get_store


@pytest.mark.fault("L8")
@pytest.mark.parametrize("weak", ['W/"{}"', 'W/"{}-df"'])
async def test_update_works_when_the_edge_weakens_an_etag(netlify, weak):
    class CompressingEdge(httpx.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            response = await super().handle_async_request(request)
            if request.method == "GET" and "etag" in response.headers:
                response.headers["etag"] = weak.format(response.headers["etag"].strip('"'))
            return response

    async with CompressingEdge() as edge:
        runtime = Runtime(environ=netlify.environ, transport=edge)
        writer, updater = (NetlifyBlobsKvStore(get_store("edge", runtime=runtime)) for _ in "ab")
        await writer.set(("large",), "x" * 2000)
        assert await updater.update(("large",), lambda text: text + "y") == "x" * 2000 + "y"


@pytest.mark.fault("D2")
@pytest.mark.parametrize(
    ("status", "headers", "cause"),
    [
        (401, {"content-type": "text/html"}, "the site is private"),
        (302, {"location": "https://app.netlify.com/edge-access"}, "the site is private"),
        (404, {}, "no Async Workloads router"),
        (200, {"content-type": "text/html"}, "no Async Workloads router"),
    ],
)
async def test_a_private_site_or_a_missing_router_is_named(netlify, status, headers, cause):
    netlify.fault("router", status=status, headers=headers)
    async with AsyncWorkloadsClient(runtime=netlify.runtime) as client:
        result = await client.send("event")
    assert (result.send_status, cause in result.reason) == ("refused", True)
    assert "is the site's key" not in result.reason


@pytest.mark.fault("D2")
async def test_only_the_routers_own_refusal_blames_the_key(netlify):
    async with AsyncWorkloadsClient(api_key="wrong", runtime=netlify.runtime) as client:
        assert "is the site's key" in (await client.send("event")).reason
