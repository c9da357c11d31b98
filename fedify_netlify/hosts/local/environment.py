"""Points a process at the local platform, and takes a real site's credentials out of its reach."""

import base64
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from fedify_netlify.backend_api.settings import setting, store_references
from fedify_netlify.backend_api.traits import store_traits
from fedify_netlify.backends.netlify.settings import netlify_queues
from fedify_netlify.config import Site
from fedify_netlify.config.dotenv import Choose, file_variables
from fedify_netlify.config.loading import CONFIG_VARIABLE
from fedify_netlify.core.addresses import is_local, is_local_host, outside_hosts
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.runtime import (
    LIVE_DATABASES_VARIABLE,
    LOCAL_BLOBS_VARIABLE,
    LOCAL_CLOCK_VARIABLE,
    LOCAL_KEY_VARIABLE,
    LOCAL_URL_VARIABLE,
)
from fedify_netlify.errors import ConfigError, MissingCredentialsError
from fedify_netlify.generated.models.blobs import BlobsContext

SITE_ID = "local"
DEPLOY_ID = "0" * 24

_DATABASE_VARIABLE = "NETLIFY_DB_URL"
_OF_A_SITE = re.compile(
    r"NETLIFY(_.*)?|AWL_(API_KEY.*|STORAGE_NAMESPACE|(PERSISTENCE_)?CONTEXT)"
    r"|URL|CONTEXT|SITE_(ID|NAME)|DEPLOY_(ID|URL|PRIME_URL)"
    # A test kit that runs under `dev` has a clock of its own.
    rf"|{LOCAL_CLOCK_VARIABLE}"
)
_DATABASE = re.compile(r"NETLIFY_(DB|DATABASE)_URL.*")
_CREDENTIAL = re.compile(r"NETLIFY_.*(TOKEN|CONTEXT)|AWL_API_KEY.*")
_SHORTEST_CREDENTIAL = 16
_DATABASE_ADDRESS = re.compile(r"^\s*postgres(ql)?://|\bhost\s*=")


def local_variables(site: Site | None, url: str, api_key: str, token: str) -> dict[str, str]:
    context = BlobsContext.model_construct(
        site_id=SITE_ID,
        token=token,
        edge_url=url,
        uncached_edge_url=url,
        api_url=url,
        deploy_id=DEPLOY_ID,
        primary_region="us-east-2",
    )
    blobs = base64.b64encode(stringify(context).encode()).decode()
    variables = {
        **dict.fromkeys(("URL", LOCAL_URL_VARIABLE), url),
        **dict.fromkeys(("AWL_API_KEY", LOCAL_KEY_VARIABLE), api_key),
        **dict.fromkeys(("NETLIFY_BLOBS_CONTEXT", LOCAL_BLOBS_VARIABLE), blobs),
    }
    # With no context at all, a production-only queue can be tried here too.
    if all("dev" in queue.contexts for queue in netlify_queues(site).values()):
        variables["CONTEXT"] = "dev"
    if site and site.path:
        variables[CONFIG_VARIABLE] = str(site.path)
    return variables


def without_a_real_site(environ: Mapping[str, str]) -> dict[str, str]:
    """A variable that copies a site's credential or its database's host goes with the original."""
    copied = [value for name, value in environ.items() if _CREDENTIAL.fullmatch(name)]
    copied = [value for value in copied if len(value) >= _SHORTEST_CREDENTIAL]
    copied += _live_databases(environ)
    return {
        name: value
        for name, value in environ.items()
        if (not _OF_A_SITE.fullmatch(name) or (name == _DATABASE_VARIABLE and is_local(value)))
        and not any(_names(value, secret) for secret in copied)
    }


def _live_databases(environ: Mapping[str, str]) -> list[str]:
    names = filter(_DATABASE.fullmatch, environ)
    return [host for name in names for host in sorted(outside_hosts(environ[name]))]


def _names(value: str, secret: str) -> bool:
    """A short host, such as `db`, must not match any word that happens to hold it."""
    is_distinct = "." in secret or len(secret) >= _SHORTEST_CREDENTIAL
    before = r"(?<![\w-])" if is_distinct else r"(^|@|host=)"
    pattern = rf"{before}{re.escape(secret)}(?![\w.-])"
    return bool(re.search(pattern, value.replace("-pooler.", ".")))


def without_outside_stores(variables: dict[str, str]) -> dict[str, str]:
    """For .env in tests. It often names production's database, which a test would write to."""
    allowed = without_a_real_site({**os.environ, **variables})
    return {
        name: value
        for name, value in variables.items()
        if name in allowed
        and not name.startswith("CLOUDFLARE_")
        and (not _DATABASE_ADDRESS.search(value) or is_local(value))
        and (name != "PGHOST" or is_local_host(value))
    }


def changes(
    environ: Mapping[str, str], local: Mapping[str, str], dotenv: Mapping[str, str], choose: Choose
) -> dict[str, str | None]:
    """What makes `environ` local. None removes a variable.

    What must not come from .env is left empty, since code that loads the file fills each gap.
    """
    changed: dict[str, str | None] = dict.fromkeys(environ.keys() - without_a_real_site(environ))
    allowed = without_a_real_site({**environ, **dotenv}).keys() & choose(dict(dotenv))
    for name in dotenv.keys() - allowed:
        is_harmless = _OF_A_SITE.fullmatch(name) and not name.startswith(("NETLIFY_", "AWL_API"))
        if not is_harmless and (name in changed or environ.get(name) in (None, dotenv[name])):
            changed[name] = ""
    known = environ.get(LIVE_DATABASES_VARIABLE, "").split()
    if live := [*known, *_live_databases(environ), *_live_databases(dotenv)]:
        changed[LIVE_DATABASES_VARIABLE] = " ".join(live)
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environ):
        exempt = environ.get("no_proxy") or environ.get("NO_PROXY")
        if exempt != "*":
            changed["no_proxy"] = changed["NO_PROXY"] = f"{exempt or 'localhost'},127.0.0.1"
    return {**changed, **local}


@contextmanager
def local_environment(
    local: Mapping[str, str], root: Path | None, choose: Choose = dict
) -> Iterator[Callable[[], None]]:
    """Changes the process's own variables, so that its children are local as well.

    It gives a function that does so again, for after code that may have loaded .env over them.
    """
    changed = changes(os.environ, local, file_variables(root) if root else {}, choose)
    before = {name: os.environ.get(name) for name in changed}
    _apply(changed)
    try:
        yield partial(_apply, changed)
    finally:
        _apply(before)


def outside_services(site: Site) -> list[str]:
    """What the YAML declares that is neither emulated nor on this machine."""
    stores = [f"the store {name}" for name in site.store_configs if _is_outside(site, name)]
    emulated = netlify_queues(site)
    return stores + [f"the queue {name}" for name in site.queue_configs if name not in emulated]


def refuse_outside_queue_state(site: Site) -> None:
    """Local work would block a real site's keys, use up its rates and change its jobs."""
    for name, queue in netlify_queues(site).items():
        for store in store_references(queue).values():
            if _is_outside(site, store):
                raise ConfigError(
                    f"The queue {name!r} keeps its state in the store {store!r}, which is on "
                    "another machine and may be a real site's. Give that store a loopback address "
                    "for local work."
                )


def _is_outside(site: Site, name: str) -> bool:
    template = setting(site.store_configs[name], "url")
    if template is None:
        return not store_traits(site.config)[name].is_local_without_url
    try:
        return not is_local(site.runtime.expand(template))
    except MissingCredentialsError:
        return False


def _apply(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
