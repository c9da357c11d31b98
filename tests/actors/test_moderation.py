from datetime import timedelta
from unittest import mock

import pytest

from fedify_netlify import MemoryKvStore
from fedify_netlify.activitypub.actors.receiving.rates import Rates
from fedify_netlify.activitypub.actors.stored import followers
from fedify_netlify.errors import ConfigError, ServiceError
from fedify_netlify.generated.models.message import InboxMessage
from tests.actors.conftest import note, router_away
from tests.support.federation import list_federation
from tests.support.internals import block_list_of, directory_of, dispatcher_of


@pytest.mark.fault("F16")
@pytest.mark.parametrize(
    "party", ["bad.test", "BAD.test.", "@Troll@a.bad.test", "https://a.bad.test/users/troll"]
)
async def test_a_block_removes_what_was_left_and_keeps_out(start, party):
    s = await start(reactions=True)
    server = s.platform.remote_server("a.bad.test")
    troll, other = server.account("troll"), s.platform.remote_server("notbad.test").account("troll")
    await s.followed_by(troll, other)
    post = await s.blog.publish({"content": "Hi"})
    inner = await s.blog.publish({"content": "Inner", "cc": [troll.id]}, visibility="followers")
    troll.reply(post, "Boo"), troll.like(post), other.like(post)
    await s.arrived(server)
    assert troll.fetch(inner["id"])

    await s.blog.block(party)
    assert await s.types(server) == (["Reject"] if "roll" in party else [])
    assert await s.followers() == {other.id}
    assert [r["actor"] for r in await s.blog.reactions(post["id"])] == [other.id]
    assert [n["actor"] for n in await s.told_of()] == [other.id]

    server.requests, s.app.heard[:] = 0, []
    with s.store_requests() as requests:
        troll.follow(s.blog), server.account("troll").reply(post, "Boo")
    assert set(requests) == {"GET"}
    assert troll.fetch(inner["id"]) is None
    await s.blog.update(inner["id"], {"content": "More"})
    with pytest.raises(ValueError, match="is blocked"):
        await s.blog.publish({"content": "Hi", "to": [troll.handle]})
    await s.drain()
    assert (server.requests, s.app.heard) == (0, [])

    assert [await s.blog.unblock(party) for _ in range(2)] == [True, False]
    await s.followed_by(troll)


async def test_a_block_is_one_actors_and_catches_what_was_on_its_way(start):
    s = await start(others={"news": {}})
    s.alice.follow("blog"), s.alice.follow("news")
    note(s.alice, to=[s.blog.id])
    await s.blog.block("remote.test")
    assert (await s.followers(), await s.followers(s.site.actors["news"])) == (set(), {s.alice.id})
    assert (await s.told_of(), s.app.heard) == ([], ["Follow"])


@pytest.mark.parametrize("party", ["bad.test", "@troll@a.bad.test"])
@pytest.mark.parametrize("status", [None, 502, 429], ids=["not started", "held", "retried"])
async def test_a_block_stops_what_is_queued_for_that_party_alone(start, party, status):
    s = await start()
    server = s.platform.remote_server("a.bad.test")
    await s.followed_by(server.account("troll"), s.alice)
    if status:
        server.go_down(status=status)
        await s.blog.publish({"content": "One"}), await s.blog.publish({"content": "Two"})
        await s.platform.drain(within="1s")
    else:
        dispatcher_of(s.platform).paused = True
        await s.blog.publish({"content": "One"})
    await s.blog.block(party)
    dispatcher_of(s.platform).paused = False
    server.come_back()
    assert await s.types(server) == (["Reject"] if "troll" in party else [])
    assert set(await s.types()) == {"Create"}


@pytest.mark.fault("F16")
@pytest.mark.parametrize("code", ["", "federation.actor_source(lambda name: None)"])
async def test_a_server_that_sends_too_much_is_told_when_to_come_back(start, code):
    s = await start(code, server_rate="3/h")
    one, two = (s.platform.remote_server(f"{sub}.flood.test") for sub in "ab")
    like = one.account("x").like("https://else.test/1")
    await s.drain()
    # Neither a repeated id nor a subdomain gets round the count.
    one.account("x").send(like), two.account("y").like("https://else.test/1")
    await s.drain()

    one.requests = 0
    with s.store_requests() as requests, pytest.raises(ServiceError, match=r"429.* 3\d\d\d sec"):
        one.account("new").follow(s.blog)
    assert (requests, one.requests) == (["GET"], 0)
    await s.followed_by(s.alice)
    s.platform.clock.advance(timedelta(hours=1))
    await s.followed_by(one.account("new"))


async def test_what_is_passed_on_counts_for_its_forwarder(start):
    s = await start(server_rate="1/h")
    forwarder = s.platform.remote_server("relay.test").account("x")
    like = {"id": f"{s.alice.id}/likes/1", "type": "Like", "actor": s.alice.id, "object": s.url}
    s.remote.documents[like["id"]] = like
    forwarder.send(like)
    await s.drain()
    with pytest.raises(ServiceError, match="429"):
        forwarder.send(like)
    await s.followed_by(s.alice)
    with pytest.raises(ConfigError, match="write it like 600/5m"):
        await start(server_rate="many")
    with pytest.raises(ValueError, match="not a rate"):
        list_federation(actors={"blog": {"server_rate": "many"}})


