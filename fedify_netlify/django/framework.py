"""Django's tasks framework or its backport, which has the same names in other modules."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

_HAS_OWN = find_spec("django.tasks") is not None
if not _HAS_OWN and not find_spec("django_tasks"):
    raise ImproperlyConfigured("Before Django 6, tasks need the backport: pip install django-tasks")
_USES_OWN = _HAS_OWN and not (settings.configured and "django_tasks" in settings.INSTALLED_APPS)
_PACKAGE = "django.tasks" if _USES_OWN else "django_tasks"

base: Any = import_module(f"{_PACKAGE}.base")
signals: Any = import_module(f"{_PACKAGE}.signals")
exceptions: Any = import_module(f"{_PACKAGE}.exceptions")
BaseTask: Any = base.Task
BaseTaskBackend: Any = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend
InvalidTask: Any = exceptions.InvalidTask if _USES_OWN else exceptions.InvalidTaskError
normalize_json: Any = base.normalize_json
