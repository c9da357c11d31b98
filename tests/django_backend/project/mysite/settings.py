import os
from pathlib import Path

import django

BASE_DIR = Path(__file__).parents[1]
INSTALLED_APPS = ["notes", *(["django_tasks"] if django.VERSION < (6,) else [])]
TASKS = {"default": {"BACKEND": "fedify_netlify.django.TaskBackend"}}
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": "postgres",
        "OPTIONS": {"conninfo": os.environ.get("NOTES_DATABASE", ""), "application_name": "notes"},
        "CONN_MAX_AGE": None,
    }
}
