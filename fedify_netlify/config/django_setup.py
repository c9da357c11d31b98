"""Sets Django up before a handler is imported, since that may import models."""

import os
from importlib.util import find_spec
from pathlib import Path

from pydantic_core import MISSING

from fedify_netlify.errors import ConfigError
from fedify_netlify.generated.models.config import SiteConfig
from fedify_netlify.invocation.importing import import_object

_VARIABLE = "DJANGO_SETTINGS_MODULE"

# Django cannot be set up twice, and a second try would hide why the first failed.
_failures: list[ConfigError] = []


def set_up_django(config: SiteConfig, root: Path) -> None:
    is_declared = config.django is not MISSING
    if config.django is not MISSING:
        if not find_spec("django"):
            raise ConfigError("The YAML has `django`, so add django to the project's requirements.")
        os.environ.setdefault(_VARIABLE, config.django.settings)
    if not os.environ.get(_VARIABLE) or not find_spec("django"):
        return
    if _failures:
        raise _failures[0]
    import django
    from django.apps import apps

    if apps.ready or apps.loading:
        return
    try:
        import_object(root, f"{os.environ[_VARIABLE]}:__name__")
    except ConfigError:
        if is_declared:
            raise
        # The handler's module may first put the project on the path, and then set Django up.
        return
    try:
        django.setup()
    except Exception as error:
        _failures.append(
            ConfigError(f"Django could not be set up: {type(error).__name__}: {error}")
        )
        raise _failures[0] from error
