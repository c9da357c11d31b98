"""Why Netlify's build could pass and still leave the site without a router."""

import re
from collections.abc import Iterator

from pydantic_core import MISSING

from fedify_netlify.backends.netlify.settings import netlify_queues
from fedify_netlify.config import Site
from fedify_netlify.export.files import shown
from fedify_netlify.export.netlify_toml import NetlifyToml

_NO_ROUTER = "so the Async Workloads extension adds no router to this deploy"


def build_warnings(site: Site) -> Iterator[str]:
    """Call it before the functions are exported, which makes their folder."""
    queues = netlify_queues(site).values()
    if all(queue.consumer is MISSING for queue in queues):
        return
    root, environ = site.root, site.runtime.environ
    toml = NetlifyToml(root)
    on_netlify = environ.get("NETLIFY") == "true" or "NETLIFY_BUILD_BASE" in environ
    on_netlify |= environ.get("NETLIFY_LOCAL") == "true"
    if not toml.names_functions_folder and not toml.functions_folder.is_dir():
        folder = shown(toml.functions_folder, root)
        yield (
            f"{folder} did not exist when the build began. In a build on Netlify the extension "
            f'then adds no router. Commit that folder, or put `directory = "{folder}"` under '
            "[functions] in netlify.toml."
        )
    has_key = any(re.fullmatch(r"AWL_API_KEY(_P\d+)?", n) and v for n, v in environ.items())
    if on_netlify and not has_key:
        yield (
            f"AWL_API_KEY is not among the build's variables, {_NO_ROUTER}. Install the extension, "
            "create a key in its settings, and give that variable the Builds and Functions scopes."
        )
