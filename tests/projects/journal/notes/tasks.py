try:
    from django.tasks import task
except ImportError:
    from django_tasks import task

from .models import Note


@task
def mean(numbers):
    import numpy

    Note.objects.create(text=f"mean {(value := float(numpy.mean(numbers)))}")
    return value
