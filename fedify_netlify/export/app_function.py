"""The function that hands a visitor's request to an app."""

from collections.abc import Sequence

from pydantic_core import MISSING

from fedify_netlify.apps.declared import SiteApp
from fedify_netlify.backend_api.typescript import MARK, literal, members, render
from fedify_netlify.core.durations import milliseconds, parse_duration
from fedify_netlify.export.packed_function import render_config, render_from_pack


def render_app_function(app: SiteApp, included: Sequence[str]) -> str:
    settings = {
        "name": app.name,
        "app": app.config.app,
        "contexts": app.config.contexts,
        "timeoutMs": milliseconds(app.timeout),
    }
    return render(
        __package__,
        "app_function.mts.template",
        mark=MARK,
        members=members({name: literal(value) for name, value in settings.items()}),
        config=render_config(included, _netlify_options(app)),
        from_pack=render_from_pack().rstrip(),
    )


def _netlify_options(app: SiteApp) -> dict[str, object]:
    config = app.config
    options: dict[str, object] = {
        "path": app.route.paths,
        "excludedPath": app.route.excluded,
        "preferStatic": config.prefer_static,
        "memory": config.memory,
        "region": config.region,
    }
    if (limit := config.rate_limit) is not MISSING:
        options["rateLimit"] = {
            "windowLimit": limit.requests,
            "windowSize": int(parse_duration(limit.window).total_seconds()),
            # The bundler takes anything but an array for "domain".
            "aggregateBy": ["ip", "domain"] if limit.per == "ip" else ["domain"],
        }
    return {name: value for name, value in options.items() if value is not MISSING and value}
