"""`dev` with no command: it serves until Ctrl-C, and reloads."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from fedify_netlify.apps.exchange import Message, Receive, Send
from fedify_netlify.apps.routes import DASHBOARD_PREFIX
from fedify_netlify.cli.terminal import note
from fedify_netlify.config import Site, load
from fedify_netlify.config.loading import find_config, project_root
from fedify_netlify.core.durations import format_duration
from fedify_netlify.errors import ConfigError
from fedify_netlify.generated.models.config import SiteConfig
from fedify_netlify.generated.models.dev_reload import ReloadState
from fedify_netlify.hosts.local.database import PlatformBusyError
from fedify_netlify.hosts.local.dev import reloading, session
from fedify_netlify.hosts.local.dev.reloading import DevPlatform, restart, take_reload_state
from fedify_netlify.hosts.local.dev.syntax import importable_files, syntax_errors
from fedify_netlify.hosts.local.dev.watching import FileWatcher

if TYPE_CHECKING:
    from starlette.types import ASGIApp

_POLL_SECONDS = 0.5
_WAITING = "Waiting for running events to end."
_NO_YAML = SiteConfig(version=1)


def serve(args: argparse.Namespace, greet: Callable[[Site, DevPlatform, bool], None]) -> int:
    handover, environ, folder = take_reload_state(), dict(os.environ), os.getcwd()
    config = Path(os.path.abspath(args.config if handover else find_config(args.config)))
    root, command = project_root(config), _command(args, config)
    with ExitStack() as stack:
        reloads = reloading.IS_POSSIBLE and not args.no_reload
        watcher = stack.enter_context(closing(FileWatcher(root, config))) if reloads else None
        problem, broken = None, syntax_errors(handover.suspects if handover else ())
        if handover:
            platform, problem = _resume(stack, args, config, handover, broken)
        else:
            platform = stack.enter_context(new_platform(load(args.config), args))
        stack.enter_context(session.announced(root / session.DIRECTORY, platform.environ))
        if platform.site:
            greet(platform.site, platform, not handover)
        if not handover:
            note(f"The dashboard is at {platform.url}{DASHBOARD_PREFIX}/")
            note("Run commands against it with `fedify-netlify dev -- COMMAND`. Ctrl-C stops it.")
        elif problem:
            for line in [*problem.split("\n"), "Events wait until this is mended."]:
                note(line)
        elif broken:
            for line in "\n".join(broken.values()).split("\n"):
                note(line)
            note("Reloaded. The site does not import that file, so events go on.")
        elif not args.quiet:
            note("Reloaded.")
        try:
            changed = _wait_for_changes(platform, watcher)
            if not args.quiet:
                note(f"{os.path.relpath(min(changed), root)} has changed.")
            platform.finish_running(lambda: note(_WAITING))
        except session.Terminated:
            return 0
        except KeyboardInterrupt:
            # A job that is cut short has used an attempt.
            with suppress(KeyboardInterrupt):
                platform.finish_running(lambda: note(f"{_WAITING} Ctrl-C again stops them."))
            return 0
        unproven = map(Path, handover.suspects) if handover and problem else broken
        following = platform.hand_over(
            {*changed, *(watcher.changes(0) if watcher else ()), *unproven}
        )
        os.chdir(folder)
    return restart(following, command, environ)


def new_platform(
    site: Site,
    args: argparse.Namespace,
    handover: ReloadState | None = None,
    problem: str | None = None,
) -> DevPlatform:
    """With a `problem` it takes events in, and runs none."""
    platform = DevPlatform(
        None if problem else site,
        handover,
        isolated=not args.no_isolation,
        directory=site.root / session.DIRECTORY,
        fresh=args.fresh,
        port=args.port,
        function_timeout=args.function_timeout,
    )

    @cache
    def dashboard() -> "ASGIApp":
        """Made at the first visit, so that `dev` starts and reloads sooner."""
        from fedify_netlify.dashboard.app import create_app
        from fedify_netlify.dashboard.board import Board
        from fedify_netlify.dashboard.readings import Readings

        readings = Readings(refresh_seconds=1, visit_seconds=0)
        has_yaml = site.config is not _NO_YAML
        board = Board(site, readings, not problem, platform.skipping, problem, has_yaml)
        board.in_consumer = platform.in_consumer
        return create_app(board)

    async def visit(scope: Message, receive: Receive, send: Send) -> None:
        await dashboard()(scope, receive, send)

    platform.mounts[DASHBOARD_PREFIX] = visit
    platform.outage = problem
    return platform


def _resume(
    stack: ExitStack,
    args: argparse.Namespace,
    config: Path,
    handover: ReloadState,
    broken: dict[Path, str],
) -> tuple[DevPlatform, str | None]:
    site = Site(_NO_YAML, project_root(config))

    def start(problem: str | None) -> DevPlatform:
        while True:
            try:
                return stack.enter_context(new_platform(site, args, handover, problem))
            except PlatformBusyError:
                # A `dev -- COMMAND` began in the moment between two runs.
                time.sleep(_POLL_SECONDS)

    try:
        site = load(config)
        # One that is imported only when a task runs would use that task's attempts.
        needed = sorted(broken.keys() & importable_files(site)) if broken else []
        if not (problem := "\n".join(broken[file] for file in needed)):
            return start(None), None
    except ConfigError as error:
        problem = str(error)
    except (Exception, SystemExit) as error:
        problem = f"The project's code did not load: {error!r}"
    return start(problem), problem


def _wait_for_changes(platform: DevPlatform, watcher: FileWatcher | None) -> set[Path]:
    while not (failure := platform.failure):
        if watcher is None:
            time.sleep(_POLL_SECONDS)
        elif changed := watcher.changes(_POLL_SECONDS):
            return changed
    raise failure


def _command(args: argparse.Namespace, config: Path) -> list[str]:
    """The next run's, with no --fresh, and with the same folders to import from."""
    python = [sys.executable, *["-P"] * (os.getcwd() not in sys.path), "-m", "fedify_netlify"]
    options = [
        "--config",
        str(config),
        "--function-timeout",
        format_duration(args.function_timeout),
    ]
    options += ["--quiet"] * args.quiet + ["--no-isolation"] * args.no_isolation
    return [*python, "dev", *options]
