import asyncio

import pytest

from fedify_netlify import MemoryKvStore, load
from fedify_netlify.errors import ConfigError
from fedify_netlify.federation.actors import AddressChangedError
from fedify_netlify.generated.models import actor_records, actor_reports
from tests.actors.conftest import note
from tests.actors.test_feeds import rss
from tests.support.federation import list_federation


async def following(s):
    await s.drain()
    return [account.id async for account in s.blog.following()]


async def test_following_an_account_through_its_move(start):
    s = await start()
    await s.blog.follow(s.alice.handle)
    [follow] = await s.arrived()
    s.bob.send({"type": "Accept", "object": follow})
    assert await following(s) == []
    s.alice.send({"type": "Accept", "object": follow["id"]})
    assert await following(s) == [s.alice.id]
    assert s.get(s.get(f"{s.blog.id}/following").json()["first"]).json()["orderedItems"] == [
        s.alice.id
    ]

    move = {"type": "Move", "object": s.alice.id, "target": s.bob.id}
    s.alice.send(move)
    assert await s.types() == []
    s.remote.documents[s.bob.id]["alsoKnownAs"] = [s.alice.id]
    s.alice.send(move)
    new, undo = await s.arrived()
    assert (new["object"], undo["object"]["id"]) == (s.bob.id, follow["id"])
    s.bob.send({"type": "Accept", "object": new})
    assert await following(s) == [s.bob.id]
    s.bob.send({"type": "Reject", "object": new})
    assert (await following(s), await s.blog.unfollow(s.bob.handle)) == ([], False)


async def test_a_follower_that_moves_gets_the_posts_at_its_new_account(start):
    s = await start(follows="manual", blocked=["bad.test"])
    server = s.platform.remote_server("new.test")
    new, blocked = server.account("alice"), s.platform.remote_server("bad.test").account("alice")
    s.alice.follow("blog")
    await s.drain()
    await s.blog.approve(s.alice.id)
    blocked.server.documents[blocked.id]["alsoKnownAs"] = [s.alice.id]
    for target in (new, blocked):
        s.alice.send({"type": "Move", "object": s.alice.id, "target": target.id})
    assert await s.followers() == {s.alice.id}

    server.documents[new.id]["alsoKnownAs"] = [s.alice.id, s.bob.id]
    s.bob.send({"type": "Move", "object": s.bob.id, "target": new.id})
    assert await s.followers() == {s.alice.id}
    s.alice.send({"type": "Move", "object": s.alice.id, "target": new.id})
    assert await s.followers() == {new.id}
    await s.blog.publish({"content": "Hi"})
    assert (await s.types(server), await s.types()) == (["Create"], ["Accept"])
    # Its new server asks for itself, and needs no second approval.
    await s.followed_by(new)


async def test_likes_and_boosts_and_their_undos(start):
    s = await start()
    fans = s.platform.remote_server("fans.test")
    await s.followed_by(fans.account("fan"))
    post = note(s.alice)["id"]
    await s.blog.like(post), await s.blog.boost(post)
    assert [await s.blog.unlike(post), await s.blog.unboost(post), await s.blog.unlike(post)] == [
        True,
        True,
        False,
    ]
    like, boost, *undos = await s.arrived()
    assert [undo["object"]["id"] for undo in undos] == [like["id"], boost["id"]]
    assert (like["object"], await s.types(fans)) == (post, ["Announce", "Undo"])
    with pytest.raises(ValueError, match="Only a public"):
        await s.blog.boost(note(s.alice, to=[s.blog.id])["id"])


async def test_moving_in_and_out(start):
    s = await start(aliases=["@bob@remote.test"])
    await s.blog.announce_profile()
    assert s.get(s.blog.id).json()["alsoKnownAs"] == [s.bob.id]
    await s.followed_by(s.alice)
    with pytest.raises(ValueError, match="does not list"):
        await s.blog.move_to(s.bob.handle)
    s.remote.documents[s.bob.id]["alsoKnownAs"] = s.blog.id
    await s.blog.move_to(s.bob.handle)
    update, move = await s.arrived()
    assert (update["object"]["movedTo"], move["object"], move["target"]) == (
        s.bob.id,
        s.blog.id,
        s.bob.id,
    )
    s.remote.account("carol").follow("blog")
    assert await s.types() == ["Reject"]


async def test_only_public_posts_are_pinned_or_quoted(start):
    s = await start(quotes=True, pinned=["inner", "hi", "none"])
    post = await s.blog.publish({"content": "Hi"}, slug="hi")
    inner = await s.blog.publish({"content": "Inner"}, slug="inner", visibility="followers")
    assert s.get(s.get(s.blog.id).json()["featured"]).json()["orderedItems"] == [post]
    quote = f"{s.alice.id}/notes/1"
    for quoted, quoting in ((post, quote), (inner, quote), (post, "https://else.test/1")):
        s.alice.send({"type": "QuoteRequest", "object": quoted["id"], "instrument": quoting})
    accept, *rejects = await s.arrived()
    assert [reject["type"] for reject in rejects] == ["Reject"] * 2
    stamp = s.get(accept["result"]).json()
    assert (stamp["id"], stamp["interactingObject"], stamp["interactionTarget"]) == (
        accept["result"],
        quote,
        post["id"],
    )
    await s.blog.block(s.alice.id)
    assert s.get(accept["result"]).status_code == 404


