"""The packages that this package itself imports in a function."""

from fedify_netlify.backend_api.traits import store_kinds, store_traits
from fedify_netlify.config import Site
from fedify_netlify.core.wire import given
from fedify_netlify.payloads.declared import declared_tasks
from fedify_netlify.tasks.schedules import scheduled_tasks

# The packed Python has no time zones. Any queue may be sent a delivery to sign: that takes http-sf,
# and the packed Python's OpenSSL does the rest.
ALWAYS = ("http-sf>=1.5,<2", "httpx>=0.28,<1", "pydantic>=2.12,<3", "sniffio>=1.3", "tzdata")
FOR_APPS = "a2wsgi>=1.10.10,<2"
FOR_KEYS = "cryptography>=44"

_NH3, _FEEDPARSER = "nh3>=0.3", "feedparser>=6.0.11,<7"
_OF_ACTORS = {"actors", "actor_routes", "actor_source", "find_actor"}
# The parts of the public API that lead to each.
_BY_NAME = {
    FOR_KEYS: {*_OF_ACTORS, "generate_key_pair", "load_key_pair"},
    _NH3: {*_OF_ACTORS, "reaction", "sanitize_html"},
    _FEEDPARSER: {"sync_feed"},
}


def needs(site: Site, names: set[str], extras: set[str]) -> list[str]:
    """For code that uses this package, and `names`. The project asks for these `extras` of it."""
    actors = given(site.config.actors, {}).values()
    names = names | ({"actors"} if actors else set())
    names |= {"sync_feed" for actor in actors if given(actor.feed, None)}
    stores = [type(traits) for traits in store_traits(site.config).values()]
    # A store that the code makes itself is in no YAML.
    stores += [kind for kind in store_kinds() if kind.extra in extras or kind.class_name in names]
    return [
        *sorted({line for kind in stores for line in kind.packages}),
        *(line for line, signs in _BY_NAME.items() if signs & names),
        *(["jsonschema-rs>=0.30"] if declared_tasks(site) else ()),
        *(["cronsim>=2.6,<3"] if scheduled_tasks(site.config) else ()),
    ]
