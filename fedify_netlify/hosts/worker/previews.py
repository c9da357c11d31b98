"""Runs each preview's events in a process of that deploy's own.

One worker serves every deploy. A thread or a subprocess that a task starts does not know the task's
event, and goes by the process's variables. Only variables that name the preview keep it out of
production's stores and queues.
"""

import asyncio
import logging
import os
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from fedify_netlify.concurrency.loops import finish_detached
from fedify_netlify.config import Site
from fedify_netlify.core.events import Verdict, WorkloadEvent
from fedify_netlify.core.previews import DRIVER_VARIABLE, current_preview
from fedify_netlify.core.runtime import Runtime, default_runtime
from fedify_netlify.generated.models.config import SiteConfig
from fedify_netlify.hosts import processes
from fedify_netlify.hosts.processes import Answer, Child, Emit, Parent
from fedify_netlify.invocation.log_records import with_task_facts
from fedify_netlify.text.logs import get_logger

_IDLE_PROCESSES_KEPT = 3
_ENOUGH_TIME = timedelta(seconds=10)


class Previews:
    def __init__(self, site: Site, queues: list[str]) -> None:
        self._site = site
        self._queues = queues
        self._children: dict[tuple[str | None, ...], Child] = {}
        """The one that was last used comes last."""

    def takes(self, queue: str, event: WorkloadEvent, branch: str | None) -> bool:
        """Whether the event needs other variables than this process's, and its queue runs there.

        `branch` is the address of the preview's own database, if Netlify has given it one.
        """
        runtime = self._site.runtime
        is_other = bool(branch) or current_preview(runtime, event) != current_preview(runtime)
        contexts = getattr(self._site.queue_configs[queue], "contexts", ())
        return is_other and event.deploy_context in contexts

    async def handle(self, queue: str, branch: str | None, event: WorkloadEvent) -> Verdict:
        if not processes.IS_POSSIBLE:
            return Verdict("dead-letter", "a worker on Windows cannot keep a preview apart")
        child, arrived = self._child_for(event, branch), time.monotonic()
        verdict: Verdict = await child.request((queue, event, arrived))
        return verdict

    async def aclose(self) -> None:
        while self._children:
            child = self._children.popitem()[1]
            if not child.has_ended:
                await asyncio.gather(child.request(None), return_exceptions=True)
            child.kill()

    def _child_for(self, event: WorkloadEvent, branch: str | None) -> Child:
        deploy = {
            "CONTEXT": event.deploy_context,
            "DEPLOY_ID": event.headers.get("x-nf-deploy-id"),
            "DEPLOY_URL": event.deploy_url,
            # Without a branch it has the worker's own database, which its stores then only read.
            DRIVER_VARIABLE: "server" if branch else None,
            **({"NETLIFY_DB_URL": branch} if branch else {}),
        }
        child = self._children.pop(key := tuple(deploy.values()), None)
        idle = [other for other, each in self._children.items() if each.is_idle]
        for other in idle[:-_IDLE_PROCESSES_KEPT]:
            self._children.pop(other).kill()
        if child is None or child.has_ended:
            site, level = self._site, get_logger().getEffectiveLevel()
            variables = {**os.environ, **site.runtime.environ, **deploy}
            environ = {name: value for name, value in variables.items() if value is not None}
            # Defaults stay unset, since some of them depend on what else was given.
            config = site.config.model_dump(by_alias=True, exclude_unset=True)
            child = Child(
                _start, (config, site.root, site.path, self._queues, level), environ=environ
            )
        self._children[key] = child
        return child


def _start(
    parent: Parent, arguments: tuple[Any, Path, Path | None, list[str], int]
) -> tuple[None, Answer]:
    config, root, path, queues, level = arguments
    site = Site(SiteConfig.from_wire(config), root, path=path)
    parent.lifetime.enter_context(default_runtime(Runtime(site=site)))
    handlers = {name: site.handler(name) for name in queues}
    line = "%(asctime)s %(levelname)s preview: %(message)s"
    logging.basicConfig(handlers=[with_task_facts(logging.StreamHandler(), line)])
    get_logger().setLevel(level)

    async def answer(call: tuple[str, WorkloadEvent, float] | None, emit: Emit) -> Verdict | None:
        if call is None:
            await finish_detached()
            return None
        queue, event, arrived = call
        if event.timeout:
            # Starting has used some of the function's time.
            left = event.timeout - timedelta(seconds=time.monotonic() - arrived)
            if left < min(event.timeout / 2, _ENOUGH_TIME):
                return Verdict("sleep", "the preview's process was still starting")
            event = replace(event, timeout=left)
        return await handlers[queue](event)

    return None, answer
