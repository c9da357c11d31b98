"""An app of the site: the user's, or one that a section of the YAML brings."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from fedify_netlify.apps.routes import Route
from fedify_netlify.core.durations import parse_duration
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import AppConfig
from fedify_netlify.text.hints import KeyPath


@dataclass(frozen=True)
class SiteApp:
    name: str
    """Also that of its function."""
    config: AppConfig
    place: KeyPath
    """The section of the YAML that it comes from."""

    @cached_property
    def route(self) -> Route:
        return Route(self.config.paths, given(self.config.excluded_paths, ()))

    @property
    def timeout(self) -> timedelta:
        return parse_duration(self.config.timeout)
