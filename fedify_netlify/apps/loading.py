"""Imports an app, and tells ASGI from WSGI and from a factory."""

import inspect
import os
from pathlib import Path
from typing import Any, cast

from fedify_netlify.apps.exchange import Asgi
from fedify_netlify.errors import ConfigError
from fedify_netlify.invocation.importing import import_object
from fedify_netlify.text.secrets import describe_error


def import_app(root: Path, reference: str, django_settings: str | None) -> Any:
    """What a factory returns, or else the object itself."""
    if django_settings:
        # The YAML's go before the default in the project's wsgi.py, as they do for a handler.
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", django_settings)
    found = import_object(root, reference)
    if not (inspect.isroutine(found) and _takes(found, 0) and not _takes(found, 3)):
        return found
    if inspect.iscoroutinefunction(found):
        raise ConfigError(f"{reference} is async, and a function that makes an app must not be.")
    try:
        return found()
    except Exception as error:
        raise ConfigError(f"{reference}() failed: {describe_error(error, None)}") from error


def as_asgi(app: Any, reference: str) -> Asgi:
    if callable(app) and not inspect.isclass(app):
        is_async = any(map(inspect.iscoroutinefunction, (app, type(app).__call__)))
        if not is_async and _takes(app, 2):
            from fedify_netlify.apps.wsgi import from_wsgi

            return from_wsgi(app)
        if _takes(app, 3):
            return cast(Asgi, app)
    raise ConfigError(
        f"{reference} is no ASGI or WSGI app, nor a function without arguments that returns one. "
        "Name the object that you would give to uvicorn or gunicorn."
    )


def _takes(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True
