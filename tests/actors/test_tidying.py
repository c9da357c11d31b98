from collections import Counter
from datetime import timedelta

from fedify_netlify.backend_api.kv_admin import admin_of
from fedify_netlify.durable import cleaning
from tests.actors.conftest import note
from tests.actors.test_feeds import rss


async def left_in(s):
    """Every blob by its kind, expired or not. A tombstone has no room for a stranger's data."""
    blobs, tombstones = Counter(), Counter()
    hidden = admin_of(s.kv).hidden_entries
    async for key, size in hidden.sizes(()):
        kind = key[2] if key[1] == "actors" else key[1]
        found = await hidden.examine(key, size)
        (tombstones if found.kind == "tombstone" else blobs)[kind] += 1
    return blobs, tombstones


async def sweep_after(s, days):
    s.platform.clock.advance(timedelta(days=days))
    await s.platform.drain(within="10m")
    assert s.platform.dead_letters == []


async def test_the_sweep_removes_all_that_strangers_made_us_store(start, project):
    s = await start(reactions="approve", follows="manual", server_rate="9/h")
    post = await s.blog.publish({"content": "Hi"})
    await sweep_after(s, 0)
    before, _ = await left_in(s)
    s.alice.follow("blog"), s.alice.reply(post, "Held")
    s.bob.undo(s.bob.like(post))
    note(s.bob, to=[s.blog.id], content="Secret")
    note(s.bob, cc=[s.blog.id])
    for _ in range(3):
        s.bob.send({"type": "Flag", "object": s.blog.id})
    await s.drain()
    blobs, _ = await left_in(s)
    assert blobs.keys() >= {
        *("notifications", "followers", "reactions", "threads", "ties", "rates", "blocks"),
        *("activityIdempotence", "inbox", "publicKey"),
    }

    await sweep_after(s, 31)
    blobs, _ = await left_in(s)
    assert blobs.keys() & {"notifications", "rates", "blocks", "publicKey", "inbox"} == set()
    assert len(await s.blog.reactions(post["id"], held=True)) == 1
    await sweep_after(s, 60)
    assert await s.types() == ["Reject"]
    await sweep_after(s, 91)
    blobs, tombstones = await left_in(s)
    # Senders share a fixed number of ordering keys, each with a record and Fedify's state.
    # Here they are those of the two senders, and the actor's own.
    assert blobs - before == {"ordering": 3, "netlify": 3}
    assert tombstones.keys() <= {
        "notifications",
        "followers",
        "reactions",
        "rates",
        "blocks",
        "servers",
    }


async def test_a_busy_entry_loses_its_old_notifications_and_a_draft_its_text(start, project):
    s = await start(reactions=True)
    project.write("public/feed.xml", rss([(2, "Two", "Regretted"), (1, "One", "Text")]))
    await s.blog.sync_feed("/feed.xml")
    s.alice.reply(f"{s.url}/ap/posts/p2", "Old")
    await s.drain()
    project.write("public/feed.xml", rss([(1, "One", "Text")]))
    await s.blog.sync_feed("/feed.xml")
    await sweep_after(s, 20)
    note(s.alice, to=[s.blog.id], content="New")
    await s.drain()
    await sweep_after(s, 11)
    stored = str([entry.value async for entry in s.kv.list(("fedify-netlify", "actors"))])
    assert [text in stored for text in ("Regretted", "Old", "New")] == [False, False, True]

    project.write("public/feed.xml", rss([(2, "Two", "Mended"), (1, "One", "Text")]))
    assert (await s.blog.sync_feed("/feed.xml")).published == [f"{s.url}/ap/posts/p2-2"]


async def test_many_live_keys_cost_the_sweep_one_round_and_many_expired_ones_all_go(
    start, monkeypatch
):
    monkeypatch.setattr(cleaning, "ROUND", 10)
    s = await start()
    for number in range(35):
        await s.kv.set(("_fedify", "publicKey", "3", str(number)), "a key", ttl="1h")
    with s.store_requests() as requests:
        await cleaning.remove_expired([s.kv], lambda key: True, has_actors=True)
    assert requests.count("HEAD") == 10
    s.platform.clock.advance(timedelta(hours=2))
    await cleaning.remove_expired([s.kv], lambda key: True, has_actors=True)
    assert (await left_in(s))[0]["publicKey"] == 0


async def test_an_old_reply_that_is_edited_waits_its_own_90_days(start):
    s = await start(reactions="approve")
    post = await s.blog.publish({"content": "Hi"})
    reply = note(s.alice, inReplyTo=post["id"])
    await s.drain()
    await s.blog.approve_reaction(post["id"], reply["id"])
    await sweep_after(s, 100)
    s.alice.send({"type": "Update", "object": reply | {"content": "Mended"}})
    await s.drain()
    await sweep_after(s, 89)
    assert [r["content"] for r in await s.blog.reactions(post["id"], held=True)] == ["Mended"]
    await sweep_after(s, 2)
    assert await s.blog.reactions(post["id"], held=True) == []


async def test_held_replies_expire_after_approval_is_switched_off(start):
    s = await start(reactions="approve")
    post = await s.blog.publish({"content": "Hi"})
    s.alice.reply(post, "Held")
    await s.drain()
    assert len(await s.blog.reactions(post["id"], held=True)) == 1
    s.profile.reactions = True
    await sweep_after(s, 91)
    assert await s.blog.reactions(post["id"], held=True) == []


async def test_a_changed_profile_is_announced_once_with_no_task_at_a_deploy(start):
    s = await start(name="Old")
    await s.followed_by(s.alice)
    await sweep_after(s, 2)
    assert await s.types() == []
    s.profile.name = "New"
    await sweep_after(s, 2)
    assert [(a["type"], a["object"]["name"]) for a in await s.arrived()] == [("Update", "New")]
    await sweep_after(s, 2)
    assert await s.types() == []
