"""Our inbox, with senders on a network in memory or on loopback."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import uvicorn

from fedify_netlify.activitypub.inbox.endpoint import MAX_BODY_BYTES
from fedify_netlify.activitypub.signatures.rsa_signing import sign
from fedify_netlify.activitypub.signatures.scheme_names import CAVAGE
from fedify_netlify.activitypub.signatures.signing import SignedPost
from fedify_netlify.http.addresses import parse_target
from fedify_netlify.http.messages import Request, Response
from fedify_netlify.http.serving import Service, asgi_app
from tests.support.federation import SITE, FakeNetwork, list_federation
from tests.support.fedify import key_pair
from tests.support.internals import fediverse_of

AS = "https://www.w3.org/ns/activitystreams"
HOME = "https://remote.example"
BOB = f"{HOME}/users/bob"
KEY_ID = f"{BOB}#main-key"


def document(members, content_type="application/activity+json"):
    return Response(200, {"content-type": content_type}, json.dumps(members).encode())


def person(actor=BOB, pair=None, **key_members):
    pem = (pair or key_pair()).public_pem
    key = {"id": f"{actor}#main-key", "owner": actor, "publicKeyPem": pem, **key_members}
    return {"id": actor, "type": "Person", "inbox": f"{actor}/inbox", "publicKey": key}


def sent(kind="Follow", actor=BOB, **members):
    return {"@context": AS, "id": f"{actor}/{kind}", "type": kind, "actor": actor, **members}


async def signed(body, scheme=CAVAGE, *, key_id=KEY_ID, pair=None, url=f"{SITE}/inbox", **options):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    target, jwk = parse_target(url), (pair or key_pair()).private_jwk
    post = SignedPost(target, {}, body, key_id, jwk, sign, options.pop("method", "POST"))
    headers = await post.headers_in(scheme, **options)
    return Request(
        post.method, target.path, {}, headers, body, raw_target=target.path + target.query
    )


class Rig:
    """A federation whose network has Bob on it."""

    def __init__(self, **options):
        self.network = FakeNetwork()
        self.federation = list_federation(host=self.network.host, **options)
        self.queue, self.kv = self.federation.queue, self.federation.kv
        self.serve(person())

    def serve(self, members, url=None):
        self.network.answers[url or members["id"]] = [document(members)]

    async def status(self, request, recipient=None):
        return (await fediverse_of(self.federation).inbox.receive(request, recipient)).status

    async def post(self, body, *arguments, **options):
        return await self.status(await signed(body, *arguments, **options))

    def enqueued(self):
        return [message["activity"] for message in self.queue.take()]

    async def stored(self):
        return [entry.key async for entry in self.kv.list()]


class _InboxService(Service):
    max_body_bytes = MAX_BODY_BYTES

    def __init__(self, federation, requests):
        self._federation, self._requests = federation, requests

    async def respond(self, request):
        self._requests.append(request)
        return await fediverse_of(self._federation).inbox.receive(request, "blog")

    def refuse(self, request, refusal):
        return Response(refusal.status)


@asynccontextmanager
async def served_inbox(**options):
    """Gives the origin, the federation and the list of requests. Every path is an inbox."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin, requests = f"http://127.0.0.1:{listener.getsockname()[1]}", []
        async with list_federation(base_url=origin, allow_private_address=True, **options) as site:
            app = asgi_app(_InboxService(site, requests))
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield origin, site, requests
            finally:
                server.should_exit = True
                await serving
