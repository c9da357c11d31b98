import asyncio

import pytest

from fedify_netlify import blocking
from fedify_netlify.activitypub.actors.stored import reactions
from fedify_netlify.errors import PayloadTooLargeError
from fedify_netlify.federation.actors import NotFoundError
from fedify_netlify.federation.fediverse import Fediverse
from tests.actors.conftest import PUBLIC, router_away

PLAIN_TASK = """
@federation.task("greet")
def greet(ctx):
    ctx.federation.actors["blog"].publish({"content": "From a plain task"})
"""


async def test_changes_arrive_in_order_after_an_outage(start):
    s = await start()
    await s.followed_by(s.alice, s.bob)
    s.remote.go_down("10m")
    post = await s.blog.publish({"content": "One", "summary": "CW"})
    edited = await s.blog.update(post["id"], {"content": "Two", "summary": None})
    assert await s.blog.post(post["id"]) == edited
    assert (post["to"], post["cc"]) == ([PUBLIC], [f"{s.blog.id}/followers"])
    await s.blog.update(post["id"], {"content": "Two"})
    await s.blog.delete(post["id"])
    await s.blog.delete(post["id"])
    create, update, delete = await s.arrived()
    assert (create["type"], create["object"]) == ("Create", post)
    assert (update["type"], update["object"]) == ("Update", edited)
    assert {"updated", "summary"} & edited.keys() == {"updated"}
    assert (delete["type"], delete["object"]["id"]) == ("Delete", post["id"])
    assert await s.blog.post(post["id"]) is None
    with pytest.raises(NotFoundError, match="deleted"):
        await s.blog.update(post["id"], {"content": "Three"})


async def test_mentioned_and_blind_copied_actors_get_every_change(start):
    s = await start()
    other, third = s.platform.remote_server("other.test"), s.platform.remote_server("third.test")
    await s.followed_by(s.alice)
    carol, dave = other.account("carol"), third.account("dave")
    tags = [{"type": "Mention", "name": carol.handle}, {"type": "Mention", "href": s.alice.id}]
    post = await s.blog.publish({"content": "Hi", "tag": tags, "bcc": dave.id}, visibility="public")
    assert post["tag"] == [
        {"type": "Mention", "name": account.handle, "href": account.id}
        for account in (carol, s.alice)
    ]
    assert carol.id in post["cc"]
    await s.blog.update(post["id"], {"content": "Bye", "tag": None})
    await s.blog.delete(post["id"])
    for server in (s.remote, other, third):
        activities = await s.arrived(server)
        assert [activity["type"] for activity in activities] == ["Create", "Update", "Delete"]
        assert "dave" not in str(activities)


async def test_a_direct_post_passes_the_followers_by(start):
    s = await start()
    await s.followed_by(s.alice)
    other = s.platform.remote_server("other.test")
    mention = {"type": "Mention", "name": other.account("carol").handle}
    post = await s.blog.publish({"content": "Psst", "tag": [mention]}, visibility="direct")
    assert (post["to"], post["cc"]) == ([other.account("carol").id], [])
    assert (await s.types(), await s.types(other)) == ([], ["Create"])


async def test_a_send_that_failed_is_made_good(start):
    s = await start()
    await s.followed_by(s.alice)
    for repair in ("repeat", "update"):
        with router_away(), pytest.raises(OSError, match=f"slug='{repair}'"):
            await s.blog.publish({"content": "Hi"}, slug=repair)
    for _ in range(2):
        await s.blog.publish({"content": "Hi"}, slug="repeat")
    assert await s.types() == ["Create"]
    await s.blog.update(f"{s.url}/ap/posts/update", {"content": "Ho"})
    assert await s.types() == ["Create", "Update"]


async def test_rival_edits_end_with_what_is_stored(start):
    s = await start()
    await s.followed_by(s.alice)
    post = await s.blog.publish({"content": "0"})
    await asyncio.gather(*[s.blog.update(post["id"], {f"x{n}": n}) for n in range(3)])
    once_each = list({activity["id"]: activity for activity in await s.arrived()}.values())
    assert [a["id"].partition("#")[2] for a in once_each] == [
        "create",
        *(f"update-{n}" for n in (1, 2, 3)),
    ]
    assert once_each[-1]["object"] == await s.blog.post(post["id"])
    assert {"x0", "x1", "x2"} <= once_each[-1]["object"].keys()


async def test_a_delete_that_overtakes_a_slow_publish_has_the_last_word(start, monkeypatch):
    s = await start()
    await s.followed_by(s.alice)
    send = Fediverse.send

    async def delete_first(*arguments, **options):
        monkeypatch.setattr(Fediverse, "send", send)
        await s.blog.delete(f"{s.url}/ap/posts/slow")
        await send(*arguments, **options)

    monkeypatch.setattr(Fediverse, "send", delete_first)
    await s.blog.publish({"content": "Hi"}, slug="slow")
    assert await s.types() == ["Delete", "Create", "Delete"]


