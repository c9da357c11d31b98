"""One-page apps, bundled by Netlify's bundler and run through Netlify's own entry point.

Each figure stands beside that of an empty JavaScript workload, run in turn with it. A cold start
counts the CPU of Node and its child up to the end of the first request: the median of 7. Warm
figures are medians of 500 requests.
"""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import bench_function
from benchmarks.bench_function import build_project, cpu_seconds, medians
from benchmarks.report import against, print_table
from tests.support.function import Lambda, bundle_with_one_pack
from tests.support.netlify import NetlifyServers

COLD_STARTS = 7
WARM_REQUESTS = 500
COLD_TARGETS = {"Flask": 1.8, "FastAPI": 2.5}
WARM_TARGET_MS = 3
FUNCTIONS = ("javascript", "plain", "flask", "fastapi")
JAVASCRIPT = "netlify/functions/javascript.mts"
FILES = {
    "fedify-netlify.yaml": """\
version: 1
python: {requirements: [fastapi, flask]}
apps:
  flask: {app: "on_flask:app", paths: [/flask]}
  fastapi: {app: "on_fastapi:app", paths: [/fastapi]}
""",
    "on_flask.py": """\
from flask import Flask

app = Flask(__name__)


@app.get("/flask")
def page():
    return "<p>Hello</p>" * 200
""",
    "on_fastapi.py": """\
from fastapi import FastAPI
from fastapi.responses import HTMLResponse

app = FastAPI()


@app.get("/fastapi", response_class=HTMLResponse)
async def page():
    return "<p>Hello</p>" * 200
""",
    "netlify/functions/plain.mts": 'export default () => new Response("<p>Hello</p>".repeat(200));',
    JAVASCRIPT: bench_function.FILES[JAVASCRIPT],
}


def call(function, name):
    """The milliseconds that it took."""
    if name == "javascript":
        return bench_function.invoke(function) * 1000
    start = time.perf_counter()
    function.visit(f"/{name}")
    return (time.perf_counter() - start) * 1000


def cold_cpu(deployed, name, servers):
    with Lambda(deployed, name, servers) as function:
        call(function, name)
        return sum(map(cpu_seconds, function.processes()))


def warm_times(deployed, servers):
    with ExitStack() as stack:
        running = {name: stack.enter_context(Lambda(deployed, name, servers)) for name in FUNCTIONS}
        return medians([call(running[n], n) for n in FUNCTIONS] for _ in range(WARM_REQUESTS))


def main(scratch):
    project, deployed = scratch / "project", scratch / "deployed"
    version = build_project(project, FILES)
    bundle_with_one_pack(project, deployed, "flask")
    with NetlifyServers() as servers:
        starts = ([cold_cpu(deployed, n, servers) for n in FUNCTIONS] for _ in range(COLD_STARTS))
        js_cpu, plain_cpu, *cpus = medians(starts)
        js_ms, plain_ms, *times = warm_times(deployed, servers)
    rows = []
    for (framework, most), cpu, ms in zip(COLD_TARGETS.items(), cpus, times, strict=True):
        rows += [
            (
                f"{framework}: cold start, CPU",
                f"{cpu / js_cpu:.2f} times JavaScript's ({cpu:.2f} s against {js_cpu:.2f} s)",
                against(f"{most} times", cpu <= most * js_cpu),
            ),
            (
                f"{framework}: warm overhead",
                f"{ms - js_ms:.1f} ms ({ms:.1f} ms against {js_ms:.1f} ms)",
                against(f"{WARM_TARGET_MS} ms", ms - js_ms <= WARM_TARGET_MS),
            ),
        ]
    plain = f"{plain_cpu:.2f} s of CPU cold, {plain_ms:.1f} ms warm"
    rows.append(("The same page from a plain JavaScript function", plain, ""))
    print_table(f"Apps, on {version}", ("Measure", "Result", "Target"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="bench-apps-") as folder:
        main(Path(folder))
