"""The functions that Netlify calls on a schedule or at a site event. They only enqueue."""

import textwrap
from collections.abc import Collection, Iterable
from pathlib import Path

from fedify_netlify.backend_api.typescript import MARK, literal, members, render
from fedify_netlify.backends.netlify.settings import SWEEP_FUNCTION
from fedify_netlify.config import Site
from fedify_netlify.durable.waiting import INTERVAL_MINUTES
from fedify_netlify.export.files import ExportError
from fedify_netlify.export.producer import SHARED_FOLDER, deployed_schedules, swept_queues
from fedify_netlify.tasks.schedules import TRIGGERS, ScheduledTask, triggered_tasks

_READERS = {"deploy-succeeded": "deploySucceeded", "form-submitted": "formSubmitted"}


def site_event_functions(site: Site, folder: Path, *, taken: Collection[Path]) -> dict[Path, str]:
    sources = {task.function: _scheduled(site, task) for task in deployed_schedules(site)}
    if swept_queues(site):
        sources[SWEEP_FUNCTION] = _sweep(site)
    sources |= _triggers(site)
    for path in taken:
        if path.stem.lower() in sources:
            raise ExportError(
                f"Nothing was written: a schedule, a trigger or the sweep needs the function "
                f"{path.stem!r}. Give the queue or app that has it another."
            )
    return {folder / f"{name}.mts": source for name, source in sources.items()}


def starts_tasks(function: Path) -> bool:
    """No event waits for such a function, and a stale one would go on enqueueing."""
    return f'"./{SHARED_FOLDER}/queues.mts"'.encode() in function.read_bytes()


def _sweep(site: Site) -> str:
    schedules = "".join(
        f"\n    catchUp(settings[{literal(task.queue)}], {{\n"
        f"{members(_schedule_options(task), '      ')}\n    }}),"
        for task in deployed_schedules(site)
    )
    return render(
        __package__,
        "sweep_function.mts.template",
        mark=MARK,
        shared=SHARED_FOLDER,
        imports=f'import {{ catchUp }} from "./{SHARED_FOLDER}/schedule.mts";\n' * bool(schedules),
        queues=", ".join(f"settings[{literal(name)}]" for name in swept_queues(site)),
        schedules=schedules and f"{schedules}\n  ",
        minutes=INTERVAL_MINUTES,
    )


def _schedule_options(task: ScheduledTask) -> dict[str, str]:
    fields = task.cron.fields
    last = {fields.LAST: "L", fields.LAST_WEEKDAY: "LW"}
    weekdays = {
        str(day % 7) if isinstance(day, int) else f"{day[0] % 7}#{last.get(day[1], day[1])}"
        for day in fields.weekdays
    }
    narrowed: dict[str, tuple[Iterable[object], bool]] = {
        "minutes": (sorted(fields.minutes), len(fields.minutes) == 60),
        "hours": (sorted(fields.hours), task.cron.is_hourly),
        "days": ([last.get(d, d) for d in sorted(fields.days)], fields.days >= {*range(1, 32)}),
        "months": (sorted(fields.months), len(fields.months) == 12),
        "weekdays": ([int(d) if d.isdigit() else d for d in sorted(weekdays)], _all(weekdays)),
    }
    return {
        "task": literal(task.name),
        "record": literal(task.function),
        "cron": literal(task.cron.expression),
        "timeZone": literal(task.cron.zone.key),
        **{name: _listed(values) for name, (values, is_all) in narrowed.items() if not is_all},
        **({} if fields.day_and else {"eitherDay": "true"}),
    }


def _scheduled(site: Site, task: ScheduledTask) -> str:
    from fedify_netlify.export.utc_cron import utc_cron

    return render(
        __package__,
        "scheduled_function.mts.template",
        mark=MARK,
        queue=literal(task.queue),
        members=members(_schedule_options(task)),
        utc_cron=literal(utc_cron(task.cron, site.runtime.clock.now())),
        shared=SHARED_FOLDER,
    )


def _all(weekdays: set[str]) -> bool:
    return weekdays >= set("0123456")


def _listed(values: Iterable[object]) -> str:
    return textwrap.fill(literal(list(values)), 86, subsequent_indent="    ")


def _triggers(site: Site) -> dict[str, str]:
    sources = {}
    for trigger, function in TRIGGERS.items():
        if tasks := triggered_tasks(site.config, trigger):
            sources[function] = render(
                __package__,
                "triggers_function.mts.template",
                mark=MARK,
                reader=_READERS[trigger],
                tasks="".join(f"  [settings[{literal(q)}], {literal(n)}],\n" for q, n in tasks),
                shared=SHARED_FOLDER,
            )
    return sources
