"""Builds the federation of a queue."""

from contextlib import suppress
from datetime import timedelta
from functools import partial
from importlib import import_module
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.config.actors import DEPLOY_TASK, UPDATE_TASK, actors_on, actors_store
from fedify_netlify.core.wire import given
from fedify_netlify.errors import (
    ContentionError,
    DoNotRetry,
    NetlifyMessageQueueSendError,
    OutcomeUnknownError,
    ServiceError,
)
from fedify_netlify.federation import Context, Federation
from fedify_netlify.generated.models.config import (
    DeduplicationConfig,
    DeliveryConfig,
    JobsConfig,
    SiteAddress,
)
from fedify_netlify.invocation.outcomes import Snooze
from fedify_netlify.text.logs import get_logger

logger = get_logger()

_UPDATE_RETRIES = 3
_OUTAGES = (ServiceError, OutcomeUnknownError, ContentionError, NetlifyMessageQueueSendError)


def build_federation(site: SiteView, queue_name: str) -> Federation:
    config = site.queue_configs[queue_name]
    delivery = given(config.delivery, DeliveryConfig())
    stores = settings.store_references(config)
    store = next(filter(None, map(stores.get, ("delivery", "deduplication", "ordering"))), None)
    actors, actor_store = actors_on(site.config, queue_name), actors_store(site.config, queue_name)
    is_fedifys = settings.setting(config, "consumer", "type") == "fedify"
    holds = (bool(actors) or config.consumer is not MISSING) and not is_fedifys
    holds &= site.queues[queue_name].driver.has_appender
    federation = Federation(
        site.queues[queue_name],
        kv=site.stores[store] if store else None,
        stores=site.stores,
        base_url=settings.address(given(site.config.site, SiteAddress()).url, site.runtime),
        deduplication_kv=site.stores.get(stores.get("deduplication", "")),
        deduplication_ttl=given(config.deduplication, DeduplicationConfig()).ttl,
        jobs_kv=site.stores.get(stores.get("jobs", "")),
        jobs_keep=settings.setting(config, "jobs", "keep") or JobsConfig().keep,
        task_timeouts={
            name: task.timeout
            for name, task in given(config.tasks, {}).items()
            if task.timeout is not MISSING
        },
        allow_private_address=delivery.allow_private_address,
        first_knock=delivery.first_knock,
        timeout=delivery.timeout,
        circuit_breaker=given(delivery.circuit_breaker, holds),
        actors=actors,
        actor_store=site.stores[actor_store] if actor_store else None,
        runtime=site.runtime,
    )
    federation._tasks.not_jobs = settings.not_jobs(config)
    tasks = given(config.tasks, {}).items()
    federation._tasks.debounced = {n: t.debounce for n, t in tasks if t.debounce is not MISSING}
    if actors and DEPLOY_TASK in given(config.tasks, {}):
        federation.task(DEPLOY_TASK)(_after_deploy)
        federation.task(UPDATE_TASK)(_update_actors)
    if actors and (webhook := settings.setting(site.config, "alerts", "webhook")):
        from fedify_netlify.durable.alerts import post_alert

        federation._directory.alert = partial(post_alert, webhook=webhook, runtime=site.runtime)
    if site.config.django is not MISSING:
        federation._tasks.find_function = _django_task
    return federation


async def _after_deploy(ctx: Context, deploy: Any = None) -> None:
    """It only looks. Changes are made under an ordering key, so two quick deploys take turns."""
    # What fails here fails the update too, whose job then shows it.
    with suppress(Exception):
        if all([await actor._is_up_to_date() for actor in ctx.federation.actors.values()]):
            return
    try:
        await ctx.federation.enqueue_task(UPDATE_TASK, ordering_key=UPDATE_TASK)
    except _OUTAGES as error:
        # With no job, it could not be found again once it had used up its attempts.
        logger.error("The actors' update waits, as it could not be enqueued: %s", error)
        raise Snooze(timedelta(minutes=1)) from error


async def _update_actors(ctx: Context) -> None:
    from fedify_netlify.activitypub.actors.errors import AddressChangedError

    errors: list[Exception] = []
    for actor in ctx.federation.actors.values():
        try:
            await actor._after_deploy()
        except _OUTAGES:
            raise
        except Exception as error:
            errors.append(error)
    # A deploy or a command mends these, and its run would wait behind this one's retries.
    if errors and (isinstance(errors[0], AddressChangedError) or ctx.attempt >= _UPDATE_RETRIES):
        raise DoNotRetry(str(errors[0])) from errors[0]
    if errors:
        raise errors[0]


def _django_task(name: str) -> Any:
    """By name, since the back end builds on this layer."""
    return import_module("fedify_netlify.django.running").function_for(name)
