import json
from datetime import timedelta

import httpx
import pytest

from fedify_netlify.activitypub.actors.stored import reactions
from fedify_netlify.federation.actors import NotFoundError
from tests.actors.conftest import PUBLIC, note

BOT = """
mentioned = []

@federation.on("Create")
async def on_post(ctx, activity):
    mentioned.append(ctx.mentioned)
"""


async def thread(s, slug="hi"):
    await s.drain()
    return s.get(f"/ap/reactions/{slug}").json()["reactions"]


@pytest.mark.fault("F14")
async def test_a_reply_keeps_its_warning_picture_and_anchor(start):
    s = await start(reactions=True)
    post = (await s.blog.publish({"content": "Hi"}, slug="hi"))["id"]
    picture = {"type": "Document", "mediaType": "image/png", "url": "https://remote.test/a.png"}
    files = [picture | {"name": "A <cat>"}, {"url": "javascript:x()"}, None]
    note(s.alice, inReplyTo=post, summary="Ending &amp; more", content="<p>He dies</p>")
    note(s.alice, inReplyTo=post, content="", attachment=files)
    note(s.alice, inReplyTo=post, url="https://remote.test/tea/#comment-12")
    warned, pictured, anchored = await thread(s)
    assert warned["warning"] == "Ending & more"
    assert (
        warned["content"] == "<details><summary>Ending &amp; more</summary><p>He dies</p></details>"
    )
    assert pictured["attachments"] == [
        {"url": picture["url"], "mediaType": "image/png", "alt": "A <cat>"}
    ]
    assert ">A &lt;cat&gt;</a>" in pictured["content"]
    assert anchored["url"] == "https://remote.test/tea/#comment-12"


@pytest.mark.fault("F15")
async def test_a_thread_holds_replies_to_replies_and_the_owners_answers(start):
    s = await start(reactions=True, name="My blog")
    post = await s.blog.publish({"content": "Hi"}, slug="hi")
    first = note(s.alice, inReplyTo=post["id"])
    await s.drain()
    second = note(s.bob, inReplyTo=first["id"])
    await s.drain()
    answer = await s.blog.publish({"content": "Thanks", "inReplyTo": second["id"]})
    assert (PUBLIC in answer["to"], s.bob.id in answer["cc"], await s.types()) == (
        True,
        True,
        ["Create"],
    )
    last = note(s.bob, inReplyTo=answer["id"])
    await s.blog.update(answer["id"], {"content": "Thank you"})
    await s.blog.publish({"content": "Psst", "inReplyTo": first["id"]}, visibility="direct")
    assert [(r["id"], r.get("inReplyTo")) for r in await thread(s)] == [
        (first["id"], None),
        (second["id"], first["id"]),
        (answer["id"], second["id"]),
        (last["id"], answer["id"]),
    ]
    own = (await thread(s))[2]
    assert (own["own"], own["name"], own["content"]) == (True, "My blog", "Thank you")
    await s.blog.delete(answer["id"])
    assert len(await thread(s)) == 3
    await s.blog.delete(post["id"])
    assert await s.stored("threads") == await s.stored("ties") == []


@pytest.mark.fault("F15")
async def test_the_owner_can_read_all_that_came_for_30_days(start, monkeypatch):
    alerts = []

    async def take(transport, request):
        alerts.append(json.loads(request.content)["content"])
        return httpx.Response(204)

    hook = {"alerts": {"webhook": "http://127.0.0.1:9/hook"}}
    s = await start(BOT, reactions=True, notify=True, sections=hook, others={"news": {}})
    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", take)
    post = await s.blog.publish({"content": "Hi"}, slug="hi")
    s.alice.follow("blog")
    note(s.alice, inReplyTo=post["id"])
    note(s.alice, tag=[{"type": "Mention", "href": s.blog.id}])
    secret = note(s.alice, to=[s.blog.id], inReplyTo=post["id"], content="Secret")
    note(s.alice, content="For others")
    s.alice.send({"type": "Flag", "object": [s.blog.id, post["id"]], "content": "1 < 2"})
    report, direct, *others = await s.told_of()
    assert [n["kind"] for n in others] == ["mention", "reply", "follow"]
    assert (report["kind"], report["post"], report["content"]) == (
        "report",
        post["id"],
        "<p>1 &lt; 2</p>",
    )
    assert (direct["kind"], direct["content"], direct["handle"]) == (
        "direct",
        "Secret",
        s.alice.handle,
    )
    assert s.app.mentioned == [[], ["blog"], ["blog"], []]
    assert len(alerts) == 5
    assert "Secret" not in str([alerts, await thread(s)])
    assert [n async for n in s.site.actors["news"].notifications()] == []

    s.bob.send({"type": "Delete", "object": secret["id"]})
    assert len(await s.told_of()) == 5
    s.alice.send({"type": "Delete", "object": secret["id"]})
    assert len(await s.told_of()) == 4
    s.platform.clock.advance(timedelta(days=31))
    assert await s.told_of() == await s.stored("notifications") == []


