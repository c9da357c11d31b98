"""A real `fedify-netlify dev`, serving a project of the test's own."""

import json
import os
import subprocess
import sys

import httpx

from fedify_netlify import Runtime, blocking
from tests.support.processes import stop, wait_until


def beside(folder, name):
    """Where a project's code leaves a note for its test, as it cannot write in its own folder."""
    return folder.with_name(f"{folder.name}.{name}")


class Dev:
    def __init__(self, folder, files, *options, module="fedify_netlify"):
        self.folder = folder
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        self._log = folder / "dev.log"
        with self._log.open("w") as stream:
            command = [sys.executable, "-m", module, "dev", *options]
            self.process = subprocess.Popen(command, cwd=folder, stderr=stream)

    def __enter__(self):
        try:
            self.wait_for_log("Ctrl-C stops it")
        except BaseException:
            stop(self.process)
            raise
        session = json.loads((self.folder / ".fedify-netlify/dev.json").read_text())
        self.environ = {**os.environ, **session["environ"]}
        self.url = self.environ["URL"]
        self.dashboard = f"{self.url}/.fedify-netlify/"
        self.site = blocking.load(self.folder, runtime=Runtime(environ=self.environ))
        return self

    def __exit__(self, *exception):
        self.site.close()
        stop(self.process)

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_log(self, text, times=1):
        def is_there():
            assert self.process.poll() is None, self.log
            return self.log.count(text) >= times

        try:
            wait_until(is_there, f"dev to say {text!r}")
        except BaseException as error:
            error.add_note(self.log)
            raise

    def ask(self, change, **form):
        """The dashboard's plan for a change, or its refusal."""
        return httpx.post(
            f"{self.dashboard}change/{change}", data=form, follow_redirects=True, timeout=60
        )

    def confirm(self, plan):
        return httpx.post(plan.url, follow_redirects=True, timeout=60)

    def skip_ahead(self, duration):
        assert "The clock" in self.confirm(self.ask("advance", by=duration)).text
        page = f"{self.dashboard}schedules"
        wait_until(lambda: "skipping to" not in httpx.get(page, timeout=60).text, "the skip to end")

    def edit(self, name, old, new, *, then="Reloaded."):
        """Returns once `dev` has said `then` once more."""
        before, file = self.log.count(then), self.folder / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
        self.wait_for_log(then, before + 1)
