"""The app that serves the YAML's actors, and the consumer of a site that has no code."""

from fedify_netlify.concurrency.blocking import unwrap
from fedify_netlify.config.actors import actors_queue
from fedify_netlify.config.loading import load
from fedify_netlify.config.site import Site, hosting
from fedify_netlify.config.user_code import import_consumer
from fedify_netlify.errors import ConfigError
from fedify_netlify.federation import Federation
from fedify_netlify.generated.models.config import PythonConsumer
from fedify_netlify.http.serving import AsgiApp


def create_federation() -> Federation:
    site = load()
    return site.federation(actors_queue(site.config) or "")


def create_app() -> AsgiApp:
    return actors_federation(load()).actor_routes()


async def tidy_actors(site: Site) -> None:
    from fedify_netlify.activitypub.actors.tidying import tidy

    with hosting(site):
        await tidy(actors_federation(site)._directory)


def actors_federation(site: Site) -> Federation:
    """The consumer's own if it is at hand, since that may supply more actors."""
    queue = actors_queue(site.config) or ""
    federation = site.federation(queue)
    if isinstance(site.queue_configs[queue].consumer, PythonConsumer):
        own = unwrap(import_consumer(site.root, queue, site.queue_configs[queue])[0])
        if isinstance(own, Federation):
            if not own.actors:
                raise ConfigError(
                    f"The consumer of {queue!r} makes a Federation of its own, which would ignore "
                    f"the YAML's actors. Use `federation = load().federation({queue!r})`."
                )
            federation = own
    return federation