@pytest.mark.fault("F17")
@pytest.mark.parametrize("is_stored", [True, False])
async def test_an_answer_is_as_visible_as_its_parent(start, is_stored):
    s = await start()
    await s.followed_by(s.bob)
    ours, theirs = f"{s.blog.id}/followers", f"{s.alice.id}/followers"
    for audience, to, cc in [
        ({"to": []}, [s.alice.id], []),
        ({"to": [theirs]}, [ours], [s.alice.id]),
        ({"to": [theirs], "cc": [PUBLIC]}, [ours], [PUBLIC, s.alice.id]),
        ({"to": [PUBLIC]}, [PUBLIC], [ours, s.alice.id]),
    ]:
        parent = note(s.alice, **audience, tag=[{"type": "Mention", "href": s.blog.id}])
        if is_stored:
            await s.drain()
            s.remote.documents[parent["id"]] = None
        answer = await s.blog.publish({"content": "Yes", "inReplyTo": parent["id"]})
        again = await s.blog.publish({"content": "And", "inReplyTo": answer["id"]})
        assert (answer["to"], answer["cc"], again["to"]) == (to, cc, to)
    with pytest.raises(NotFoundError, match="Give `visibility`"):
        await s.blog.publish({"content": "Yes", "inReplyTo": f"{s.alice.id}/none"})


@pytest.mark.fault("F16")
async def test_a_flood_leaves_room_for_others(start, monkeypatch):
    monkeypatch.setattr(reactions, "MAX_RECORD_BYTES", 10_000)
    s = await start(reactions=True)
    post = await s.blog.publish({"content": "Hi"}, slug="hi")
    s.bob.reply(post, "Early")
    for number in range(3):
        flooder = s.platform.remote_server(f"s{number}.flood.test").account("x")
        for size in (3000, 1000, 1):
            flooder.reply(post, "x" * size)
    await s.drain()
    s.alice.reply(post, "Late" * 750)
    kept = await thread(s)
    assert {"Early", "Late" * 750} < {reply["content"] for reply in kept}
    assert len(json.dumps(kept, separators=(",", ":"))) <= 10_000
    assert len(await s.stored("threads")) == len(kept)


@pytest.mark.fault("F20")
@pytest.mark.parametrize("kind", ["EmojiReact", "Like"])
async def test_taking_an_emoji_back_leaves_the_like(start, kind):
    s = await start(reactions=True)
    post = await s.blog.publish({"content": "Hi"}, slug="hi")
    like = s.alice.like(post)
    emoji = s.alice.send({"type": kind, "object": post["id"], "content": "🎉"})
    assert len(await thread(s)) == 1
    s.alice.undo(emoji)
    assert [reaction["id"] for reaction in await thread(s)] == [like["id"]]


async def test_a_held_reply_waits_and_waits_again_after_an_edit(start):
    s = await start(reactions="approve")
    post = await s.blog.publish({"content": "Hi"}, slug="hi")
    reply = note(s.alice, inReplyTo=post["id"])
    s.bob.like(post)
    for content, is_shown in (("Hi", True), ("Buy now", False)):
        assert len(await thread(s)) == 1 + (content != "Hi")
        assert await s.blog.approve_reaction(post["id"], reply["id"])
        s.alice.send({"type": "Update", "object": reply | {"content": content}})
        assert len(await thread(s)) == 1 + is_shown
    assert [r["content"] for r in await s.blog.reactions(post["id"], held=True)] == ["Buy now"]
    assert not await s.blog.approve_reaction(post["id"], "none")
