"""Back ends for Django: one for its tasks, and one for its uploaded files."""

from typing import TYPE_CHECKING

from fedify_netlify._lazy import lazy_names

if TYPE_CHECKING:
    from fedify_netlify.django.backend import TaskBackend, enqueue_on_commit
    from fedify_netlify.django.storage import FileStorage, serve_media

__all__ = ["FileStorage", "TaskBackend", "enqueue_on_commit", "serve_media"]

# Before Django 6 tasks need a backport, which a project with only uploads does not have.
_MODULES = {
    "django.backend": "TaskBackend enqueue_on_commit",
    "django.storage": "FileStorage serve_media",
}

if not TYPE_CHECKING:
    __getattr__ = lazy_names(__name__, _MODULES)
