"""What a function has in place of the YAML."""

import json
from typing import Any

from fedify_netlify.config import Site, packed
from fedify_netlify.payloads.declared import declared_tasks


def packed_settings(site: Site, folder: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The config, and each task's schema with the files that it refers to joined in.

    The config looks for those in `folder`.
    """
    config = packed.to_plain(site.config)
    # Requirements are of no use at run time, and a URL among them may hold a token.
    config.pop("python", None)
    for queue in config.get("queues", {}).values():
        queue.get("consumer", {}).pop("requirements", None)
    files = {}
    for task in declared_tasks(site):
        from fedify_netlify.export.schema_bundle import bundled_schema

        name = f"task-schemas/{task.module}.json"
        files[name] = json.dumps(bundled_schema(task.schema, task.class_name))
        config["queues"][task.queue]["tasks"][task.name]["schema"] = f"{folder}/{name}"
    return config, files
