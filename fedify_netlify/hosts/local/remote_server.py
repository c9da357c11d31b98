"""A stand-in for another server of the fediverse. It lives in this process, and has no socket."""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Literal
from urllib.parse import parse_qsl

import httpx

from fedify_netlify.activitypub.activities import CONTEXT, id_of, origin_of_id
from fedify_netlify.activitypub.actors.sending.documents import ACTIVITY_JSON, with_context
from fedify_netlify.activitypub.actors.serving.negotiation import answer
from fedify_netlify.activitypub.shape import PUBLIC
from fedify_netlify.activitypub.signatures.key_pairs import generate_key_pair
from fedify_netlify.activitypub.signatures.scheme_names import CAVAGE
from fedify_netlify.activitypub.signatures.signers import default_signer
from fedify_netlify.activitypub.signatures.signing import SignedPost
from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.messages import new_id
from fedify_netlify.core.runtime import Clock
from fedify_netlify.errors import ServiceError
from fedify_netlify.http.addresses import parse_target
from fedify_netlify.http.messages import PinnedRequest, Refusal, Request, Response

Json = dict[str, Any]

# Making one takes longer than most tests do.
_key_pair = cache(generate_key_pair)


class RemoteServer:
    """Another server, from `platform.remote_server()`. It checks the signature of all that it gets.

    Its methods and those of its accounts are plain, and serve async and blocking tests alike.
    """

    host: str
    received: list[Json]
    """The activities that its inboxes have accepted, in order."""
    documents: dict[str, Json | None]
    """What it serves, by address. Change or add any. One that is None answers 410."""
    requests: int
    """How many requests have reached it, even while it was down."""
    demands_signed_fetches: bool
    """Set it to refuse unsigned GETs, as Mastodon's secure mode does."""

    def __init__(
        self, host: str, site: str, client: Callable[[], httpx.Client], clock: Clock
    ) -> None:
        if origin_of_id(f"https://{host}") != f"https://{host}" or ":" in host:
            raise ValueError('host is a name in lower case, such as "remote.test".')
        self.host = host
        self.received = []
        self.requests = 0
        self.demands_signed_fetches = False
        self._site = site
        self._client = client
        self._clock = clock
        self._accounts: dict[str, RemoteAccount] = {}
        self.documents = {}
        self._keys: dict[str, str] = {}
        self._down_until = 0.0
        self._down_status: int | None = None

    def account(self, name: str) -> "RemoteAccount":
        """The account of that name, which is made at the first call."""
        if name not in self._accounts:
            self._accounts[name] = RemoteAccount(self, name)
        return self._accounts[name]

    def go_down(self, duration: Duration | None = None, *, status: int | None = 502) -> None:
        """Answers all with `status`, or not at all, for that long on the platform's clock."""
        seconds = (
            float("inf") if duration is None else as_timedelta(duration, "duration").total_seconds()
        )
        self._down_until, self._down_status = self._clock.now() + seconds, status

    def come_back(self) -> None:
        """Ends `go_down` now."""
        self._down_until = 0

    async def __call__(self, sent: PinnedRequest) -> Response:
        self.requests += 1
        if self._clock.now() < self._down_until:
            if self._down_status is None:
                raise ConnectionRefusedError("the stand-in server is down")
            return Response(self._down_status)
        target = parse_target(sent.url)
        query = dict(parse_qsl(target.query[1:]))
        request = Request(
            sent.method,
            target.path,
            query,
            sent.headers,
            sent.body,
            raw_target=target.path + target.query,
        )
        try:
            return await self._respond(request)
        except Refusal as refusal:
            return Response(refusal.status, body=str(refusal).encode())

    async def _respond(self, request: Request) -> Response:
        if request.path == "/.well-known/webfinger":
            name = request.query.get("resource", "").removeprefix("acct:").partition("@")[0]
            account = self._document(f"https://{self.host}/users/{name}")
            link = {"rel": "self", "type": ACTIVITY_JSON, "href": account["id"]}
            return answer({"links": [link]}, "application/jrd+json")
        url = f"https://{self.host}{request.path}"
        if request.method == "GET":
            if self.demands_signed_fetches:
                await self._signer(request)
            return answer(with_context(self._document(url)), ACTIVITY_JSON)
        if request.path != "/inbox":
            self._document(url.removesuffix("/inbox"))
        activity = parse(request.body.decode())
        if await self._signer(request) != id_of(activity.get("actor")):
            raise Refusal(401, "the key is not the actor's")
        self.received.append(activity)
        return Response(202)

    def _document(self, url: str) -> Json:
        if document := self.documents.get(url):
            return document
        raise Refusal(410 if url in self.documents else 404, "there is nothing here")

    async def _signer(self, request: Request) -> str:
        from fedify_netlify.activitypub.signatures.public_keys import holds, load_public_key
        from fedify_netlify.activitypub.signatures.reading import read_claims

        claim = read_claims(request, f"https://{self.host}", time.time())[0]
        owner = claim.key_id.partition("#")[0]
        for is_fresh in (False, True):
            if is_fresh:
                actor = await asyncio.to_thread(self._fetch, owner, {})
                self._keys[owner] = actor["publicKey"]["publicKeyPem"] if actor else ""
            if (key := load_public_key(self._keys.get(owner, ""))) and holds(claim, key):
                return owner
        raise Refusal(401, "the signature is not that of the key")

    def _fetch(self, url: str, headers: Mapping[str, str]) -> Json | None:
        response = self._ask("GET", url, {"accept": ACTIVITY_JSON, **headers}, b"")
        return response.json() if response.is_success else None

    def _ask(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> httpx.Response:
        if not url.startswith(f"{self._site}/"):
            raise ValueError(f"A stand-in reaches only the local site, {self._site}, not {url}.")
        with self._client() as client:
            return client.request(method, url, headers=headers, content=body)


class RemoteAccount:
    """An account of a RemoteServer. Each action posts a signed activity, and returns it.

    An actor is given as an Actor, a name or an id, and a post as its mapping or its id. The site
    acts on what it was sent at the next `drain`.
    """

    id: str
    handle: str
    server: RemoteServer

    def __init__(self, server: RemoteServer, name: str) -> None:
        self.id = f"https://{server.host}/users/{name}"
        self.handle = f"@{name}@{server.host}"
        self.server = server
        server.documents[self.id] = {
            "id": self.id,
            "type": "Person",
            "preferredUsername": name,
            "name": name.title(),
            "inbox": f"{self.id}/inbox",
            "endpoints": {"sharedInbox": f"https://{server.host}/inbox"},
            "publicKey": {
                "id": f"{self.id}#main-key",
                "owner": self.id,
                "publicKeyPem": _key_pair().public_pem,
            },
        }

    def __repr__(self) -> str:
        return f"<RemoteAccount {self.handle}>"

    def follow(self, actor: Any) -> Json:
        return self.send({"type": "Follow", "object": self._actor_id(actor)})

    def block(self, actor: Any) -> Json:
        return self.send({"type": "Block", "object": self._actor_id(actor)})

    def like(self, post: Mapping[str, Any] | str) -> Json:
        return self.send({"type": "Like", "object": id_of(post)})

    def boost(self, post: Mapping[str, Any] | str) -> Json:
        return self.send({"type": "Announce", "object": id_of(post), "to": [PUBLIC]})

    def reply(self, post: Mapping[str, Any] | str, html: str, *, public: bool = True) -> Json:
        to = [PUBLIC if public else f"{self.id}/followers"]
        note = {"id": f"{self.id}/notes/{new_id()}", "type": "Note", "attributedTo": self.id}
        whole = {**note, "inReplyTo": id_of(post), "content": html, "to": to}
        self.server.documents[note["id"]] = whole
        return self.send({"type": "Create", "object": whole, "to": to})

    def undo(self, activity: Mapping[str, Any]) -> Json:
        """Takes back what another action returned: a reply by Delete, and all else by Undo."""
        if activity["type"] != "Create":
            return self.send({"type": "Undo", "object": activity})
        note_id = activity["object"]["id"]
        self.server.documents[note_id] = None
        return self.send({"type": "Delete", "object": {"id": note_id, "type": "Tombstone"}})

    def delete_account(self) -> Json:
        """From now on its document and its inbox answer 410."""
        self.server.documents[self.id] = None
        return self.send({"type": "Delete", "object": self.id, "to": [PUBLIC]})

    def send(self, activity: Mapping[str, Any]) -> Json:
        """Posts any activity to the site's shared inbox. Raises ServiceError if it is refused."""
        whole = {"@context": CONTEXT, "id": f"{self.id}#{new_id()}", "actor": self.id, **activity}
        url, body = f"{self.server._site}/ap/inbox", stringify(whole).encode()
        headers = self._signed("POST", url, {"content-type": ACTIVITY_JSON}, body)
        response = self.server._ask("POST", url, headers, body)
        if not response.is_success:
            raise ServiceError(
                f"{url} answered {response.status_code}: {response.text[:200].strip()}",
                status=response.status_code,
            )
        return whole

    def fetch(self, url: str) -> Json | None:
        """Gets one of the site's documents by a signed request. None if it is refused."""
        return self.server._fetch(url, self._signed("GET", url, {}, b""))

    def _actor_id(self, actor: Any) -> str:
        name = getattr(actor, "id", actor)
        if "://" in name:
            return str(name)
        site = self.server._site
        resource = f"acct:{name.lstrip('@').partition('@')[0]}@{site.partition('://')[2]}"
        found = self.server._fetch(f"{site}/.well-known/webfinger?resource={resource}", {})
        if found is None:
            raise ValueError(f"The site has no actor {name!r}. Declare it under `actors`.")
        return str(next(link["href"] for link in found["links"] if link["rel"] == "self"))

    def _signed(
        self, method: Literal["GET", "POST"], url: str, headers: Json, body: bytes
    ) -> dict[str, str]:
        key = f"{self.id}#main-key", _key_pair().private_jwk
        request = SignedPost(parse_target(url), headers, body, *key, default_signer(), method)
        # On a thread, since an async test's loop is running on this one.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, request.headers_in(CAVAGE)).result()
