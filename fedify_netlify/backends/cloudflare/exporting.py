"""The files under cloudflare/: D1's migrations, the proxy Worker and its wrangler config."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backend_api.typescript import MARK, literal, render
from fedify_netlify.backends.cloudflare import d1_schema
from fedify_netlify.backends.cloudflare.client import (
    D1_OVERLOADED,
    D1_TURNED_DOWN,
    ONLY_ON_REST_API,
)
from fedify_netlify.core.runtime import split_template
from fedify_netlify.core.wire import given
from fedify_netlify.errors import ConfigError
from fedify_netlify.generated.models.config import (
    CloudflareQueueConfig,
    D1StoreConfig,
    WorkersKvStoreConfig,
)

FOLDER = "cloudflare"

_COMPATIBILITY_DATE = "2026-01-01"
_ROUTES = {"D1": "d1/database", "KV": "storage/kv/namespaces", "QUEUE": "queues"}


@dataclass
class _Resource:
    """A database, namespace or queue. Several entries of the YAML may name the same one."""

    kind: str
    id: str
    name: str
    binding: str
    chosen: bool = False
    tables: set[str] = field(default_factory=set)


def cloudflare_files(site: SiteView) -> dict[str, str]:
    """By path from the project's root."""
    resources = _resources(site)
    files = {
        f"{FOLDER}/proxy.mjs": _proxy(resources),
        f"{FOLDER}/wrangler.jsonc": _wrangler(resources),
    }
    for resource in resources:
        for table in sorted(resource.tables):
            # Wrangler remembers migrations by name, so a new table must not renumber the others.
            statements = "".join(f"{sql};\n" for sql in d1_schema.creation(table))
            files[f"{FOLDER}/{_migrations(resource)}/0001_{table}.sql"] = f"-- {MARK}\n{statements}"
    return files


def _resources(site: SiteView) -> list[_Resource]:
    found: dict[tuple[str, str], _Resource] = {}
    for name, config in [*site.store_configs.items(), *site.queue_configs.items()]:
        if isinstance(config, D1StoreConfig):
            kind, identifier = "D1", config.database_id
        elif isinstance(config, WorkersKvStoreConfig):
            kind, identifier = "KV", config.namespace_id
        elif isinstance(config, CloudflareQueueConfig):
            kind, identifier = "QUEUE", config.queue_id
        else:
            continue
        default = f"{kind}_{name.upper().replace('-', '_')}"
        resource = found.setdefault((kind, identifier), _Resource(kind, identifier, name, default))
        if isinstance(config, CloudflareQueueConfig):
            resource.name = given(config.queue_name, resource.name)
        if (binding := given(config.binding, None)) and not resource.chosen:
            resource.binding, resource.chosen = binding, True
        if isinstance(config, D1StoreConfig):
            try:
                d1_schema.check_table_name(config.table)
            except ValueError as error:
                raise ConfigError(f"The store {name!r}: {error}") from None
            resource.tables.add(config.table)
    resources = [*found.values()]
    taken = {"CLOUDFLARE_PROXY_TOKEN", *_variables(resources)}
    for resource in resources:
        if resource.binding in taken:
            raise ConfigError(
                f"The proxy Worker would use the name {resource.binding} twice. Give "
                f"{resource.name!r} a `binding` of its own."
            )
        taken.add(resource.binding)
    return resources


def _proxy(resources: list[_Resource]) -> str:
    lines = [
        f"  [{literal(_ROUTES[r.kind])}, {_id_expression(r.id)}, env.{r.binding}],"
        for r in resources
    ]
    return render(
        __package__,
        "proxy.mjs.template",
        mark=MARK,
        resources="\n".join(lines),
        only_on_rest_api=ONLY_ON_REST_API,
        d1_overloaded=literal(D1_OVERLOADED),
        d1_turned_down=literal(D1_TURNED_DOWN),
    )


def _id_expression(template: str) -> str:
    """Reads `${NAME}` from the Worker's variables, so that no value is ever exported.

    A default is left out, as it is from the binding, which would then be another resource's.
    """
    return " + ".join(
        literal(part) if isinstance(part, str) else f'(env.{part[0]} ?? "")'
        for part in split_template(template)
    )


def _wrangler(resources: list[_Resource]) -> str:
    def of(kind: str) -> list[_Resource]:
        return [resource for resource in resources if resource.kind == kind]

    producers = [{"binding": r.binding, "queue": r.name} for r in of("QUEUE")]
    variables = _variables(resources)
    config: dict[str, Any] = {
        "name": "fedify-netlify-proxy",
        "main": "proxy.mjs",
        "compatibility_date": _COMPATIBILITY_DATE,
        "vars": {name: f"${{{name}}}" for name in variables},
        "d1_databases": [
            {"binding": r.binding, "database_id": _bare(r.id), "migrations_dir": _migrations(r)}
            for r in of("D1")
        ],
        "kv_namespaces": [{"binding": r.binding, "id": _bare(r.id)} for r in of("KV")],
        "queues": {"producers": producers} if producers else {},
    }
    text = json.dumps({name: value for name, value in config.items() if value}, indent=2)
    # A copy that kept the first line would be taken for a stale export.
    advice = "// Wrangler reads no variables. Deploy a copy: sed 1d wrangler.jsonc | envsubst\n"
    return f"// {MARK}\n{advice if variables else ''}{text}\n"


def _variables(resources: list[_Resource]) -> list[str]:
    parts = [part for resource in resources for part in split_template(resource.id)]
    return sorted({part[0] for part in parts if not isinstance(part, str)})


def _bare(template: str) -> str:
    """Without defaults, which envsubst does not know."""
    return re.sub(r"(\$\{\w+):-[^}]*\}", r"\1}", template)


def _migrations(database: _Resource) -> str:
    return f"migrations/{database.binding}"