async def test_the_usual_rate_is_kept_by_a_sample_of_few_writes():
    kv = MemoryKvStore()
    site = list_federation(actors={"blog": {}}, actor_store=kv)
    rates, sent = Rates(directory_of(site)), 0
    activity = {"actor": "https://flood.test/x"}
    with mock.patch.object(kv, "cas", wraps=kv.cas) as cas:
        while not (await block_list_of(site.actors["blog"])).paused:
            sent += 1
            message = InboxMessage.model_construct(id=str(sent), activity=activity, identifier=None)
            await rates.count(message)
    writes = [call for call in cas.call_args_list if call.args[0][-1] == "rates"]
    assert (400 < sent < 800, len(writes)) == (True, 30)


async def test_the_yamls_blocks_hold_at_once_and_remove_what_was_left(start):
    s = await start(blocked=["@alice@remote.test"])
    await s.blog.import_followers([{"id": s.alice.id, "inbox": f"{s.alice.id}/inbox"}])
    await s.blog.publish({"content": "Hi"})
    assert await s.types() == []
    s.bob.follow("blog")
    assert await s.followers() == {s.bob.id}
    with pytest.raises(ValueError, match="Take it out there"):
        await s.blog.unblock(s.alice.id)
    for wrong in ("*.spam.test", "", "spam.test/x", None):
        with pytest.raises(ValueError, match="no domain, handle or id"):
            await s.blog.block(wrong)
    with pytest.raises(ConfigError, match="blocked"):
        await start(blocked=["spam.test:0"])


@pytest.mark.fault("F16")
async def test_one_domain_cannot_fill_the_follow_requests(start, monkeypatch):
    # A digest's start chooses the shard.
    digest = followers.digest
    monkeypatch.setattr(followers, "digest", lambda text: f"00{digest(text)[2:]}")
    monkeypatch.setattr(followers, "MAX_REQUESTS_IN_SHARD", 3)
    monkeypatch.setattr(followers, "MAX_REQUESTS_OF_DOMAIN_IN_SHARD", 2)
    s = await start(follows="manual")
    for number in range(3):
        s.platform.remote_server(f"s{number}.flood.test").account("x").follow("blog")
    await s.drain()
    s.alice.follow("blog")
    await s.drain()
    assert s.alice.id in [request.id async for request in s.blog.follow_requests()]


@pytest.mark.fault("F18")
async def test_a_strangers_deletion_costs_no_fetch_write_or_event(start):
    s = await start()
    await s.blog.import_followers([{"id": s.bob.id, "inbox": f"{s.bob.id}/inbox"}])
    with s.store_requests() as requests:
        s.alice.delete_account()
    await s.drain()
    assert (set(requests), s.remote.requests, s.app.heard) == ({"GET"}, 0, [])
    s.bob.delete_account()
    assert await s.followers() == set()


async def test_a_listener_of_deletions_gets_them_all(start):
    s = await start('federation.on("Delete")(lambda ctx, activity: heard.append("own"))')
    s.alice.delete_account()
    await s.drain()
    assert s.app.heard == ["own"]


@pytest.mark.fault("F19")
@pytest.mark.parametrize("status", [413, 422])
async def test_a_post_that_is_refused_holds_up_no_other(start, status):
    s = await start()
    await s.followed_by(s.alice)
    s.remote.go_down(status=status)
    await s.blog.publish({"content": "Refused"})
    await s.platform.settle()
    s.remote.come_back()
    await s.blog.publish({"content": "Next"})
    await s.platform.drain(within="5s")
    assert [activity["object"]["content"] for activity in s.remote.received] == ["Next"]
    assert len(s.platform.dead_letters) == 1


@pytest.mark.fault("F20")
async def test_an_approval_that_cannot_be_sent_changes_nothing(start):
    s = await start(follows="manual")
    s.alice.follow("blog")
    await s.drain()
    with router_away(), pytest.raises(OSError, match="away"):
        await s.blog.approve(s.alice.id)
    assert await s.followers() == set()
    await s.blog.approve(s.alice.id)
    assert (await s.types(), await s.followers()) == (["Accept"], {s.alice.id})


async def test_a_profiles_page_blocks_its_account_while_its_server_is_down(start):
    s = await start()
    server = s.platform.remote_server()
    await s.followed_by(s.alice)
    server.go_down()
    await s.blog.block("https://remote.test/@alice")
    assert await s.followers() == set()


async def test_a_posts_address_is_no_party(start):
    s = await start()
    with pytest.raises(ValueError, match=f"no account.*{s.alice.id}"):
        await s.blog.block(note(s.alice)["id"])
    assert await s.blog.blocked() == []


async def test_the_subdomains_of_a_short_domain_share_one_rate(start):
    s = await start(server_rate="2/h")
    for sub in "ab":
        s.platform.remote_server(f"{sub}.bad.io").account("x").like("https://else.test/1")
    await s.drain()
    with pytest.raises(ServiceError, match="429"):
        s.platform.remote_server("c.bad.io").account("x").like("https://else.test/1")


async def test_an_activity_that_is_retried_counts_once(start):
    s = await start('federation.on("Like")(lambda ctx, activity: 1 / 0)', server_rate="3/h")
    s.alice.like("https://else.test/1")
    await s.platform.drain(within="30m")
    s.bob.follow(s.blog)


async def test_a_handle_blocks_an_id_that_does_not_show_it_while_its_server_is_down(start):
    s = await start(reactions=True)
    troll = s.remote.account("9x2k")
    s.remote.documents[troll.id]["preferredUsername"] = "troll"
    post = await s.blog.publish({"content": "Hi"})
    troll.reply(post, "Boo"), troll.like(post)
    await s.drain()
    s.remote.go_down(status=403)
    await s.blog.block("@troll@remote.test")
    assert await s.blog.reactions(post["id"]) == []
    with s.store_requests() as requests:
        troll.like(post)
    assert requests == ["GET"]
