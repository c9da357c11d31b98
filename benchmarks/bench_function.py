"""A `python` consumer, bundled by Netlify's bundler and run through Netlify's own entry point.

The empty task has `job: false`, so that no store's time is counted. A cold start is also measured
for an empty job, with its requests to the Blobs server.

Each figure stands beside that of an empty JavaScript workload, run in turn with it. A cold start
lasts from starting Node to the end of the first event, and counts the CPU of Node and its child:
the median of 9. Warm figures are medians of 500 events. Memory is the resident size of both
processes. Netlify's SDK holds on to each invocation for 10 s, so Node's size depends on the rate of
events: it is taken at no more than 40 a second.
"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.report import against, print_table
from fedify_netlify.export.packing import PACK_FOLDER
from fedify_netlify.federation import encode_task_data
from tests.support.function import Lambda, build, deploy, prepare
from tests.support.messages import task_message
from tests.support.netlify import NetlifyServers

COLD_STARTS = 9
WARM_EVENTS = 500
INVOCATIONS = 2000
SECONDS_APART = 1 / 40
FLAT_MB = 10
FLOOR = """\
import gc; gc.disable()
import asyncio, json, time, pydantic
class Model(pydantic.BaseModel):
    number: int = pydantic.Field(1)
print(time.process_time())
"""
FILES = {
    "fedify-netlify.yaml": """\
version: 1
stores: {main: {type: netlify-blobs}}
queues:
  main:
    event: bench
    ordering: {store: main}
    consumer: {type: python, handler: "app:federation"}
    tasks: {empty: {job: false}}
""",
    "app.py": """\
from fedify_netlify import load

site = load()
federation = site.federation("main")


@federation.task("empty")
async def empty(ctx, payload):
    pass


@federation.task("job")
async def job(ctx, payload):
    pass


@federation.task("store")
async def store(ctx, payload):
    await site.stores["main"].set(("bench",), payload)
    assert await site.stores["main"].get(("bench",)) == payload
""",
    "netlify/functions/javascript.mts": """\
import { asyncWorkloadFn } from "@netlify/async-workloads";
export default asyncWorkloadFn(async () => {});
""",
}


def invoke(function, task="empty"):
    """The seconds that it took."""
    message = task_message(task, data=encode_task_data({"text": "x" * 2000}))
    start = time.perf_counter()
    function.invoke("bench", {"message": message})
    return time.perf_counter() - start


def check_done(function, count):
    assert function.log().count("attempt 1: done") == count, function.log()[-3000:]


def cpu_seconds(process):
    """From the scheduler's own count, as the usual one has steps of 10 ms."""
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def cold_start(deployed, name, servers, task="empty"):
    start = time.perf_counter()
    with Lambda(deployed, name, servers) as function:
        invoke(function, task)
        seconds = time.perf_counter() - start
        check_done(function, int(name == "main"))
        return seconds, sum(map(cpu_seconds, function.processes()))


def floor(deployed):
    """The CPU that the packed Python takes for asyncio and one pydantic model, and nothing else."""
    python = deployed / "main" / PACK_FOLDER / "python/bin/python3"
    environ = {"PYDANTIC_DISABLE_PLUGINS": "__all__"}
    return float(subprocess.check_output([python, "-I", "-B", "-c", FLOOR], env=environ))


def warm_times(deployed, servers):
    with (
        Lambda(deployed, "main", servers) as python,
        Lambda(deployed, "javascript", servers) as javascript,
    ):
        pairs = [(invoke(python), invoke(javascript)) for _ in range(WARM_EVENTS)]
        check_done(python, WARM_EVENTS)
    return [statistics.median(times) * 1000 for times in zip(*pairs, strict=True)]


def memory(deployed, servers):
    """Node's and Python's megabytes after each event."""
    with Lambda(deployed, "main", servers) as function:
        invoke(function, "store")
        processes, sizes = function.processes(), []
        for _ in range(INVOCATIONS):
            seconds = invoke(function, "store")
            sizes.append([process.memory_info().rss / 1e6 for process in processes])
            time.sleep(max(0, SECONDS_APART - seconds))
        check_done(function, INVOCATIONS + 1)
    return sizes


def medians(rows):
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def build_project(project, files):
    """The version of the packed Python."""
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    return build(prepare(project))["python"]


def main(scratch):
    project, deployed = scratch / "project", scratch / "deployed"
    version = build_project(project, FILES)
    start = time.perf_counter()
    build(project)
    rebuild = time.perf_counter() - start
    deploy(project, deployed)
    zipped = (deployed / "zips" / "main.zip").stat().st_size / 1e6
    with NetlifyServers() as servers:
        starts = [
            (
                *cold_start(deployed, "main", servers, "job"),
                *cold_start(deployed, "main", servers),
                *cold_start(deployed, "javascript", servers),
                floor(deployed),
            )
            for _ in range(COLD_STARTS)
        ]
        python, javascript = warm_times(deployed, servers)
        sizes = memory(deployed, servers)
    _, job_cpu, cold, cpu, js_cold, js_cpu, least = medians(starts)
    most = max(map(sum, sizes))
    # Medians, since the size rises and falls with each garbage collection.
    marks = [medians(sizes[n - 100 : n]) for n in (100, 500, 1000, 2000)]
    rows = [
        (
            "Cold start for a job, CPU",
            f"{job_cpu / js_cpu:.2f} times JavaScript's ({job_cpu:.2f} s against {js_cpu:.2f} s)",
            against("1.7 times", job_cpu <= 1.7 * js_cpu),
        ),
        (
            "Cold start with `job: false`, CPU",
            f"{cpu / js_cpu:.2f} times JavaScript's ({cpu:.2f} s against {js_cpu:.2f} s)",
            against("2.2 times", cpu <= 2.2 * js_cpu),
        ),
        ("Python with asyncio and one pydantic model, CPU", f"{least:.2f} s", ""),
        ("Cold start, elapsed", f"{cold:.2f} s against {js_cold:.2f} s", ""),
        (
            "Warm overhead",
            f"{python - javascript:.1f} ms ({python:.1f} ms against {javascript:.1f} ms)",
            against("2 ms", python - javascript <= 2),
        ),
        ("Most memory", f"{most:.0f} MB", against("180 MB", most <= 180)),
        (
            "Node + Python by 100, 500, 1,000 and 2,000 tasks that write and read Blobs",
            ", ".join(f"{node:.0f} + {child:.0f}" for node, child in marks) + " MB",
            against(
                f"at most {FLAT_MB} MB more after 500", sum(marks[3]) - sum(marks[1]) <= FLAT_MB
            ),
        ),
        ("Bundle, zipped", f"{zipped:.1f} MB", against("21 MB", zipped <= 21)),
        ("A second `build`, nothing changed", f"{rebuild:.1f} s", against("5 s", rebuild <= 5)),
    ]
    print_table(f"The python consumer, on {version}", ("Measure", "Result", "Target"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="bench-function-") as folder:
        main(Path(folder))
