"""Serves a site's actors."""

import re
from collections.abc import Awaitable, Callable, MutableMapping
from importlib.resources import files
from typing import Any
from urllib.parse import quote, unquote

from fedify_netlify.activitypub.activities import origin_of_id
from fedify_netlify.activitypub.actors.actor import Actor
from fedify_netlify.activitypub.actors.addresses import PATHS, Addresses, is_slug
from fedify_netlify.activitypub.actors.directory import Directory
from fedify_netlify.activitypub.actors.errors import AddressChangedError
from fedify_netlify.activitypub.actors.sending import quotes
from fedify_netlify.activitypub.actors.sending.documents import (
    ACTIVITY_JSON,
    webfinger_document,
    with_context,
)
from fedify_netlify.activitypub.actors.serving import collections
from fedify_netlify.activitypub.actors.serving.negotiation import answer, caching, wanted
from fedify_netlify.activitypub.actors.stored.audience import is_public, reaches_followers
from fedify_netlify.activitypub.actors.stored.followers import web_url
from fedify_netlify.activitypub.actors.stored.home import Json
from fedify_netlify.activitypub.actors.stored.posts import (
    is_deleted,
    may_return_unseen,
    post_of_page,
    read_post,
)
from fedify_netlify.activitypub.inbox.endpoint import MAX_BODY_BYTES, InboxEndpoint
from fedify_netlify.core.version import VERSION
from fedify_netlify.generated.models.actor_records import PostRecord, ReactionsRecord
from fedify_netlify.http.messages import Refusal, Request, Response
from fedify_netlify.http.serving import AsgiApp, Service, asgi_app
from fedify_netlify.text.logs import get_logger

logger = get_logger()

_NODEINFO = "http://nodeinfo.diaspora.software/ns/schema/2.1"
_ACTOR_PATH = re.compile(r"/ap/actors/([^/]+)(?:/(inbox|outbox|followers|following|featured))?")
_POST_PATH = re.compile(r"/ap/(posts|reactions|quotes)/(.+)")
_MINUTE, _HOUR = 60, 3600


