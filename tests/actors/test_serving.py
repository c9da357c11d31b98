import hashlib
import tomllib
from pathlib import Path

import pytest

from tests.actors.conftest import PUBLIC
from tests.actors.test_followers import SUPPLIER, crowd
from tests.support.internals import signed_headers

BROWSER = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"
MOUNTED = """
from fastapi import FastAPI

web = FastAPI()
web.get("/api/hello")(lambda: "hello")
web.add_middleware(federation.actor_routes)
"""


def pages(s, url):
    page = {"next": s.get(url).json()["first"]}
    while "next" in page:
        page = s.get(page["next"]).json()
        assert page["partOf"] == url
        yield page["orderedItems"]


async def test_discovery(start):
    s = await start(
        name="Tom & Jerry",
        summary="1 < 2\n\n<b>",
        icon="/me.png",
        fields={"Web": "https://a.test/"},
    )
    host = s.url.removeprefix("http://")
    for resource in (f"acct:blog@{host}", f"ACCT:Blog@{host}", f"@blog@{host}", s.blog.id, s.url):
        found = s.get("/.well-known/webfinger", resource=resource)
        assert found.headers["content-type"] == "application/jrd+json"
        assert found.headers["access-control-allow-origin"] == "*"
        assert found.json()["subject"] == f"acct:blog@{host}"
        assert [link["href"] for link in found.json()["links"]] == [
            f"{s.url}/ap/actors/blog",
            f"{s.url}/",
            f"{s.url}/me.png",
        ]
    wrong = {"": 400, "blog": 400, f"acct:nobody@{host}": 404, "acct:blog@else.test": 404}
    assert {r: s.get("/.well-known/webfinger", resource=r).status_code for r in wrong} == wrong

    actor = s.get(s.blog.id).json()
    assert (actor["name"], actor["summary"]) == ("Tom & Jerry", "<p>1 &lt; 2</p><p>&lt;b&gt;</p>")
    assert actor["icon"]["mediaType"] == "image/png"
    assert 'href="https://a.test/" rel="me"' in actor["attachment"][0]["value"]
    assert all(s.get(actor[part]).is_success for part in ("outbox", "followers", "following"))

    await s.blog.publish({"content": "Hi"})
    info = s.get(s.get("/.well-known/nodeinfo").json()["links"][0]["href"])
    assert "schema/2.1#" in info.headers["content-type"]
    assert info.json()["usage"] == {"users": {"total": 1}, "localPosts": 1}


async def test_nodeinfo_has_the_version_without_the_packages_metadata(start, monkeypatch):
    s = await start()
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    monkeypatch.setattr("importlib.metadata.Distribution.discover", lambda **_: iter(()))
    software = s.get("/ap/nodeinfo/2.1").json()["software"]
    assert software == {"name": project["name"], "version": project["version"]}


async def test_browsers_get_the_static_pages(start):
    s = await start(url="/about/")
    post = await s.blog.publish({"content": "Hi", "url": f"{s.url}/posts/안녕/"}, slug="안녕")
    assert s.get("/", BROWSER).text == "home"
    assert s.get(s.blog.id, BROWSER).headers["location"] == f"{s.url}/about/"
    sent_on = s.get(post["id"], BROWSER)
    assert sent_on.headers["location"] == f"{s.url}/posts/%EC%95%88%EB%85%95/"
    assert sent_on.headers["vary"] == "Accept"
    expected = {
        'application/ld+json; profile="https://www.w3.org/ns/activitystreams"': 200,
        "application/activity+json, text/html;q=0.1": 200,
        "text/html;q=0.1, application/json": 200,
        "*/*": 200,
        "*/*, text/html": 302,
        "text/html, application/activity+json": 302,
        "image/png, application/json;q=0": 406,
        "application/json;q=x": 406,
    }
    assert {accept: s.get(post["id"], accept).status_code for accept in expected} == expected


async def test_statuses_and_caching(start):
    s = await start()
    post = await s.blog.publish({"content": "Hi"})
    served = s.get(post["id"])
    assert served.json() == {"@context": served.json()["@context"], **post}
    assert served.headers["netlify-cdn-cache-control"] == "public, durable, s-maxage=60"
    assert s.http.head(post["id"]).status_code == 200
    await s.blog.delete(post["id"])
    gone = s.get(post["id"])
    assert (gone.status_code, gone.json()["type"]) == (410, "Tombstone")
    assert "content" not in gone.json()
    for path in ("/ap/x", "/ap/actors/nobody", "/ap/posts/none", "/ap/posts/" + "x" * 900):
        missing = s.get(path)
        assert (missing.status_code, missing.headers["cache-control"]) == (404, "private, no-store")
    assert s.http.post(s.blog.id).status_code == s.get("/ap/inbox").status_code == 405
    assert s.http.post("/ap/actors/nobody/inbox", json={}).status_code == 404
    assert s.http.post(f"{s.blog.id}/inbox", json={}).status_code == 401
    assert s.get(f"{s.blog.id}/followers", cursor="zz").status_code == 400


