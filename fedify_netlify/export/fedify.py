"""The function of a `fedify` consumer, and the module of stores and queues that it shares."""

import os
from pathlib import Path

from pydantic_core import MISSING

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.traits import FedifyStore, store_traits
from fedify_netlify.backend_api.typescript import (
    DEPLOY_FUNCTIONS,
    MARK,
    VARIABLE_FUNCTION,
    address_expression,
    literal,
    members,
    render,
)
from fedify_netlify.backends.netlify import settings as netlify_settings
from fedify_netlify.config import Site
from fedify_netlify.core.durations import milliseconds, parse_duration
from fedify_netlify.core.wire import given
from fedify_netlify.export.files import ExportError, refuse_password
from fedify_netlify.export.workload_config import render_pending_limit, render_workload_config
from fedify_netlify.generated.models.config import (
    FedifyConsumer,
    NetlifyQueueConfig,
    SiteAddress,
)

# Beside the functions' folder, since Netlify deploys each file inside it as a function.
SITE_MODULE = "netlify/fedify-netlify.mts"

# A build script has no request, and so no context.
_OWN_URL = "(globalThis as any).Netlify?.context?.url ?? process.env.URL"
_ONCE = """
// Made again when the address changes: Netlify may rotate a database's password at any time.
function once<T>(make: (address: string) => T, address = () => ""): () => T {
  let made: [string, T] | undefined;
  return () => {
    const now = address();
    if (made?.[0] !== now) made = [now, make(now)];
    return made[1];
  };
}
"""


def render_fedify_function(
    site: Site, name: str, queue: NetlifyQueueConfig, consumer: FedifyConsumer, folder: Path
) -> str:
    imports = [_import(consumer.builder, "builder", site.root, folder)]
    if consumer.context_data is not MISSING:
        imports.append(_import(consumer.context_data, "contextData", site.root, folder))
    return render(
        __package__,
        "fedify_function.mts.template",
        mark=MARK,
        imports="\n".join(imports),
        module=literal(_specifier(site.root / SITE_MODULE, folder)),
        name=literal(name),
        contexts=literal(queue.contexts),
        pending_limit=render_pending_limit(),
        max_retries=settings.max_retries(queue),
        context_data="" if consumer.context_data is MISSING else "\n    contextData,",
        config=render_workload_config(queue),
    )


def render_site_module(site: Site) -> str | None:
    """None if no queue has a `fedify` consumer."""
    queues = {
        name: queue
        for name, queue in netlify_settings.netlify_queues(site).items()
        if isinstance(queue.consumer, FedifyConsumer)
    }
    if not queues:
        return None
    used = {_federation_store(site, name, queue) for name, queue in queues.items()}
    used |= {settings.setting(queue, "ordering", "store") or "" for queue in queues.values()}
    stores = {name: _store(site, name) for name in site.store_configs if name in used}
    sources = {name: store.source for name, store in stores.items()}
    imports = {line for store in stores.values() for line in store.imports}
    made = {name: _queue(site, queue) for name, queue in queues.items()}
    helpers = [_ONCE] * any(source.startswith("once(") for source in sources.values())
    if any("variable(" in source for source in (*sources.values(), *made.values())):
        helpers.append(f"\n{VARIABLE_FUNCTION}\n")
    return render(
        __package__,
        "site_module.mts.template",
        mark=MARK,
        imports="\n".join(sorted(imports)),
        deploy_functions=DEPLOY_FUNCTIONS,
        helpers="".join(helpers),
        stores=members(sources),
        queues=members(made),
        options=members({name: _options(site, name, queue) for name, queue in queues.items()}),
    )


def _store(site: Site, name: str) -> FedifyStore:
    config = site.store_configs[name]
    if (store := store_traits(site.config)[name].in_fedify()) is None:
        raise ExportError(
            f"A `fedify` consumer cannot reach the {config.type} store {name!r} from a Netlify "
            "Function. Give it a netlify-blobs or postgres store."
        )
    refuse_password(settings.setting(config, "url") or "", f"stores.{name}.url", SITE_MODULE)
    return store


def _queue(site: Site, queue: NetlifyQueueConfig) -> str:
    url = given(site.config.site, SiteAddress()).url
    refuse_password(given(url, ""), "site.url", SITE_MODULE)
    base_url = _OWN_URL
    if url is not MISSING:
        base_url = f"isPreview() ? {_OWN_URL} : {address_expression(url)}"
    options = {
        "client": f"new AsyncWorkloadsClient({{\n      baseUrl: {base_url},\n    }})",
        "eventName": literal(queue.event),
    }
    if queue.ordering is not MISSING:
        delay = milliseconds(netlify_settings.ordering_retry_delay(queue))
        options["orderingKv"] = f"stores[{literal(queue.ordering.store)}]()"
        options["orderingRetryDelay"] = f"{{ milliseconds: {delay} }}"
    return f"() => new GuardedQueue({literal(queue.contexts)}, {_object(options)})"


def _options(site: Site, name: str, queue: NetlifyQueueConfig) -> str:
    options = {
        "kv": f"stores[{literal(_federation_store(site, name, queue))}]()",
        "queue": f"queues[{literal(name)}]()",
        "manuallyStartQueue": "true",
    }
    if queue.deduplication is not MISSING:
        ttl = milliseconds(parse_duration(queue.deduplication.ttl))
        options["taskDeduplicationTtl"] = f"{{ milliseconds: {ttl} }}"
    if queue.delivery is not MISSING:
        options["allowPrivateAddress"] = literal(queue.delivery.allow_private_address)
        options["firstKnock"] = f"{literal(queue.delivery.first_knock)} as const"
    return f"() => ({_object(options)})"


def _federation_store(site: Site, name: str, queue: NetlifyQueueConfig) -> str:
    if store := netlify_settings.federation_store(queue, site.store_configs):
        return store
    raise ExportError(f"Fedify needs a store: name one in queues.{name}.consumer.store.")


def _import(reference: str, local_name: str, root: Path, folder: Path) -> str:
    path, _, exported = reference.rpartition(":")
    names = local_name if exported == local_name else f"{exported} as {local_name}"
    return f"import {{ {names} }} from {literal(_specifier(root / path, folder))};"


def _specifier(file: Path, folder: Path) -> str:
    relative = Path(os.path.relpath(file, folder)).as_posix()
    return relative if relative.startswith("../") else f"./{relative}"


def _object(sources: dict[str, str]) -> str:
    return f"{{\n{members(sources, '    ')}\n  }}"
