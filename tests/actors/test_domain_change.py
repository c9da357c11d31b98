"""One store, deployed first at old.test and then at new.test. Both names reach the platform."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import pytest

from fedify_netlify import load, operations
from fedify_netlify.activitypub.actors.stored import keys
from fedify_netlify.hosts.local.remote_server import RemoteServer
from fedify_netlify.http.messages import Response
from fedify_netlify.operations.doctor.actors import check_actors
from fedify_netlify.testing import LocalPlatform
from tests.actors.conftest import one_key
from tests.actors.test_feeds import rss

OLD, NEW = "https://old.test", "https://new.test"
OLD_ID, NEW_ID = (f"{origin}/ap/actors/blog" for origin in (OLD, NEW))

pytestmark = pytest.mark.fault("F10")


@pytest.fixture
def deployed(project, monkeypatch):
    monkeypatch.setattr(keys, "generate_key_pair", one_key)
    project.write("netlify.toml", '[build]\npublish = "public"\n')

    @asynccontextmanager
    async def deployed(url, pages=None):
        blog = {"feed": "/feed.xml", "reactions": True}
        project.configure(site={"url": url}, actors={"blog": blog})
        async with LocalPlatform(load(), directory=project.root / "state") as platform:
            yield at_both_names(platform, project, pages or url)

    return deployed


def at_both_names(platform, project, pages):
    def ask(method, url, headers, body=b""):
        parts = urlsplit(url)
        with platform.client() as client:
            path = url.removeprefix(f"https://{parts.netloc}")
            headers = {**headers, "host": parts.netloc}
            return client.request(method, path, headers=headers, content=body)

    async def forward(sent):
        answer = await asyncio.to_thread(ask, sent.method, sent.url, {})
        return Response(answer.status_code, dict(answer.headers), answer.content)

    def client():
        def send(request):
            return ask(request.method, str(request.url), request.headers, request.content)

        return httpx.Client(transport=httpx.MockTransport(send))

    # A stand-in knows the site by one origin, so two of them play the one server.
    remote = platform.remote_server()
    knowing = {o: RemoteServer(remote.host, o, client, platform.clock) for o in (OLD, NEW)}
    for server in knowing.values():
        server.received, server.documents = remote.received, remote.documents

    async def answer_remotely(sent):
        signature = sent.headers.get("signature", "") + sent.headers.get("signature-input", "")
        return await knowing[NEW if NEW in signature else OLD](sent)

    async def told():
        await platform.drain()
        taken, remote.received[:] = remote.received[:], []
        return taken

    async def deploy(texts):
        posts = [(day, f"Day {day}", text) for day, text in enumerate(texts, 1)]
        project.write("public/feed.xml", rss(posts[::-1]).replace("/posts/", f"{pages}/posts/"))
        await operations.fire_trigger(platform.site, "deploy-succeeded", {})
        return await told()

    def to(origin, name):
        """An account whose server knows the site by that origin."""
        return knowing[origin].account(name)

    async def change(*words):
        return await asyncio.to_thread(project.run, "actors", "change-domain", *words)

    def get(url):
        return ask("GET", url, {"accept": "application/activity+json"})

    stand_ins = {"old.test": forward, "new.test": forward, remote.host: answer_remotely}
    platform.runtime.stand_ins.update(stand_ins)
    blog = platform.site.actors["blog"]
    return SimpleNamespace(
        platform=platform, blog=blog, told=told, deploy=deploy, to=to, change=change, get=get
    )


TEXTS = ["Archived", '<a href="/about/">Announced</a>']


async def begin(deployed):
    async with deployed(OLD) as s:
        await s.deploy(TEXTS[:1])
        follows = [s.to(OLD, name).follow(OLD_ID) for name in ("alice", "bob")]
        await s.told()
        [create] = await s.deploy(TEXTS)
        await s.blog.follow(s.to(OLD, "carol").handle)
        s.to(OLD, "alice").reply(create["object"], "Before")
        await s.told()
        assert "already" in (await s.change("old.test", "--yes")).err
        assert "primary domain" in (await s.change("new.test", "--yes")).err
    return follows, create["object"]


async def test_the_actors_move_only_by_the_command_and_keep_their_posts(deployed):
    (alices, bobs), post = await begin(deployed)
    async with deployed(NEW) as s:
        assert await s.deploy(TEXTS) == []
        [letter] = s.platform.dead_letters
        assert f"actors change-domain {NEW}" in str(letter)
        assert [check.status for check in await check_actors(s.platform.site, 60)] == ["failed"]
        assert (s.get(NEW_ID).status_code, "movedTo" in s.get(OLD_ID).json()) == (503, False)
        s.to(OLD, "bob").reply(post, "Meanwhile")

        preview = await s.change("new.test")
        assert "@blog@old.test becomes @blog@new.test, with 2 followers" in preview.out
        assert (await s.told(), s.get(NEW_ID).status_code) == ([], 503)
        assert (await s.change("new.test", "--yes", "--json")).json()["done"] is True

        update, move, profile = await s.told()
        assert (update["object"]["id"], update["object"]["movedTo"]) == (OLD_ID, NEW_ID)
        assert (move["actor"], move["object"], move["target"]) == (OLD_ID, OLD_ID, NEW_ID)
        assert profile["object"]["alsoKnownAs"] == s.get(NEW_ID).json()["alsoKnownAs"] == [OLD_ID]
        for origin, actor_id in ((OLD, OLD_ID), (NEW, NEW_ID)):
            found = s.get(f"{origin}/.well-known/webfinger?resource=acct:blog@{origin[8:]}").json()
            assert found["links"][0]["href"] == s.get(actor_id).json()["id"] == actor_id
        assert [check.status for check in await check_actors(s.platform.site, 60)] == ["ok"]

        # As Mastodon does: it follows the new id, and then leaves the old one. Bob only leaves.
        s.to(NEW, "alice").follow(NEW_ID)
        s.to(OLD, "alice").undo(alices), s.to(OLD, "bob").undo(bobs)
        s.to(OLD, "dan").follow(OLD_ID)
        answers = {(a["type"], a["actor"]) for a in await s.told()}
        assert answers == {("Accept", NEW_ID), ("Reject", OLD_ID)}
        assert [follower.handle async for follower in s.blog.followers()] == ["@alice@remote.test"]

        s.to(OLD, "alice").reply(post, "After"), s.to(OLD, "alice").like(post)
        await s.told()
        thread = s.get(f"{NEW}/ap/reactions/p2").json()["reactions"]
        assert [r.get("content") for r in thread] == ["Before", "Meanwhile", "After", None]
        assert s.get(post["id"]).json()["url"] == f"{NEW}/posts/p2/"

        edit, create = await s.deploy(["Archived", "Edited", "New"])
        assert (edit["actor"], edit["object"]["id"], edit["cc"]) == (OLD_ID, post["id"], post["cc"])
        assert (create["actor"], create["object"]["id"]) == (NEW_ID, f"{NEW}/ap/posts/p3")
        await s.blog.update(post["id"], {"name": "Renamed"}), await s.blog.delete(post["id"])
        await s.blog.unfollow(s.to(OLD, "carol").handle)
        assert sorted((a["type"], a["actor"]) for a in await s.told()) == [
            (kind, OLD_ID) for kind in ("Delete", "Undo", "Update")
        ]
        assert (await s.change("new.test", "--yes")).status == 0
        assert [a["type"] for a in await s.told()] == ["Update", "Move"]
        assert len(s.platform.dead_letters) == 1


async def test_the_command_checks_both_addresses_and_the_pages_can_move_alone(deployed):
    await begin(deployed)
    async with deployed(OLD, pages=NEW) as s:
        assert await s.deploy(TEXTS) == []
        assert s.get(f"{OLD}/ap/posts/p2").json()["url"] == f"{NEW}/posts/p2/"

    async def missing(sent):
        return Response(404)

    async def redirect(sent):
        return Response(301, {"location": sent.url.replace(OLD, NEW)})

    async with deployed(NEW) as s:
        stand_ins = s.platform.runtime.stand_ins
        stand_ins["new.test"], site = missing, stand_ins["new.test"]
        assert "Deploy the site" in (await s.change(NEW, "--yes")).err
        stand_ins |= {"new.test": site, "old.test": redirect}
        refused = await s.change(NEW, "--yes")
        assert (refused.status, f"{OLD} redirects to {NEW}" in refused.err) == (1, True)
        assert (await s.change("no domain", "--yes")).status == 2
        assert (await s.told(), s.get(NEW_ID).status_code) == ([], 503)
        assert (await s.change(NEW, "--yes", "--old-is-gone")).status == 0
        assert s.get(NEW_ID).status_code == 200


async def test_an_answer_from_before_the_change_is_edited_in_its_place(deployed):
    _, post = await begin(deployed)
    async with deployed(OLD) as s:
        answer = await s.blog.publish({"content": "Thnaks", "inReplyTo": post["id"]})
    async with deployed(NEW) as s:
        await s.change(NEW, "--yes")
        await s.blog.update(answer["id"], {"content": "Thanks"})
        assert [r["content"] for r in await s.blog.reactions(post["id"])] == ["Before", "Thanks"]


async def test_a_block_after_the_change_rejects_the_follow_of_the_old_id_too(deployed):
    await begin(deployed)
    async with deployed(NEW) as s:
        await s.change(NEW, "--yes")
        await s.told()
        await s.blog.block(s.to(OLD, "bob").id)
        assert OLD_ID in [a["actor"] for a in await s.told() if a["type"] == "Reject"]
