from datetime import timedelta

import pytest

from fedify_netlify import operations
from fedify_netlify.activitypub.actors.stored import followers
from fedify_netlify.federation.actors import NotFoundError
from fedify_netlify.hosts.local.service import PlatformService

SUPPLIER = """
@federation.actor_source
def member(name):
    return {"name": name.title()} if name in ("ann", "ben") else None
"""


def crowd(count, servers=10):
    return [
        {
            "id": f"https://s{n % servers}.test/users/u{n}",
            "inbox": f"https://s{n % servers}.test/users/u{n}/inbox",
            "endpoints": {"sharedInbox": f"https://s{n % servers}.test/inbox"},
        }
        for n in range(count)
    ]


async def test_a_follow_is_accepted_and_the_users_listener_hears_it_too(start):
    s = await start()
    s.remote.demands_signed_fetches = True
    follow = s.alice.follow("blog")
    [accept] = await s.arrived()
    assert (accept["type"], accept["actor"]) == ("Accept", s.blog.id)
    assert accept["object"] == {k: follow[k] for k in ("id", "type", "actor", "object")}
    [follower] = [follower async for follower in s.blog.followers()]
    assert (follower.id, follower.handle) == (s.alice.id, "@alice@remote.test")
    assert s.app.heard == ["Follow"]

    s.alice.follow(s.blog)
    assert await s.types() == ["Accept"]
    assert await s.followers() == {s.alice.id}


@pytest.mark.parametrize("way", ["embedded", "by id", "block"])
async def test_a_follower_leaves(start, way):
    s = await start()
    await s.followed_by(s.bob)
    follow = s.alice.follow(s.blog)
    assert await s.followers() == {s.alice.id, s.bob.id}
    if way == "block":
        s.alice.block(s.blog)
    else:
        s.alice.send({"type": "Undo", "object": follow if way == "embedded" else follow["id"]})
    assert await s.followers() == {s.bob.id}


@pytest.mark.parametrize("pause", [timedelta(0), timedelta(days=2)], ids=str)
@pytest.mark.parametrize("by_id", [False, True])
async def test_a_server_may_use_the_same_ids_for_every_follow_and_undo(start, by_id, pause):
    s = await start()
    follow = s.alice.follow("blog")
    undo = {"id": f"{follow['id']}/undo", "type": "Undo"}
    undo["object"] = follow["id"] if by_id else follow
    for _ in range(2):
        assert await s.followers() == {s.alice.id}
        s.platform.clock.advance(pause)
        s.alice.send(undo), s.alice.send(undo)
        assert await s.followers() == set()
        s.alice.send(follow), s.alice.send(follow)
    assert await s.types() == ["Accept"] * 3
    assert s.app.heard == ["Follow", "Undo", "Follow", "Undo", "Follow"]


@pytest.mark.parametrize("undoes", [False, True], ids=["alone", "and an Undo"])
@pytest.mark.parametrize("end", ["block", "reject"])
async def test_a_follow_may_come_again_under_its_id_once_it_has_ended(start, end, undoes):
    s = await start()
    follow = s.alice.follow("blog")
    undo = {"id": f"{follow['id']}/undo", "type": "Undo", "object": follow}
    assert await s.followers() == {s.alice.id}
    if end == "block":
        s.alice.block(s.blog)
    else:
        await s.blog.reject(s.alice.id)
    if undoes:
        s.alice.send(undo)
    assert await s.followers() == set()
    s.alice.send(follow), s.alice.send(follow)
    assert await s.followers() == {s.alice.id}
    assert s.app.heard.count("Follow") == 2
    s.alice.send(undo)
    assert await s.followers() == set()


async def test_a_like_may_come_again_under_its_id_after_its_undo(start):
    s = await start(reactions=True)
    post = await s.blog.publish({"content": "Hi"})
    like = s.alice.like(post)
    s.alice.undo(like), s.alice.send(like)
    await s.drain()
    assert [reaction["id"] for reaction in await s.blog.reactions(post["id"])] == [like["id"]]


async def test_a_second_follow_that_its_undo_has_overtaken_does_nothing(start):
    s = await start()
    late = {**s.alice.follow("blog"), "id": f"{s.alice.id}/late"}
    s.alice.undo(late), s.alice.send(late)
    assert await s.followers() == set()


@pytest.mark.fault("F7")
async def test_undoing_something_else_keeps_the_follower(start):
    s = await start(others={"news": {}})
    follow, other = s.alice.follow("blog"), s.alice.follow("news")
    await s.drain()
    s.alice.undo({**follow, "id": f"{s.alice.id}#2", "object": "https://else.test/users/carol"})
    s.alice.send({"type": "Undo", "object": other["id"]})
    s.alice.block("https://else.test/users/carol")
    s.alice.send({"type": "Delete", "object": f"{s.alice.id}/notes/1"})
    s.bob.send({"type": "Undo", "object": follow["id"]})
    s.bob.send({"type": "Delete", "object": s.alice.id})
    assert await s.followers() == {s.alice.id}
    assert await s.followers(s.site.actors["news"]) == set()


@pytest.mark.fault("F7")
async def test_a_deleted_account_is_removed_with_its_reactions(start):
    s = await start(SUPPLIER, reactions=True)
    ann = await s.app.federation.find_actor("ann")
    post = await s.blog.publish({"content": "Hi"})
    for account in (s.alice, s.bob):
        account.follow("blog"), account.follow("ann"), account.reply(post, "Hello")
    assert await s.followers(ann) == {s.alice.id, s.bob.id}
    s.alice.delete_account()
    assert await s.followers() == await s.followers(ann) == {s.bob.id}
    assert [reaction["actor"] for reaction in await s.blog.reactions(post["id"])] == [s.bob.id]
    assert len(await s.stored("ties")) == 1


