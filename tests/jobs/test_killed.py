"""A job whose process is really killed, on its last attempt."""

import signal
import subprocess
import sys

CONFIG = """\
version: 1
stores:
  main: {type: netlify-blobs}
queues:
  main:
    jobs: {store: main}
    retries: {max: 0}
    consumer: {type: python, handler: "app:federation"}
    tasks: {mail: {rate: 1/h}}
"""
APP = """\
import os, signal
from fedify_netlify import load

federation = load().federation("main")


@federation.task("mail")
async def mail(ctx, name: str):
    await ctx.step("send", print, "sent", name, flush=True)
    if name == "doomed":
        os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)


@federation.on_task_failure
def hook(ctx, failure):
    print("told", failure.payload, failure.reason)
"""


def test_the_hook_is_told_within_minutes_and_watching_uses_none_of_the_rate(tmp_path):
    (tmp_path / "fedify-netlify.yaml").write_text(CONFIG)
    (tmp_path / "app.py").write_text(APP)

    def dev(code, within):
        command = [sys.executable, "-m", "fedify_netlify", "dev", "--within", within, "--"]
        command += [sys.executable, "-c", f"from app import mail; {code}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)

    killed = dev("mail.blocking.enqueue('doomed', delay='30m')", "1h")
    assert (killed.returncode, killed.stdout) == (-signal.SIGKILL, "sent doomed\n")
    told = dev("pass", "40m")
    assert told.stdout == "told doomed the process was killed, or timed out, while it ran the job\n"
    later = dev("[mail.blocking.enqueue(f'{n}', delay=f'{n * 70}m') for n in (2, 3, 4)]", "290m")
    assert later.stdout == "sent 2\nsent 3\nsent 4\n"
