"""`fedify-netlify validate` as a whole process, beside a Node script on ajv.

The payloads are the recorded envelopes of all four types, each padded to 5 KB, as JSON Lines. Both
programs check every line against the envelope and message schemas. Ours also reads a YAML file,
checks sizes, and decodes each task's payload. Times are medians of 5 alternating runs, start-up
included. A second file holds tasks whose 5 KB are all small values to decode.
Memory is the peak resident size, with the records piped to stdin.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.report import against, print_table
from fedify_netlify.federation import encode_task_data
from tests.support.messages import recorded_envelopes, task_message
from tests.support.node import CHECKOUT, node, peer

RECORDS = 20_000
RECORD_BYTES = 5_000
RUNS = 5
COMMAND = Path(sys.executable).with_name("fedify-netlify")
CONFIG = """\
version: 1
stores: {main: {type: netlify-blobs}}
queues: {main: {ordering: {store: main}}}
"""
# A child's peak starts at its parent's size, so a small process stands between.
PRINT_PEAK = """\
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def padded_lines():
    for envelope in recorded_envelopes():
        padded = envelope["message"].get("activity", envelope["message"]["traceContext"])
        padded["summary"] = ""
        if (room := RECORD_BYTES - len(as_line(envelope))) >= 0:
            padded["summary"] = ("lorem ipsum " * RECORD_BYTES)[:room]
            yield as_line(envelope)


def dense_task_line():
    rows = [{"id": number, "name": f"name number {number}"} for number in range(90)]
    return as_line({"message": task_message(data=encode_task_data({"rows": rows}))})


def as_line(envelope):
    return json.dumps(envelope, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


def measure(command, folder, expected, lines=()):
    """Seconds, CPU seconds and the output of a run that must print `expected`."""
    start = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    with process.stdin, process.stdout:
        process.stdin.writelines(lines)
        process.stdin.close()
        output = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert (process.returncode, expected in output) == (0, True), output
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, output


def peak_megabytes(command, folder, expected, lines):
    output = measure([sys.executable, "-c", PRINT_PEAK, *command], folder, expected, lines)[2]
    return int(output.split()[-1]) / (1e6 if sys.platform == "darwin" else 1e3)


def medians(runs):
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def main(folder):
    samples = list(padded_lines())

    def lines(count):
        return itertools.islice(itertools.cycle(samples), count)

    (folder / "fedify-netlify.yaml").write_text(CONFIG)
    with (folder / "payloads.jsonl").open("wb") as file:
        file.writelines(lines(RECORDS))
    with (folder / "tasks.jsonl").open("wb") as file:
        file.writelines(itertools.repeat(dense_task_line(), RECORDS))
    script = peer("typescript") / "validate.mjs"
    calls = [
        ([COMMAND, "validate", "payloads.jsonl"], f"{RECORDS:,} records in 1 file, none bad"),
        ([node(), script, CHECKOUT / "schemas", "payloads.jsonl"], f"{RECORDS} records, 0 bad"),
        ([COMMAND, "validate", "tasks.jsonl"], f"{RECORDS:,} records in 1 file, none bad"),
        ([COMMAND, "--help"], "usage:"),
        ([COMMAND, "validate", "--help"], "usage:"),
    ]
    rounds = [[measure(call, folder, text)[:2] for call, text in calls] for _ in range(RUNS)]
    ours, ajv, dense, *helps = map(medians, zip(*rounds, strict=True))
    ratio = ours[0] / ajv[0]
    rows = [
        (f"`validate`, {RECORDS:,} envelopes of 5 KB", ours, against("under 2 s", ours[0] < 2)),
        ("Node and ajv, the same file", ajv, against(f"ours is {ratio:.2f}x; 1.3x", ratio <= 1.3)),
        (
            f"`validate`, {RECORDS:,} tasks of 90 objects each",
            dense,
            against("under 2 s", dense[0] < 2),
        ),
        ("`--help`", helps[0], against("under 0.2 s", helps[0][0] < 0.2)),
        ("`validate --help`", helps[1], against("under 0.2 s", helps[1][0] < 0.2)),
    ]
    print_table(
        "Validating payloads",
        ["Run", "Time", "CPU time", "Target"],
        [(name, f"{run[0]:.2f} s", f"{run[1]:.2f} s", target) for name, run, target in rows],
    )
    few, many = (
        peak_megabytes([COMMAND, "validate"], folder, f"{count:,} records", lines(count))
        for count in (RECORDS, RECORDS * 10)
    )
    print_table(
        "Memory of `validate`",
        ["Envelopes", "Peak memory", "Target"],
        [
            (f"{RECORDS:,}", f"{few:.1f} MB", ""),
            (f"{RECORDS * 10:,}", f"{many:.1f} MB", against("no more, to 2%", many <= few * 1.02)),
        ],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