@pytest.mark.fault("F10")
@pytest.mark.parametrize("is_recorded", [True, False], ids=["recorded", "only in its posts"])
async def test_a_change_of_domain_is_refused_with_its_remedy(start, is_recorded):
    kv = MemoryKvStore()

    def blog_at(url):
        return list_federation(base_url=url, actors={"blog": {}}, actor_store=kv).actors["blog"]

    await blog_at("https://old.example").publish({"content": "Hi"})
    if not is_recorded:
        await kv.delete(("fedify-netlify", "actors", "address"))
    moved = blog_at("https://new.example")
    for call in (moved.sync_feed("/feed.xml"), moved.publish({}), moved.announce_profile()):
        with pytest.raises(AddressChangedError, match=r'site: \{url: "https://old.example"\}'):
            await call
    await blog_at("https://old.example").publish({"content": "Still here"})


async def test_the_commands(start, project):
    s = await start(follows="manual", reactions="approve", feed="/feed.xml")

    async def run(*words, status=0):
        await s.drain()
        outcome = await asyncio.to_thread(project.run, "actors", *words)
        assert outcome.status == status, outcome.err
        return outcome

    s.alice.follow("blog")
    assert s.alice.handle in (await run("requests")).out
    await run("approve", s.alice.handle)
    assert "1 followers, 0 requests" in (await run("list")).out
    post = (await run("publish", "1 < 2", "--json")).json()["id"]
    assert (await run("posts", "--json")).json()["items"][0]["content"] == "<p>1 &lt; 2</p>"
    reply = note(s.alice, inReplyTo=post, content="Hi\u202e there", summary="CW")
    assert "  CW: Hi\\u202e there" in (await run("notifications")).lines
    assert "held" in (await run("reactions", post.rpartition("/")[2])).out
    await run("approve-reaction", post, reply["id"])
    await run("reply", reply["id"], "Thanks")
    assert len(await s.blog.reactions(post)) == 2
    await run("block", "spam.test")
    for words, report, length in [
        (["list"], actor_reports.ActorsReport, 1),
        (["posts"], actor_reports.PostsReport, 2),
        (["reactions", post], actor_records.ReactionsReport, 2),
        (["notifications"], actor_records.NotificationsReport, 2),
        (["followers"], actor_reports.AccountsReport, 1),
        (["requests"], actor_reports.AccountsReport, 0),
        (["blocked"], actor_reports.BlockedReport, 1),
    ]:
        printed = (await run(*words, "--json")).json()
        assert len(report.from_wire(printed).items) == length
    assert (await run("unfollow", s.bob.id, "--json", status=1)).json() == {"done": False}
    assert (await run("blocked")).lines == ["spam.test"]
    await run("unblock", "other.test", status=1)
    await run("delete", "none", status=1)
    await run("block", "*", status=2)
    assert "answered 404" in (await run("sync-feed", status=1)).err
    project.write("public/feed.xml", rss([(1, "One", "Text")]))
    assert (await run("sync-feed", "--json")).json()["archived"] == [f"{s.url}/ap/posts/p1"]
    assert (await run("sync-feed")).lines == ["Nothing is new."]
    assert "--yes" in (await run("move-to", s.bob.handle, status=2)).err


async def test_typed_text_gets_its_mentions_links_and_hashtags(start, project):
    s = await start()
    await s.followed_by(s.bob)
    text = f"Hi {s.alice.handle}, see <https://a.test/x_(y)?a=1&b=@c@d.test#e>. #tea #1 me@x.test"
    await asyncio.to_thread(project.run, "actors", "publish", text, "--visibility", "direct")
    [create] = await s.arrived()
    post, link = create["object"], "https://a.test/x_(y)?a=1&amp;b=@c@d.test#e"
    assert (post["to"], post["cc"]) == ([s.alice.id], [])
    assert [tag["name"] for tag in post["tag"]] == [s.alice.handle, "#tea"]
    assert f'see &lt;<a href="{link}">{link}</a>&gt;. #tea' in post["content"]

    parent = note(s.alice)
    await s.drain()
    await asyncio.to_thread(project.run, "actors", "reply", parent["id"], f"{s.alice.handle} Yes")
    assert {len(create["object"]["tag"]) for create in await s.arrived()} == {1}


async def test_an_answer_does_not_publish_a_parent_that_it_was_given_whole(start):
    s = await start()
    message = note(s.alice, to=[s.blog.id], content="Secret")
    await s.drain()
    answer = await s.blog.publish({"content": "Yes", "inReplyTo": message}, visibility="public")
    assert s.get(answer["id"]).json()["inReplyTo"] == message["id"]


def test_declaring_a_queue_later_keeps_the_actors_store(project):
    queue = {"store": "work", "consumer": {"type": "python", "handler": "app:federation"}}
    stores, actors = {"work": {"type": "netlify-blobs"}}, {"blog": {"feed": "/index.xml"}}
    project.configure(actors=actors)
    before = load().config.actors["blog"].store
    assert project.run("check").status == 0
    project.configure(actors=actors, stores=stores, queues={"main": queue})
    assert (load().config.actors["blog"].queue, load().config.actors["blog"].store) == (
        "main",
        before,
    )
    other = queue | {"event": "other"}
    project.configure(actors=actors, stores=stores, queues={"main": queue, "other": other})
    with pytest.raises(ConfigError, match="name the queue that it uses"):
        load()
