"""When a schedule is due, in Python, in the exported function, and by Netlify's cron."""

import json
import re
from datetime import UTC, datetime
from itertools import cycle, product, takewhile
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim

from fedify_netlify import load
from fedify_netlify.export import export
from fedify_netlify.export.utc_cron import utc_cron
from fedify_netlify.tasks.cron import Cron
from fedify_netlify.tasks.schedules import scheduled_tasks
from tests.support.node import run_node

ZONES = ["UTC", "Europe/Berlin", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Santiago"]
ZONES += ["Pacific/Chatham", "America/St_Johns", "Antarctica/Troll"]
CRONS = [
    "30 2 * * *",
    "*/20 2 * * SUN",
    "45 * * 3,4,10 SUN",
    "@daily",
    "10 23 L * *",
    "5 1 LW 3,9 *",
]
CRONS += ["15 0 5 * 5L", "0 2 * * 0#1", "50 1,3 1-7 * *"]


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def slots(cron, start, end):
    return list(takewhile(lambda slot: slot < end, cron.slots_after(start)))


@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        ("30 2 * * *", "2026-03-28T12:00Z", ["29 03:00+0200", "30 02:30+0200"]),
        ("*/20 2 * * *", "2026-03-28T12:00Z", ["29 03:00+0200", "30 02:00+0200"]),
        ("30 2,3 * * *", "2026-03-28T12:00Z", ["29 03:00+0200", "29 03:30+0200"]),
        ("30 2 * * *", "2026-10-24T12:00Z", ["25 02:30+0200", "26 02:30+0100"]),
        ("30 2 * * *", "2026-10-25T01:10Z", ["26 02:30+0100", "27 02:30+0100"]),
        ("*/30 2 * * *", "2026-10-25T00:10Z", ["25 02:30+0200", "26 02:00+0100"]),
        ("30 * * * *", "2026-10-25T00:00Z", ["25 02:30+0200", "25 02:30+0100"]),
        ("30 * * * *", "2026-03-29T00:00Z", ["29 01:30+0100", "29 03:30+0200"]),
    ],
)
def test_summer_time(expression, after, expected):
    runs = Cron(expression, ZoneInfo("Europe/Berlin")).next_runs(seconds(after), 2)
    assert [f"{run:%d %H:%M%z}" for run in runs] == expected


@pytest.mark.parametrize(
    ("expression", "zone", "expected"),
    [
        ("0 9 * * MON", "Europe/Berlin", "0 7-8 * * 1"),
        ("0 5 * * MON", "Asia/Kathmandu", "15 23 * * 0"),
        ("*/5 * * * *", "Asia/Kolkata", "0-55/5 * * * *"),
        ("0 9 * * sat-sun", "UTC", "0 9 * * 0,6"),
        ("0 9 * * MON-SUN", "UTC", "0 9 * * *"),
        ("@yearly", "UTC", "0 0 1 1 *"),
    ],
)
def test_netlify_is_asked_for_few_firings_whatever_the_season(expression, zone, expected):
    for today in ("2026-01-10T00:00Z", "2026-07-10T00:00Z"):
        assert utc_cron(Cron(expression, ZoneInfo(zone)), seconds(today)) == expected


def test_the_function_runs_exactly_the_slots_when_fired_by_its_utc_cron(project):
    pairs = [*product(CRONS[:3], ZONES[:4]), *zip(CRONS[3:] * 2, cycle(ZONES[::-1]))]
    tasks = {f"t{n}": {"schedule": {"cron": c, "timezone": z}} for n, (c, z) in enumerate(pairs)}
    site = load(project.configure(queues={"main": {"tasks": tasks}}))
    export(site)
    start = site.runtime.clock.now() // 60 * 60
    end, cases, expected = start + 370 * 86_400, [], []
    for task in scheduled_tasks(site.config):
        source = project.read(f"netlify/functions/{task.function}.mts")
        firings = CronSim(
            re.search('schedule: "(.*)"', source)[1], datetime.fromtimestamp(start, UTC)
        )
        times = list(takewhile(lambda time: time < end, (f.timestamp() for f in firings)))
        wanted = slots(task.cron, start, end)
        assert wanted
        assert set(wanted) <= set(times), task.cron
        # Around each change of the clocks, and a sample of the rest.
        offset = task.cron.offset_at
        times = [
            t for n, t in enumerate(times) if offset(t - 9000) != offset(t + 9000) or n % 23 < 1
        ]
        times = sorted({*times, *wanted[:: len(wanted) // 20 + 1]})
        cases.append(f"[{re.search(r'(?s), ({.*?})[)];', source)[1]}, {json.dumps(times)}]")
        expected.append([t for t in times if t in wanted])
    project.write(
        "cases.mjs",
        f"""import {{ latestSlot }} from "./netlify/functions/_fedify-netlify/schedule.mts";
        const due = ([schedule, times]) =>
          times.filter((time) => latestSlot(schedule, time * 1000 + 900) === time * 1000);
        console.log(JSON.stringify([{",".join(cases)}].map(due)));""",
    )
    found = run_node("netlify", f"await import({json.dumps(str(project.root / 'cases.mjs'))})")
    assert json.loads(found) == expected


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"schedule": "0 9 * *"}, "has 5 fields, and this has 4"),
        ({"schedule": "0 0 9 * * *"}, "has 5 fields, and this has 6"),
        ({"schedule": "0 24 * * *"}, "impossible hour"),
        ({"schedule": "0 0 30 2 *"}, "impossible day-of-month"),
        ({"schedule": "0 0 */31 * 1#5"}, "no date matches"),
        ({"schedule": "@reboot"}, "the named schedules are @hourly"),
        ({"schedule": {"cron": "@daily", "timezone": "new york"}}, "mean 'America/New_York'"),
        ({"schedule": {"cron": "@daily", "timezone": "../+02:00"}}, "write an IANA name"),
        ({"trigger": "deploy-suceeded"}, "deploy-succeeded"),
        ({"trigger": "form-submitted", "schema": "a.json"}, "remove `schema`"),
    ],
)
def test_check_names_a_mistake(project, task, message):
    project.configure(queues={"main": {"tasks": {"digest": task}}})
    result = project.run("check")
    assert result.status == 1
    assert message in result.out


def test_check_prints_the_next_runs(project):
    schedule = {"cron": "0 9 * * mon", "timezone": "Asia/Kathmandu"}
    project.configure(queues={"main": {"tasks": {"digest": {"schedule": schedule}}}})
    assert len(re.findall(r"  Mon \S+T09:00:00\+05:45", project.run("check").out)) == 3
    [runs] = project.run("check", "--json").json()["schedules"]
    assert runs["next_runs"][0].endswith("T09:00:00+05:45")


def test_a_changed_schedule_fails_the_check_and_a_removed_one_loses_its_function(project):
    def configure(**tasks):
        project.configure(queues={"main": {"tasks": tasks}} if tasks else {"main": {}})

    configure(**{"a b": {"schedule": "@daily"}, "a-b": {"schedule": "@daily"}})
    assert project.run("export").status == project.run("export", "--check").status == 0
    assert len(list(project.root.glob("netlify/functions/schedule-main-a-b*"))) == 2
    configure(**{"a b": {"schedule": "@daily"}, "a-b": {"schedule": "@hourly"}})
    assert project.run("export", "--check").status == 1
    configure()
    export(load())
    assert list(project.root.glob("netlify/functions/*.mts")) == []
    export(load(), remove_stale=True)
    assert list(project.files()) == ["fedify-netlify.yaml"]
