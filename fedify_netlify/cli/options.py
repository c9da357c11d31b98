"""Options that several commands share."""

import argparse
import sys
from collections.abc import Collection
from datetime import timedelta
from typing import NoReturn


def add_config(parser: argparse.ArgumentParser) -> None:
    # SUPPRESS keeps a --config that was given before the command's name.
    parser.add_argument(
        "--config",
        metavar="FILE",
        default=argparse.SUPPRESS,
        help="the YAML file (default: fedify-netlify.yaml, here or in config/)",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_yes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="carry out the plan unasked")


def add_reveal(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--reveal", action="store_true", help="show passwords, tokens and private keys too"
    )


def wrong_call(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    raise SystemExit(2)


def choose(kind: str, name: str | None, declared: Collection[str]) -> str:
    """The queue or store that `--queue` or `--store` names, or else the only one."""
    if not declared:
        wrong_call(f"the YAML declares no {kind}.")
    if name is None and len(declared) == 1:
        return next(iter(declared))
    if name is None:
        wrong_call(f"choose a {kind} with --{kind}: {', '.join(declared)}.")
    if name not in declared:
        wrong_call(f"there is no {kind} {name!r}. The YAML declares: {', '.join(declared)}.")
    return name


def duration(text: str) -> timedelta:
    from fedify_netlify.core.durations import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
