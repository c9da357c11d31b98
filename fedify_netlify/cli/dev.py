import argparse
import logging
import signal
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from fedify_netlify.cli.options import add_config, duration, wrong_call
from fedify_netlify.cli.terminal import note
from fedify_netlify.core.durations import format_duration, roughly
from fedify_netlify.hosts.local.lines import LOG_FORMAT, LOG_TIME, show_logs
from fedify_netlify.invocation.log_records import with_task_facts

if TYPE_CHECKING:
    from fedify_netlify.config import Site
    from fedify_netlify.local import LocalPlatform

_CANNOT_RUN, _NOT_FOUND = 126, 127


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [-- COMMAND ...]"
    add_config(parser)
    parser.add_argument("--port", type=int, help="default: the last run's, or any free one")
    parser.add_argument("--fresh", action="store_true", help="start with no events and no blobs")
    parser.add_argument(
        "--within",
        type=duration,
        metavar="DURATION",
        help="after the command, run only the events that fall due in this time",
    )
    parser.add_argument(
        "--function-timeout",
        type=duration,
        metavar="DURATION",
        default="26.5s",
        help="the function's deadline (default: Netlify's 26.5s)",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit with 1 if a dead letter or endless event is left",
    )
    parser.add_argument(
        "--no-reload", action="store_true", help="keep running the code and YAML that it began with"
    )
    parser.add_argument(
        "--no-isolation",
        action="store_true",
        help="let apps and tasks use packages and files that `build` would not pack",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="log only what goes wrong")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="run it, drain, and exit"
    )


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.cli.dev_serving import serve
    from fedify_netlify.hosts.local.dev import session

    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command and (args.command or args.strict or args.within is not None):
        wrong_call("give a command after --, as in `fedify-netlify dev -- python producer.py`.")
    if not args.function_timeout or not 0 <= (args.port or 0) <= 65535:
        wrong_call("--function-timeout must be positive, and --port from 0 to 65535.")
    show_logs(logging.WARNING if args.quiet else logging.INFO)
    try:
        with session.stopping_on_sigterm():
            return _run_with(command, args) if command else serve(args, partial(_greet, args))
    except session.Terminated:
        return 128 + signal.SIGTERM


def _run_with(command: list[str], args: argparse.Namespace) -> int:
    from fedify_netlify.cli.dev_serving import new_platform
    from fedify_netlify.config import load
    from fedify_netlify.hosts.local.database import PlatformBusyError
    from fedify_netlify.hosts.local.dev import session

    site = load(args.config)
    with ExitStack() as stack:
        try:
            platform = stack.enter_context(new_platform(site, args))
        except PlatformBusyError:
            needs_its_own = args.fresh or args.strict or args.within is not None
            if needs_its_own or (status := _join(site, command)) is None:
                raise
            return status
        stack.enter_context(session.announced(site.root / session.DIRECTORY, platform.environ))
        _greet(args, site, platform, is_first=True)
        return _run_and_drain(platform, command, args)


def _greet(
    args: argparse.Namespace, site: "Site", platform: "LocalPlatform", is_first: bool
) -> None:
    if is_first and not args.quiet:
        note(f"The local platform is at {platform.url}.")
        _list_apps(site, platform.url)
        if (ahead := timedelta(seconds=platform.clock.skipped)) >= timedelta(minutes=1):
            note(f"Its clock is still {roughly(ahead)} ahead. --fresh starts again from now.")
    # As in a function, after the user's own set-up. Django's errors reach no other handler.
    logging.basicConfig(handlers=[with_task_facts(logging.StreamHandler(), LOG_FORMAT, LOG_TIME)])
    _warn_of_outside_services(site)


def _join(site: "Site", command: list[str]) -> int | None:
    from fedify_netlify.config.dotenv import dotenv_of
    from fedify_netlify.hosts.local import environment
    from fedify_netlify.hosts.local.dev import session

    if (environ := session.running_environ(site.root / session.DIRECTORY)) is None:
        return None
    note(f"Using the platform that is running at {environ.get('URL')}. Events are logged there.")
    with dotenv_of(site.root), environment.local_environment(environ, site.root):
        # This terminal's variables may give the stores other addresses.
        environment.refuse_outside_queue_state(site)
        _warn_of_outside_services(site)
        return _run_command(command)


def _run_command(command: list[str]) -> int:
    from fedify_netlify.hosts.local.dev import session

    try:
        return session.run_command(command)
    except OSError as error:
        note(f"error: cannot run {command[0]}: {error.strerror}.")
        raise SystemExit(
            _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        ) from None


def _run_and_drain(platform: "LocalPlatform", command: list[str], args: argparse.Namespace) -> int:
    from fedify_netlify.local import DrainError

    ahead, status = platform.clock.skipped, _run_command(command)
    drained = True
    try:
        platform.drain_blocking(within=args.within)
    except DrainError as error:
        drained = False
        for line in str(error).split("\n"):
            note(line)
    counts = platform.counts()
    dead = counts.pop("dead-lettered")
    summary = ["Drained." if drained else "Stopped."]
    if skipped := round(platform.clock.skipped - ahead):
        summary.append(f"Waiting skipped: {format_duration(timedelta(seconds=skipped))}.")
    if left := sum(counts.values()):
        summary.append(f"Events kept for the next run: {left:,}.")
    if dead:
        summary.append(f"Dead letters: {dead:,}")
        summary.append("(see `fedify-netlify dev -- fedify-netlify dead-letters list`).")
    if dead or not args.quiet:
        note(" ".join(summary))
    return status or int(args.strict and bool(dead or not drained))


def _list_apps(site: "Site", url: str) -> None:
    from fedify_netlify.config.apps import site_apps

    for app in site_apps(site.config):
        note(f"The app {app.name} answers {', '.join(url + path for path in app.config.paths)}")


def _warn_of_outside_services(site: "Site") -> None:
    from fedify_netlify.hosts.local.environment import outside_services

    if outside := outside_services(site):
        note(f"warning: not emulated, so using them reaches the real thing: {', '.join(outside)}.")
