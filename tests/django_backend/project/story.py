"""What a Django project relies on, in a process of its own. Each `check_` is run in turn."""

from contextlib import suppress
from datetime import timedelta
from importlib import import_module

from fedify_netlify import load
from fedify_netlify.errors import JobCancelledError
from fedify_netlify.testing import LocalPlatform


def texts():
    found = list(Note.objects.order_by("id").values_list("text", flat=True))
    Note.objects.all().delete()
    return found


def raises(kind, function, *args, **kwargs):
    with suppress(kind):
        function(*args, **kwargs)
        return False
    return True


def check_a_result_lasts():
    result = tasks.write.enqueue("é", twice=True)
    assert result.status == "READY"
    platform.drain_blocking()
    found = tasks.write.get_result(result.id)
    assert (found.status, found.attempts, found.errors) == ("SUCCESSFUL", 1, [])
    assert found.return_value == {"written": ["é", django.VERSION[0]]}
    assert (found.args, found.kwargs) == (["é"], {"twice": True})
    assert found.enqueued_at <= found.started_at <= found.finished_at
    assert texts() == ["éé"]
    assert sorted(heard) == [
        ("enqueued", "READY"),
        ("finished", "SUCCESSFUL"),
        ("started", "RUNNING"),
    ]
    assert raises(exceptions.TaskResultDoesNotExist, tasks.write.get_result, "unknown")


def check_an_async_task_enqueues_another():
    tasks.write_async.enqueue("a")
    platform.drain_blocking()
    assert texts() == ["a", "after a"]


def check_deferral_and_priority():
    later = timezone.now() + timedelta(hours=2)
    result = tasks.write.using(run_after=later, priority=-100).enqueue("later")
    platform.drain_blocking(within="1h")
    [event] = platform.events("delayed") + platform.events("hibernating")
    assert event["priority"] == -50
    found = tasks.write.get_result(result.id)
    assert (found.status, found.task.run_after, found.task.priority) == ("READY", later, -100)
    platform.drain_blocking()
    assert texts() == ["later"]


def check_an_ordering_key_waits_for_a_retry():
    result = tasks.fail_at_first.using(ordering_key="k").enqueue(1)
    tasks.write.using(ordering_key="k").using(priority=100).enqueue("second")
    platform.drain_blocking()
    result.refresh()
    assert (result.return_value, result.attempts, len(result.errors)) == (2, 2, 1)
    assert texts() == ["at last", "second"]
    assert ("finished", "FAILED") not in heard


def check_a_failure_has_its_traceback():
    result = tasks.fail_at_first.enqueue(5)
    platform.drain_blocking()
    result.refresh()
    assert (result.status, result.errors[-1].exception_class) == ("FAILED", ValueError)
    assert "ValueError: attempt 2" in result.errors[-1].traceback
    assert heard.count(("finished", "FAILED")) == 1


def check_what_is_not_json_is_refused():
    assert raises(TypeError, tasks.write.enqueue, timezone.now())
    assert raises(TypeError, enqueue_on_commit, tasks.write, timezone.now())
    result = tasks.return_a_model.enqueue()
    platform.drain_blocking()
    result.refresh()
    assert "must return JSON" in result.errors[0].traceback
    assert texts() == ["model"]


def check_a_cancelled_task_has_failed():
    result = tasks.write.using(run_after=timezone.now() + timedelta(days=1)).enqueue("never")
    assert site.federation("main").job(result.id).blocking.cancel()
    platform.drain_blocking()
    result.refresh()
    assert (result.status, result.errors[0].exception_class) == ("FAILED", JobCancelledError)
    assert texts() == []


def check_enqueueing_on_commit():
    with suppress(KeyError), transaction.atomic():
        enqueue_on_commit(tasks.write, "rolled back")
        raise KeyError
    with transaction.atomic():
        enqueue_on_commit(tasks.write, "committed")
        assert not heard
    platform.drain_blocking()
    assert texts() == ["committed"]


def check_tasks_run_after_the_database_has_closed_their_connections():
    for _ in range(2):
        tasks.write_async.enqueue("a")
        blocking.load().federation("main").enqueue_task("own", "b")
        platform.settle_blocking()
        assert sorted(texts()) == ["a", "after a", "b"]
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                "WHERE application_name = 'notes' AND pid <> pg_backend_pid()"
            )


def check_only_a_task_is_run():
    before = len(platform.dead_letters)
    for name in ("os.getcwd", "nowhere.task", ".relative"):
        blocking.load().federation("main").enqueue_task(name)
    platform.drain_blocking()
    assert ["has no task" in dead["reason"] for dead in platform.dead_letters[before:]] == [
        True
    ] * 3


def check_manage_py_finds_no_fault():
    assert list(tasks.framework.default_task_backend.check()) == []
    wrong = TaskBackend("wrong", {"OPTIONS": {"QUEUE": "mian", "queue": "main"}})
    assert [flaw.id for flaw in wrong.check()] == ["fedify_netlify.E001", "fedify_netlify.E002"]


site = load()
with LocalPlatform(site) as platform:
    # The platform has set Django up.
    import django
    from django.db import connection, transaction
    from django.utils import timezone
    from notes import tasks
    from notes.models import Note

    from fedify_netlify import blocking
    from fedify_netlify.django import TaskBackend, enqueue_on_commit

    exceptions = import_module(f"{tasks.framework.__name__}.exceptions")
    signals, heard = import_module(f"{tasks.framework.__name__}.signals"), []
    for what in ("enqueued", "started", "finished"):
        getattr(signals, f"task_{what}").connect(
            lambda task_result, what=what, **_: heard.append((what, task_result.status)), weak=False
        )
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            heard.clear()
            check()
    print(tasks.framework.__name__)
