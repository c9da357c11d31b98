"""Chooses the command, and turns errors into messages and exit statuses."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path

from fedify_netlify.cli.starting import starting
from fedify_netlify.errors import ConfigError, FedifyNetlifyError

# Each has a module here with `configure(parser)` and `run(args) -> int`, imported only if chosen.
COMMANDS = {
    "init": "create a small working project",
    "dev": "run the local platform, or a command against it",
    "send": "enqueue the messages or envelopes of a file",
    "worker": "serve the remote consumers, and pull Cloudflare queues",
    "export": "write the function files",
    "build": "export, and pack the python consumers",
    "check": "check the YAML and print retry timelines and next runs",
    "validate": "check payload files",
    "generate": "regenerate this package's bindings, in its checkout",
    "doctor": "try a deployed site end to end, and name what is wrong",
    "dashboard": "serve the web page of a deployed site's work",
    "status": "show each queue's events and waiting ordering keys",
    "jobs": "list, show, signal, retry or cancel jobs",
    "dead-letters": "list, show, retry or delete dead letters",
    "ordering": "skip a sequence, or repair stuck ordering keys",
    "schedules": "list schedules, run one now, or fire a trigger",
    "actors": "post, answer, moderate, follow or move as a fediverse account",
    "kv": "read, write, back up, copy or clean a store",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 for success, 1 for a finding or a failed operation, and 2 for a wrong call."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # What is piped may be JSON, which is UTF-8 whatever the locale.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    parser = build_parser(arguments)
    args = parser.parse_args(arguments)
    if args.version:
        from importlib.metadata import version

        print(version("fedify-netlify"))
        return 0
    if args.command_name is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        with _project_variables(args):
            status: int = args.run_command(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Keep Python from failing again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (FedifyNetlifyError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return status


def _project_variables(args: argparse.Namespace) -> AbstractContextManager[None]:
    """`dev` reads .env itself, anew at each reload. `generate` must run without generated/."""
    if args.command_name in ("dev", "generate", "init"):
        return nullcontext()
    with starting():
        from fedify_netlify.config.dotenv import dotenv_of
        from fedify_netlify.config.loading import find_config, project_root

    try:
        return dotenv_of(project_root(find_config(args.config)))
    except ConfigError:
        # The command says so itself, if it needs the YAML.
        return dotenv_of(Path())


def build_parser(arguments: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fedify-netlify",
        description="Durable, ordered background work and key-value state on Netlify.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.add_argument("--config", metavar="FILE", help="the YAML file")
    commands = parser.add_subparsers(dest="command_name", metavar="COMMAND")
    chosen = next(
        (
            word
            for before, word in zip(["", *arguments], arguments, strict=False)
            if word in COMMANDS and before != "--config"
        ),
        None,
    )
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = import_module(f"{__package__}.{name.replace('-', '_')}")
            module.configure(command)
            command.set_defaults(run_command=module.run)
    return parser
