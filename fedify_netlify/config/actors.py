"""What the YAML's `actors` call for, and what it may not say of them."""

from collections.abc import Iterator

from pydantic_core import MISSING

from fedify_netlify.backend_api.settings import setting
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import ActorConfig, SiteConfig
from fedify_netlify.text.hints import Flaw, quoted, suggestion


def actors_queue(config: SiteConfig) -> str | None:
    return next((actor.queue for actor in given(config.actors, {}).values()), None)


def actors_on(config: SiteConfig, queue: str) -> dict[str, ActorConfig]:
    return given(config.actors, {}) if actors_queue(config) == queue else {}


def actors_store(config: SiteConfig, queue: str) -> str | None:
    named = (actor.store for actor in actors_on(config, queue).values())
    usual = setting(given(config.queues, {}).get(queue), "ordering", "store")
    return next((name for name in named if name is not MISSING), usual)


def actor_contradictions(config: SiteConfig) -> Iterator[Flaw]:
    from fedify_netlify.backend_api.rules import store_rules

    queues, stores = given(config.queues, {}), store_rules(config)
    for name, actor in given(config.actors, {}).items():
        path = ("actors", name, "queue")
        if actor.queue not in queues:
            yield (
                path,
                f"there is no queue {quoted(actor.queue)}: {suggestion(actor.queue, queues)}",
            )
        elif actor.queue != actors_queue(config):
            yield path, "a site has one shared inbox, so give all its actors the same queue"
        elif queues[actor.queue].ordering is MISSING:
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
        elif actor.queue == actors_queue(config) and actor.store != actors_store(
            config, actor.queue
        ):
            yield path, "give all of a site's actors the same store"


def actor_failures(config: SiteConfig) -> Iterator[Flaw]:
    from fedify_netlify.backend_api.rules import store_rules

    if (queue := actors_queue(config)) is None or any(actor_contradictions(config)):
        return
    path = ("actors", next(iter(given(config.actors, {}))))
    if not setting(given(config.queues, {})[queue], "consumer", "handler"):
        yield (
            (*path, "queue"),
            "follows are answered in Python: give that queue "
            '`consumer: {type: python, handler: "app:federation"}`',
        )
    store = store_rules(config)[actors_store(config, queue) or ""]
    if not store.is_shared or store.loss():
        yield path, f"the store {store.name!r} could lose the key and the followers: name another"
