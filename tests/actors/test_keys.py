import asyncio
import json

import httpx
import pytest

from fedify_netlify.activitypub.actors.stored import keys
from fedify_netlify.errors import DeployContextError, MissingCredentialsError
from fedify_netlify.federation import Federation, generate_key_pair
from fedify_netlify.federation.actors import ActorKeyError
from tests.actors.conftest import QUEUE, STORES, one_key


def served_key(s):
    return s.get(s.blog.id).json()["publicKey"]["publicKeyPem"]


def twin(s, **profile):
    """The actor as another deploy would have it."""
    return Federation(s.site.queues["main"], kv=s.kv, actors={"blog": profile}).actors["blog"]


async def test_rivals_agree_on_one_key(start, monkeypatch):
    s, made = await start(), []

    def generate():
        made.append(pair := generate_key_pair())
        return pair

    monkeypatch.setattr(keys, "generate_key_pair", generate)

    async def key_of_a_rival():
        rival = Federation(s.site.queues["main"], kv=s.kv, actors={"blog": {}})
        async with httpx.AsyncClient(transport=httpx.ASGITransport(rival.actor_routes())) as client:
            answer = await client.get(s.blog.id, headers={"accept": "application/activity+json"})
        return answer.json()["publicKey"]["publicKeyPem"]

    assert set(await asyncio.gather(*[key_of_a_rival() for _ in range(3)])) == {served_key(s)}
    assert made
    assert not any(pair.private_jwk["d"] in s.get(s.blog.id).text for pair in made)


async def test_a_key_changes_only_on_purpose(start, monkeypatch):
    monkeypatch.setenv("ACTOR_KEY", json.dumps(one_key().private_jwk))
    s = await start(key_variable="ACTOR_KEY")
    await s.followed_by(s.alice)
    assert "privateKey" not in (await s.stored("keys"))[0].value

    with pytest.raises(ActorKeyError, match="Put `key_variable` back"):
        await twin(s).publish({})
    monkeypatch.delenv("ACTOR_KEY")
    with pytest.raises(MissingCredentialsError, match="Set ACTOR_KEY"):
        await s.blog.publish({})
    monkeypatch.setenv("ACTOR_KEY", "hunter2")
    with pytest.raises(ActorKeyError, match="ACTOR_KEY holds no usable key"):
        await s.blog.publish({})
    new = generate_key_pair()
    monkeypatch.setenv("ACTOR_KEY", json.dumps(new.private_jwk))
    with pytest.raises(ActorKeyError, match="another key.*replace_key"):
        await s.blog.publish({})
    assert (served_key(s), await s.stored("posts")) == (one_key().public_pem, [])

    await s.blog.replace_key()
    await s.blog.publish({})
    update, create = await s.arrived()
    assert update["object"]["publicKey"]["publicKeyPem"] == served_key(s) == new.public_pem
    assert create["type"] == "Create"


async def test_previews_never_federate(start, monkeypatch):
    s = await start()
    monkeypatch.setitem(s.platform.environ, "CONTEXT", "deploy-preview")
    assert s.get(s.blog.id).status_code == s.http.post("/ap/inbox").status_code == 404
    for call in (
        s.blog.publish({}),
        s.blog.sync_feed("/feed.xml"),
        s.blog.approve(s.alice.id),
        s.blog.replace_key(),
        s.blog.import_followers([{"id": s.alice.id, "inbox": s.alice.id}]),
    ):
        with pytest.raises(DeployContextError, match="deploy-preview"):
            await call
    assert [entry async for entry in s.kv.list()] == []


@pytest.mark.parametrize(
    ("actors", "words"),
    [
        ({"blog": {"queue": "mian"}}, "did you mean"),
        ({"blog": {"queue": "loose"}}, "ordering: {store: NAME}"),
        ({"blog": {"queue": "idle"}}, "answered in Python"),
        ({"blog": {"queue": "main", "store": "none"}}, "no store"),
        ({"blog": {"queue": "main", "store": "scratch"}}, "could lose the key"),
        ({"blog": {"queue": "main", "key_variable": "${KEY}"}}, "ACTOR_KEY"),
        ({"a": {"queue": "main"}, "b": {"queue": "idle"}}, "same queue"),
        ({"My Blog": {"queue": "main"}}, "blog"),
    ],
)
def test_check_names_the_mistake(project, actors, words):
    queues = {
        "main": QUEUE,
        "loose": {"event": "loose"},
        "idle": {"event": "idle", "ordering": {"store": "main"}},
    }
    stores = {**STORES, "scratch": {"type": "memory"}}
    project.configure(stores=stores, queues=queues, actors=actors)
    outcome = project.run("check")
    assert outcome.status == 1
    assert any(
        "actors" in line and words in line for line in (outcome.out + outcome.err).split("\n")
    )