@pytest.mark.fault("F7")
@pytest.mark.parametrize(("status", "stays"), [(410, False), (404, True)])
async def test_an_inbox_that_is_gone_loses_its_followers(start, status, stays):
    s = await start()
    await s.followed_by(s.alice)
    s.remote.go_down(status=status)
    await s.blog.publish({"content": "Hi"})
    assert bool(await s.followers()) == stays


@pytest.mark.fault("F7")
async def test_a_server_that_is_down_for_weeks_is_held_cheaply_and_then_dropped(start):
    s = await start()
    steady, shaky = (s.platform.remote_server(host) for host in ("steady.test", "shaky.test"))
    await s.followed_by(s.alice, steady.account("sam"), shaky.account("sue"))
    s.remote.go_down()
    shaky.go_down("2d", status=None)
    for number in range(10):
        await s.blog.publish({"content": str(number)})
    await s.drain(within="1h")
    s.remote.requests = 0
    await s.drain(within="2h")
    # A probe each half hour, in at most two schemes, however many posts wait.
    assert 0 < s.remote.requests <= 10
    assert s.alice.id in {follower.id async for follower in s.blog.followers()}
    for _ in range(4):
        s.platform.clock.advance(timedelta(days=2))
        await s.drain(within="1h")
    for server in (steady, shaky):
        assert [a["object"]["content"] for a in server.received] == list(map(str, range(10)))
    assert await s.followers() == {steady.account("sam").id, shaky.account("sue").id}


async def test_manual_follows_wait_for_an_answer(start):
    s = await start(follows="manual")
    follow, _ = s.alice.follow("blog"), s.bob.follow("blog")
    await s.drain()
    await s.blog.publish({"content": "Not for them yet"})
    assert await s.types() == []
    assert s.get(s.blog.id).json()["manuallyApprovesFollowers"] is True
    [status] = await operations.list_actors(s.site)
    assert (status.handle, status.followers, status.follow_requests) == (s.blog.handle, 0, 2)

    await operations.approve_follow(s.site, "blog", s.alice.id)
    await operations.reject_follow(s.site, "blog", s.bob.id)
    accept, reject = await s.arrived()
    assert (accept["type"], accept["object"]["id"]) == ("Accept", follow["id"])
    assert (reject["type"], reject["to"]) == ("Reject", [s.bob.id])
    assert await operations.list_follow_requests(s.site, "blog") == []
    with pytest.raises(NotFoundError, match="neither follows"):
        await s.blog.approve(s.bob.id)

    s.alice.follow("blog")
    assert await s.types() == ["Accept"]
    assert [f.id for f in await operations.list_followers(s.site, "blog")] == [s.alice.id]


@pytest.mark.parametrize(
    ("limit", "follows"), [("MAX_REQUESTS_IN_SHARD", "manual"), ("MAX_SHARD_BYTES", "accept")]
)
async def test_a_follow_past_the_limit_is_rejected(start, monkeypatch, limit, follows):
    monkeypatch.setattr(followers, limit, 0)
    s = await start(follows=follows)
    s.alice.follow("blog")
    assert await s.types() == ["Reject"]
    assert await s.stored("followers") == []


@pytest.mark.parametrize("undoes", [False, True], ids=["alone", "and an Undo"])
async def test_a_follow_that_found_no_room_may_come_again_under_its_id(start, monkeypatch, undoes):
    s = await start()
    with monkeypatch.context() as patch:
        patch.setattr(followers, "MAX_SHARD_BYTES", 0)
        follow = s.alice.follow("blog")
        assert await s.types() == ["Reject"]
    if undoes:
        s.alice.undo(follow)
    s.alice.send(follow), s.alice.send(follow)
    assert await s.types() == ["Accept"]
    assert await s.followers() == {s.alice.id}


async def test_a_followers_new_inbox_is_noted(start):
    s = await start()
    await s.followed_by(s.alice)
    for account in (s.alice, s.bob):
        moved = {"id": account.id, "type": "Person", "inbox": f"{account.id}/new"}
        account.send({"type": "Update", "object": moved})
    await s.drain()
    assert [f.inbox async for f in s.blog.followers()] == [f"{s.alice.id}/new"]


async def test_ten_thousand_followers_take_few_requests(start, monkeypatch):
    s = await start()
    servers = [s.platform.remote_server(f"s{n}.test") for n in range(10)]
    await s.blog.import_followers(crowd(10_000))
    # This makes the key.
    s.get(s.blog.id)
    requests, answer = [], PlatformService.answer
    with monkeypatch.context() as patch:
        patch.setattr(PlatformService, "answer", lambda *a: requests.append(a) or answer(*a))
        await s.blog.publish({"content": "Hi"})
    assert 64 < len(requests) < 90
    assert [await s.types(server) for server in servers] == [["Create"]] * 10


async def test_an_import_with_a_bad_actor_adds_none(start):
    s = await start()
    with pytest.raises(ValueError, match="Actor 1 needs"):
        await s.blog.import_followers([*crowd(1), {"id": "https://a.test/u", "inbox": "nowhere"}])
    assert await s.followers() == set()