async def test_mistakes_are_named_and_change_nothing(start):
    s = await start(others={"news": {}})
    post = await s.blog.publish({"content": "Hi"}, slug="hi")
    before = await s.stored("posts")
    publish, nobody = s.blog.publish, {"type": "Mention", "name": "@nobody@remote.test"}
    for call, error, words in [
        (publish("Hi"), TypeError, "A post is a mapping"),
        (publish({"type": "Create"}), ValueError, "the post itself"),
        (publish({"id": "https://a.test/1"}), ValueError, "Leave `id` out"),
        (publish({"published": "today"}), ValueError, "`published` is"),
        (publish({}, slug="../x"), ValueError, "A slug is"),
        (publish({}, visibility="secret"), ValueError, "visibility is one of"),
        (publish({"to": "as:Public"}, visibility="followers"), ValueError, "cannot be 'follow"),
        (publish({"to": [7]}), ValueError, "`to` is a list"),
        (publish({}, visibility="direct"), ValueError, "reach nobody"),
        (publish({"tag": [nobody]}), NotFoundError, "no account '@nobody"),
        (publish({"content": "x" * 500_000}), PayloadTooLargeError, "Link to its bulk"),
        (s.site.actors["news"].publish({}, slug="hi"), ValueError, "is blog's"),
        (s.blog.update(post["id"], {"to": []}), ValueError, "visibility cannot change"),
        (s.blog.update(post["id"], {"type": "Page"}), ValueError, "`type` cannot change"),
        (s.blog.update(post, {}), TypeError, "named by its id"),
        (s.blog.delete("hi"), NotFoundError, "has no post"),
    ]:
        with pytest.raises(error, match=words):
            await call
    assert await s.stored("posts") == before
    with pytest.raises(KeyError, match="did you mean 'blog'"):
        s.site.actors["blgo"]


async def test_blocking(start):
    s = await start(PLAIN_TASK)
    await s.followed_by(s.alice)

    def script():
        blog = blocking.load().actors["blog"]
        post = blog.publish({"content": "From a script"})
        blog.delete(post["id"])
        assert blocking.load().federation("main").find_actor("blog").handle == blog.handle
        return [follower.id for follower in blog.followers()]

    assert await asyncio.to_thread(script) == [s.alice.id]
    await s.app.federation.enqueue_task("greet")
    assert await s.types() == ["Create", "Delete", "Create"]


async def test_reactions_are_kept_served_and_withdrawn(start):
    s = await start(reactions=True)
    post = await s.blog.publish({"content": "Hi"}, slug="hi")

    async def shown():
        await s.drain()
        served = s.get("/ap/reactions/hi").json()["reactions"]
        assert served == await s.blog.reactions(post["id"])
        return sorted((reaction["kind"], reaction.get("content")) for reaction in served)

    s.alice.like(post)
    like, boost = s.alice.like(post), s.bob.boost(post)
    reply = s.alice.reply(post, '<p onclick="x()">Nice<script>x()</script></p>')
    s.bob.reply(post, "Private", public=False)
    s.bob.like(f"{s.url}/ap/posts/none")
    assert await shown() == [("boost", None), ("like", None), ("reply", "<p>Nice</p>")]
    [kept] = [r for r in await s.blog.reactions(post["id"]) if r["kind"] == "reply"]
    assert (kept["name"], kept["handle"]) == ("Alice", s.alice.handle)

    edit = {"type": "Update", "object": {**reply["object"], "content": "Edited"}}
    s.bob.send({"type": "Delete", "object": kept["id"]})
    s.alice.send(edit)
    s.alice.undo(like)
    s.bob.send({"type": "Undo", "object": boost["id"]})
    assert await shown() == [("reply", "Edited")]

    assert await s.blog.remove_reaction(post["id"], kept["id"])
    s.alice.send(edit)
    s.alice.undo(s.alice.reply(post, "Oops"))
    assert await shown() == []

    s.alice.like(post)
    await s.drain()
    await s.blog.delete(post["id"])
    assert await s.stored("reactions") == await s.stored("ties") == []


async def test_what_strangers_can_store_is_bounded(start, monkeypatch):
    monkeypatch.setattr(reactions, "MAX_FROM_ONE_ACTOR", 2)
    s = await start(reactions=True, others={"news": {}})
    post, unwatched = [await actor.publish({}) for actor in s.site.actors.values()]
    for _ in range(3):
        s.alice.reply(post, "<p>" + "x" * 50_000)
    s.alice.like(unwatched)
    await s.drain()
    [entry] = await s.stored("reactions")
    assert [len(kept["content"]) for kept in entry.value["reactions"]] == [10_004] * 2


async def test_a_text_or_date_that_no_server_could_read_is_refused(start):
    s = await start()
    with pytest.raises(TypeError, match="`content` is text, not a list"):
        await s.blog.publish({"content": ["<p>Hi</p>"]})
    with pytest.raises(ValueError, match="`published` is a datetime"):
        await s.blog.publish({"content": "Hi", "published": "0001-01-01T00:00:00+01:00"})
    assert await s.stored("posts") == []
