from importlib import import_module

import django

from notes.models import Note

framework = import_module("django.tasks" if django.VERSION >= (6,) else "django_tasks")
task = framework.task


@task
def write(text, *, twice=False):
    Note.objects.create(text=text * (1 + twice))
    return {"written": (text, django.VERSION[0])}


@task
async def write_async(text):
    await Note.objects.acreate(text=text)
    await write.aenqueue(f"after {text}")


@task(takes_context=True)
def fail_at_first(context, times):
    if context.attempt <= times:
        raise ValueError(f"attempt {context.attempt}")
    Note.objects.create(text="at last")
    return context.attempt


@task
def return_a_model():
    return Note.objects.create(text="model")