async def test_a_post_that_is_not_public_is_served_only_to_its_audience(start):
    s = await start(reactions=True)
    await s.followed_by(s.alice)
    carol = s.remote.account("carol")
    inner = await s.blog.publish({"content": "Inner"}, visibility="followers")
    direct = await s.blog.publish({"content": "Direct", "to": [s.bob.handle]})
    for post, reader in ((inner, s.alice), (direct, s.bob)):
        assert [a for a in (s.alice, s.bob, carol) if a.fetch(post["id"])] == [reader]
        for url in (post["id"], post["id"].replace("/posts/", "/reactions/")):
            assert s.get(url).status_code == s.get(url, BROWSER).status_code == 404
        signed = s.http.get(post["id"], headers=signed_headers(reader, "GET", post["id"], {}, b""))
        assert signed.headers["cache-control"] == "private, no-store"
        assert "netlify-cdn-cache-control" not in signed.headers
        await s.blog.delete(post["id"])
        assert s.get(post["id"]).status_code == 404
    assert s.get(f"{s.blog.id}/outbox").json()["totalItems"] == 0


async def test_the_outbox_is_paged_newest_first(start):
    s = await start()
    for day in range(1, 24):
        post = await s.blog.publish({"content": str(day), "published": f"2026-01-{day:02}"})
    await s.blog.delete(post["id"])
    assert s.get(f"{s.blog.id}/outbox").json()["totalItems"] == 22
    first, second = pages(s, f"{s.blog.id}/outbox")
    assert (len(first), first[0]["type"], first[0]["to"]) == (20, "Create", [PUBLIC])
    assert [int(item["object"]["content"]) for item in first + second] == [*range(22, 0, -1)]


async def test_followers_are_paged_and_synchronised(start):
    s = await start()
    await s.blog.import_followers(crowd(250, servers=2))
    url = f"{s.blog.id}/followers"
    assert s.get(url).json()["totalItems"] == 250
    listed = list(pages(s, url))
    assert [len(page) for page in listed] == [100, 100, 50]
    assert {i for page in listed for i in page} == {actor["id"] for actor in crowd(250, 2)}

    headers = []

    async def note(request):
        headers.append(request.headers.get("collection-synchronization"))
        return await s.remote(request)

    s.platform.runtime.stand_ins.update({"s0.test": note, "s1.test": note})
    await s.blog.publish({"content": "Hi"})
    await s.platform.settle()
    sent = dict(part.replace('"', "").split("=", 1) for part in headers[0].split(", "))
    ids, digest = s.get(sent["url"]).json()["orderedItems"], 0
    for follower in ids:
        digest ^= int.from_bytes(hashlib.sha256(follower.encode()).digest())
    assert (len(ids), f"{digest:064x}") == (125, sent["digest"])


async def test_hidden_followers_are_shown_only_to_their_own_server(start):
    s = await start(show_followers=False)
    await s.followed_by(s.alice)
    url = f"{s.blog.id}/followers"
    assert (s.get(url).json()["totalItems"], "first" in s.get(url).json()) == (1, False)
    assert s.get(url, cursor="0").status_code == 403
    partial = f"{url}?base-url=https%3A%2F%2Fremote.test%2F"
    assert s.get(partial).status_code == 401
    assert s.platform.remote_server("else.test").account("eve").fetch(partial) is None
    assert s.bob.fetch(partial)["orderedItems"] == [s.alice.id]


async def test_the_routes_mount_in_a_users_app_with_supplied_actors(start):
    paths = ["/api/*", "/.well-known/*", "/ap/*"]
    apps = {"web": {"app": "actors_app:web", "paths": paths}}
    s = await start(SUPPLIER + MOUNTED, sections={"apps": apps})
    assert s.get("/api/hello").json() == "hello"
    assert s.get("/ap/actors/ann").json()["name"] == "Ann"
    assert s.get("/ap/actors/zed").status_code == 404
    ann, ben = [await s.app.federation.find_actor(name) for name in ("ann", "ben")]
    follow = s.alice.follow("ann")
    await s.drain()
    post = await ann.publish({"content": "Hi"})
    await ben.publish({"content": "Unheard"})
    assert [(a["type"], a["actor"]) for a in await s.arrived()] == [
        ("Accept", ann.id),
        ("Create", ann.id),
    ]
    with pytest.raises(LookupError, match="ben has no post"):
        await ben.delete(post["id"])
    s.alice.send({"type": "Undo", "object": follow["id"]})
    assert await s.followers(ann) == set()
    assert await s.stored("ties") == []
