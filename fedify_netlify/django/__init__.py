"""A back end for `django.tasks`, and for the `django-tasks` backport before Django 6."""

from fedify_netlify.django.backend import TaskBackend, enqueue_on_commit

__all__ = ["TaskBackend", "enqueue_on_commit"]
