"""The site's apps, and what the YAML may not say of them."""

from collections.abc import Iterator
from datetime import timedelta

from pydantic_core import MISSING

from fedify_netlify.activitypub.actors.addresses import PATHS
from fedify_netlify.apps import limits
from fedify_netlify.apps.declared import SiteApp
from fedify_netlify.apps.routes import pattern_problem, reserved_for
from fedify_netlify.backend_api.traits import queue_traits
from fedify_netlify.config.actors import actors_queue
from fedify_netlify.core.durations import parse_duration
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import AppConfig, SiteConfig
from fedify_netlify.tasks.schedules import triggered_tasks
from fedify_netlify.text.hints import Flaw

_FORMS_PAGE = "/__forms.html"


def _actor_apps(config: SiteConfig) -> Iterator[SiteApp]:
    """An app of the user's that lists `/ap/*` has mounted the routes itself."""
    is_mounted = any(PATHS[-1] in app.paths for app in given(config.apps, {}).values())
    if actors_queue(config) and not is_mounted:
        app = AppConfig(app="fedify_netlify.config.fediverse:create_app", paths=list(PATHS))
        yield SiteApp("fediverse", app, ("actors",))


def site_apps(config: SiteConfig) -> list[SiteApp]:
    """The built-in ones come first, so that a clash is reported at the user's."""
    own = (SiteApp(name, app, ("apps", name)) for name, app in given(config.apps, {}).items())
    return [*_actor_apps(config), *own]


def app_contradictions(config: SiteConfig) -> Iterator[Flaw]:
    routed: list[SiteApp] = []
    for app in site_apps(config):
        flaws = list(_patterns(app))
        if not flaws:
            flaws += _overlaps(app, routed)
            routed.append(app)
        yield from (((*app.place, *path), text) for path, text in (*flaws, *_times(app)))


def app_failures(config: SiteConfig) -> Iterator[Flaw]:
    # Names that differ only in case are one file on macOS and Windows.
    owners = {
        queue.function.lower(): f"the queue {name!r}"
        for name, queue in queue_traits(config).items()
        if queue.function
    }
    for app in site_apps(config):
        if limits.RESERVED_FUNCTION.fullmatch(app.name) or app.name.endswith("-background"):
            yield app.place, f"Netlify has its own use for a function {app.name!r}: rename the app"
        elif owner := owners.get(app.name.lower()):
            yield app.place, f"{owner} has the function name {app.name!r} too: rename one of them"
        owners[app.name.lower()] = f"the app {app.name!r}"


def app_doubts(config: SiteConfig) -> Iterator[Flaw]:
    """Where Netlify does other than the YAML suggests, and says nothing."""
    has_forms, rules = bool(triggered_tasks(config, "form-submitted")), 0
    for app in site_apps(config):
        if has_forms and not any(_patterns(app)) and app.route.takes(_FORMS_PAGE):
            yield (
                (*app.place, "paths"),
                "this app takes a form's POST before Netlify Forms does, so `form-submitted` never "
                f"fires: list {_FORMS_PAGE} under `excluded_paths`, and post forms to that page",
            )
        if (limit := app.config.rate_limit) is MISSING:
            continue
        rules += 1
        if limit.per == "domain":
            yield (
                (*app.place, "rate_limit", "per"),
                "Netlify counts by domain only on its Enterprise plan, and elsewhere deploys the "
                "app with no limit",
            )
        if plans := [plan for plan, most in limits.RATE_RULES.items() if rules > most]:
            yield (
                (*app.place, "rate_limit"),
                f"this is the site's rule number {rules}, which Netlify does not keep on the plans "
                f"{', '.join(plans)}",
            )


def _patterns(app: SiteApp) -> Iterator[Flaw]:
    for key in ("paths", "excluded_paths"):
        for index, pattern in enumerate(given(getattr(app.config, key), ())):
            if problem := pattern_problem(pattern):
                yield (key, index), problem
            elif key == "paths" and (owner := reserved_for(pattern)):
                yield (key, index), f"this path is reserved for {owner}: choose another"


def _overlaps(app: SiteApp, earlier: list[SiteApp]) -> Iterator[Flaw]:
    for index, pattern in enumerate(app.config.paths):
        for other in earlier:
            if path := app.route.overlap(pattern, other.route):
                yield (
                    ("paths", index),
                    f"the apps {other.name!r} and {app.name!r} would both answer {path!r}: narrow "
                    "the paths, or list those of one app under the other's `excluded_paths`",
                )


def _times(app: SiteApp) -> Iterator[Flaw]:
    most = limits.LONGEST_TIMEOUT_SECONDS
    if not timedelta(seconds=1) <= app.timeout <= timedelta(seconds=most):
        yield ("timeout",), f"it must be from 1s to {most}s, as Netlify ends a function at 60s"
    if app.config.rate_limit is not MISSING:
        seconds = parse_duration(app.config.rate_limit.window).total_seconds()
        most = limits.LONGEST_RATE_WINDOW_SECONDS
        if seconds % 1 or not 1 <= seconds <= most:
            yield ("rate_limit", "window"), f"Netlify takes whole seconds, from 1s to {most}s"