class Routes(Service):
    max_body_bytes = MAX_BODY_BYTES

    def __init__(self, directory: Directory, inbox: InboxEndpoint) -> None:
        self._directory = directory
        self._home = directory.home
        self._inbox = inbox

    async def respond(self, request: Request) -> Response:
        if not self._home.federates:
            raise Refusal(404, "previews do not federate")
        try:
            return await self._route(request)
        except AddressChangedError as error:
            logger.error("%s", error)
            raise Refusal(503, "the site's actors have not moved to this address yet") from None

    async def _route(self, request: Request) -> Response:
        path = request.path
        of_actor = _ACTOR_PATH.fullmatch(path)
        if path == "/ap/inbox" or (of_actor and of_actor[2] == "inbox"):
            name = (await self._actor(of_actor[1])).name if of_actor else None
            return await self._inbox.receive(request, name, origin=await self._former(request))
        if request.method not in ("GET", "HEAD"):
            return Response(405, {"allow": "GET, HEAD"})
        if of_actor:
            return await self._of_actor(request, await self._actor(of_actor[1]), of_actor[2])
        if of_post := _POST_PATH.fullmatch(path):
            serve = {"posts": self._post, "reactions": self._reactions, "quotes": self._stamp}
            return await serve[of_post[1]](request, of_post[2])
        if path == "/ap/comments.js":
            script = (files(__package__) / "comments.js").read_bytes()
            return Response(
                200, {"content-type": "text/javascript; charset=utf-8", **caching(_HOUR)}, script
            )
        if path == "/.well-known/webfinger":
            return await self._webfinger(request.query.get("resource", "").strip())
        if path == "/.well-known/nodeinfo":
            link = {"rel": _NODEINFO, "href": f"{self._home.origin()}/ap/nodeinfo/2.1"}
            return answer({"links": [link]}, "application/jrd+json", shared_seconds=_HOUR)
        if path == "/ap/nodeinfo/2.1":
            return await self._nodeinfo()
        raise Refusal(404, "there is nothing here")

    def refuse(self, request: Request, refusal: Refusal) -> Response:
        return answer({"error": str(refusal)}, "application/json", status=refusal.status)

    async def _former(self, request: Request) -> str | None:
        """The origin that it was sent to, if other servers knew the site by that one earlier."""
        return await self._former_at(request.headers.get("host", ""))

    async def _former_at(self, host: str) -> str | None:
        if host.lower() in ("", self._home.urls.host):
            return None
        await self._home.known_address()
        return next((o for o in self._home.urls.former if Addresses(o).host == host.lower()), None)

    async def _actor(self, name: str | None) -> Actor:
        if actor := await self._directory.find(name):
            return actor
        raise Refusal(404, "there is no such actor")

    async def _of_actor(self, request: Request, actor: Actor, part: str | None) -> Response:
        if redirect := self._for_browser(request, actor._profile.url):
            return redirect
        if former := await self._former(request):
            if part:
                # Not an empty list, on whose word a server would drop its followers.
                raise Refusal(404, "the actor's collections are at its present address")
            document = await actor._public_profile.former_document(former)
            return answer(with_context(document), ACTIVITY_JSON, shared_seconds=_MINUTE)
        cursor = request.query.get("cursor")
        if part == "followers" and "base-url" in request.query:
            return await self._synchronisation(request, actor)
        if part in ("followers", "following"):
            document = await collections.accounts(actor, part, cursor)
        elif part == "outbox":
            document = await collections.outbox(actor, cursor)
        elif part == "featured":
            document = await collections.featured(actor)
        else:
            document = await actor._public_profile.document()
        return answer(with_context(document), ACTIVITY_JSON, shared_seconds=_MINUTE)

    async def _synchronisation(self, request: Request, actor: Actor) -> Response:
        origin = origin_of_id(request.query["base-url"])
        if origin is None:
            raise Refusal(400, "base-url is a server's origin, such as https://example.com/")
        if not actor._profile.show_followers:
            signer = await self._inbox.signer_of(request, recipient=actor.name)
            if origin_of_id(signer or "") != origin:
                raise Refusal(401, "only that server may list its followers, by a signed request")
        return answer(with_context(await collections.followers_at(actor, origin)), ACTIVITY_JSON)

    async def _post(self, request: Request, slug: str) -> Response:
        own_slug, record, author = await self._stored(slug, even_deleted=True)
        if may_return_unseen(self._home, record):
            # A Tombstone would make a server forget the post for good.
            raise Refusal(404, "there is no such post")
        public = is_public(record.object)
        if public and own_slug != slug:
            return Response(302, {"location": record.object["id"], **caching(_MINUTE)})
        if not public and not await self._is_addressee(request, record, author):
            raise Refusal(404, "there is no such post")
        status, seconds = 410 if is_deleted(record) else 200, _MINUTE if public else 0
        if public and status == 200:
            page = _page_of(record.object) or author._profile.url
            if redirect := self._for_browser(request, page):
                return redirect
        document = with_context(record.object)
        return answer(document, ACTIVITY_JSON, status=status, shared_seconds=seconds)

    async def _reactions(self, request: Request, slug: str) -> Response:
        slug, record, author = await self._stored(slug)
        if is_deleted(record) or not is_public(record.object) or not author._profile.reactions:
            raise Refusal(404, "there is no such post")
        kept = ReactionsRecord(version=1, reactions=await author._shown_reactions(slug))
        return answer(kept, "application/json", shared_seconds=_MINUTE)

    async def _stamp(self, request: Request, slug: str) -> Response:
        _, record, author = await self._stored(slug, even_deleted=True)
        quoter, quote_id = request.query.get("by", ""), request.query.get("in", "")
        if not await author._lets_quote(record, quoter, quote_id):
            raise Refusal(404, "there is no consent to this quote")
        document = quotes.stamp(record.object, quoter, quote_id)
        return answer(with_context(document), ACTIVITY_JSON)

    async def _stored(
        self, slug: str, *, even_deleted: bool = False
    ) -> tuple[str, PostRecord, Actor]:
        """By its own slug, or by that of its renamed page."""
        record = await read_post(self._home, slug) if is_slug(slug) and even_deleted else None
        if record is None and is_slug(slug):
            slug, record = await post_of_page(self._home, slug)
        if record and (author := await self._directory.find(record.actor)):
            return slug, record, author
        raise Refusal(404, "there is no such post")

    async def _is_addressee(self, request: Request, record: PostRecord, author: Actor) -> bool:
        origin = await self._former(request)
        signer = await self._inbox.signer_of(request, origin=origin, recipient=author.name)
        if signer is None or await author._refuses(signer):
            return False
        if signer in record.recipients:
            return True
        follower = await author._followers.get(signer)
        return bool(reaches_followers(record.object) and follower and follower.approved)

    def _for_browser(self, request: Request, page: str) -> Response | None:
        form = wanted(request.headers.get("accept", ""))
        if form is None:
            raise Refusal(406, f"ask for {ACTIVITY_JSON}")
        location = quote(self._home.urls.absolute(page), safe="%/:?#[]@!$&'()*+,;=")
        if form == "json" or is_served(location.removeprefix(self._home.origin())):
            return None
        return Response(302, {"location": location, **caching(_MINUTE)})

    async def _webfinger(self, resource: str) -> Response:
        is_url = resource.lower().startswith(("http://", "https://"))
        former = await self._former_at(
            resource.split("/")[2] if is_url else resource.rpartition("@")[2]
        )
        urls = Addresses(former or self._home.origin())
        if is_url:
            pages = {urls.absolute(a._profile.url): n for n, a in self._directory.listed.items()}
            name = urls.name_in(resource) or pages.get(resource) or pages.get(f"{resource}/")
        else:
            user, _, host = resource.lower().removeprefix("acct:").lstrip("@").rpartition("@")
            if not user or not host:
                raise Refusal(400, "give a resource, as in ?resource=acct:name@host")
            scheme = urls.origin.partition(":")[0]
            name = unquote(user) if origin_of_id(f"{scheme}://{host}") == urls.origin else None
        actor = await self._actor(name)
        document = webfinger_document(urls, actor.name, actor._profile)
        return answer(document, "application/jrd+json", shared_seconds=_MINUTE)

    async def _nodeinfo(self) -> Response:
        names = {key[0] for key in await self._home.keys_under(("keys",))}
        usage = {
            "users": {"total": len(names | {*self._directory.listed})},
            "localPosts": len(await self._home.keys_under(("outbox",))),
        }
        document = {
            "version": "2.1",
            "software": {"name": "fedify-netlify", "version": VERSION},
            "protocols": ["activitypub"],
            "services": {"inbound": [], "outbound": []},
            "openRegistrations": False,
            "usage": usage,
            "metadata": {},
        }
        return answer(document, f'application/json; profile="{_NODEINFO}#"', shared_seconds=_HOUR)


def is_served(path: str) -> bool:
    return any(path.startswith(own[:-1]) if own[-1] == "*" else path == own for own in PATHS)


def in_front_of(app: AsgiApp | None, routes: Routes) -> AsgiApp:
    ours = asgi_app(routes)

    async def both(
        scope: MutableMapping[str, Any],
        receive: Callable[[], Awaitable[Any]],
        send: Callable[[Any], Awaitable[None]],
    ) -> None:
        is_ours = scope["type"] == "http" and is_served(scope["path"])
        await (app if app and not is_ours else ours)(scope, receive, send)

    return both


def _page_of(post: Json) -> str | None:
    url = post.get("url")
    return web_url(url.get("href") if isinstance(url, dict) else url)
