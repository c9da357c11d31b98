"""What the YAML's `actors` call for, and what it may not say of them."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.backend_api.settings import setting
from fedify_netlify.core.actor_settings import ACTED_ON_AT_A_DEPLOY
from fedify_netlify.core.wire import given
from fedify_netlify.durable.notes import OWN_STORE
from fedify_netlify.generated.models.config import ActorConfig, SiteConfig
from fedify_netlify.text.hints import Flaw, quoted, suggestion

OWN_QUEUE = "actors"
DEPLOY_TASK = "actors-deployed"
UPDATE_TASK = "actors-update"
"""What that enqueues if there is anything to do. It is also its own ordering key."""

_HANDLER = "fedify_netlify.config.fediverse:create_federation"
# About a day and a half, as other servers are down for hours.
_RETRIES = {"max": 8, "backoff": {"initial": "1m", "factor": 3, "max_delay": "12h"}}


def fill_in_for_actors(config: dict[str, Any]) -> None:
    """Gives the actors a queue, and the task that follows a deploy. Anchors stay unchanged."""
    if not (actors := config.get("actors")):
        return
    queues = config["queues"] = {**config.get("queues", {})}
    named = [actor["queue"] for actor in actors.values() if "queue" in actor]
    name = next(iter(named or (queues if len(queues) == 1 else ())), OWN_QUEUE)
    if not named and not queues:
        consumer = {"type": "python", "handler": _HANDLER}
        queues[name] = {"event": "fedify:actors", "consumer": consumer, "retries": _RETRIES}
    usual = {"queue": name}
    if not named and not any("store" in actor for actor in actors.values()):
        # Not the queue's, or declaring one later would leave the key and the followers behind.
        usual["store"] = OWN_STORE
        config["stores"] = {OWN_STORE: {"type": "netlify-blobs"}, **config.get("stores", {})}
    config["actors"] = {key: {**usual, **actor} for key, actor in actors.items()}
    if name in queues and any(ACTED_ON_AT_A_DEPLOY & actor.keys() for actor in actors.values()):
        check = {"trigger": "deploy-succeeded", "job": False}
        tasks = {DEPLOY_TASK: check, **queues[name].get("tasks", {})}
        queues[name] = {**queues[name], "tasks": tasks}


def actors_queue(config: SiteConfig) -> str | None:
    return next((given(actor.queue, None) for actor in given(config.actors, {}).values()), None)


def actors_on(config: SiteConfig, queue: str) -> dict[str, ActorConfig]:
    return given(config.actors, {}) if actors_queue(config) == queue else {}


def actors_store(config: SiteConfig, queue: str) -> str | None:
    named = (actor.store for actor in actors_on(config, queue).values())
    usual = setting(given(config.queues, {}).get(queue), "ordering", "store")
    return next((name for name in named if name is not MISSING), usual)


def actor_contradictions(config: SiteConfig) -> Iterator[Flaw]:
    from fedify_netlify.backend_api.traits import store_traits

    queues, stores = given(config.queues, {}), store_traits(config)
    for name, actor in given(config.actors, {}).items():
        yield from _profile_flaws(config, name, actor)
        path, queue = ("actors", name, "queue"), given(actor.queue, OWN_QUEUE)
        if queue == OWN_QUEUE and queue not in queues:
            yield path, f"name the queue that it uses: {', '.join(map(quoted, queues))}"
        elif queue not in queues:
            yield (
                path,
                f"there is no queue {quoted(queue)}: {suggestion(queue, queues)}",
            )
        elif queue != actors_queue(config):
            yield path, "a site has one shared inbox, so give all its actors the same queue"
        elif queues[queue].ordering is MISSING:
            yield path, "posts and follows are ordered: give that queue `ordering: {store: NAME}`"
        if actor.store is MISSING:
            continue
        path = ("actors", name, "store")
        if actor.store not in stores:
            yield (
                path,
                f"there is no store {quoted(actor.store)}: {suggestion(actor.store, stores)}",
            )
        elif not stores[actor.store].has_cas:
            yield path, "actors need compare-and-set: use netlify-blobs, postgres or cloudflare-d1"
        elif queue == actors_queue(config) and actor.store != actors_store(config, queue):
            yield path, "give all of a site's actors the same store"


def _profile_flaws(config: SiteConfig, name: str, actor: ActorConfig) -> Iterator[Flaw]:
    from fedify_netlify.throttling.limits import parse_rate

    if actor.notify and not setting(config, "alerts", "webhook"):
        yield ("actors", name, "notify"), "it needs `alerts: {webhook: URL}`"
    try:
        parse_rate(actor.server_rate)
    except ValueError:
        yield ("actors", name, "server_rate"), "write it like 600/5m or 3000/h, for up to 31 days"
    for index, party in enumerate(given(actor.blocked, ())):
        from fedify_netlify.activitypub.actors.stored.blocks import party_named

        try:
            party_named(party)
        except ValueError as error:
            yield ("actors", name, "blocked", index), str(error)


def actor_failures(config: SiteConfig) -> Iterator[Flaw]:
    from fedify_netlify.backend_api.traits import store_traits

    if (queue := actors_queue(config)) is None or any(actor_contradictions(config)):
        return
    path = ("actors", next(iter(given(config.actors, {}))))
    if not setting(given(config.queues, {})[queue], "consumer", "handler"):
        yield (
            (*path, "queue"),
            "follows are answered in Python: give that queue "
            '`consumer: {type: python, handler: "app:federation"}`',
        )
    store = store_traits(config)[actors_store(config, queue) or ""]
    if not store.is_shared or store.loss():
        yield path, f"the store {store.name!r} could lose the key and the followers: name another"
