"""The arguments of the `kv` commands. kv_entries.py and kv_bulk.py carry them out."""

import argparse
import json
import math
from collections.abc import Sequence
from typing import Any

from fedify_netlify.cli.options import add_config, add_json, add_reveal, add_yes
from fedify_netlify.cli.terminal import note
from fedify_netlify.errors import ConfigError, FedifyNetlifyError

_KEY_HELP = """its parts, or one JSON array: followers alice, or '["followers","alice"]'"""
_PREFIX_HELP = "only the keys that start with these parts"


def configure(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    commands = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, summary, add_arguments in (
        ("get", "print an entry's value", _get),
        ("set", "write an entry", _set),
        ("delete", "delete an entry, or all under a prefix", _delete),
        ("list", "print the entries under a prefix", _list),
        ("export", "back a store up into a file", _export),
        ("import", "bring a backup's entries into a store", _import),
        ("copy", "copy the entries of one store into another", _copy),
        ("gc", "count or remove expired entries and tombstones", _gc),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_arguments(command)
        if name != "copy":
            command.add_argument("--store", metavar="NAME", help="needed if the YAML has several")
        add_config(command)
        add_json(command)


def run(args: argparse.Namespace) -> int:
    import asyncio

    from fedify_netlify.cli.kv_bulk import COMMANDS as BULK
    from fedify_netlify.cli.kv_entries import COMMANDS as SINGLE
    from fedify_netlify.config import load

    site = load(args.config)
    by_prefix = args.action == "delete" and args.prefix
    command = BULK[args.action] if by_prefix or args.action not in SINGLE else SINGLE[args.action]

    async def main() -> int:
        async with site:
            return await command(site, args)

    try:
        return asyncio.run(main())
    except ConfigError:
        raise
    except (FedifyNetlifyError, ValueError) as error:
        # The message may name a key or a member, which a stranger may have chosen.
        note(f"error: {error}")
        return 1


def _get(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("key", metavar="KEY", nargs="+", action=_Key, help=_KEY_HELP)
    add_reveal(parser)


def _set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("key", metavar="KEY", nargs="+", action=_Key, help=_KEY_HELP)
    parser.add_argument("value", metavar="VALUE", help="JSON; - reads it from stdin")
    parser.add_argument("--text", action="store_true", help="store VALUE as a string, as it is")
    parser.add_argument("--ttl", metavar="DURATION", help="such as 5m or 30d")
    add_yes(parser)


def _delete(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("key", metavar="KEY", nargs="*", action=_Key, help=_KEY_HELP)
    _add_prefix(parser, "delete every entry whose key starts with these parts")
    _add_rate(parser)
    _add_consent(parser)


def _list(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("key", metavar="PREFIX", nargs="*", action=_Key, help=_PREFIX_HELP)
    _add_selection(parser)
    parser.add_argument("--keys", action="store_true", help="leave out values and expiries")
    parser.add_argument("--limit", metavar="N", type=_count, help="stop after N entries")
    add_reveal(parser)
    _add_rate(parser)


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="it will hold private keys; - for stdout")
    _add_selection(parser)
    parser.add_argument("--resume", action="store_true", help="take up FILE.partial")
    _add_rate(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="replace FILE if it exists")


def _import(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file of `kv export`; - for stdin")
    _add_transfer(parser)


def _copy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="FROM", help="a store's name in the YAML")
    parser.add_argument("target", metavar="TO", help="another store's name")
    _add_transfer(parser)


def _gc(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--remove", action="store_true", help="remove them; on Blobs, needs --writers-stopped"
    )
    parser.add_argument(
        "--writers-stopped", action="store_true", help="remove them: nothing writes to the store"
    )
    parser.add_argument(
        "--shrink", action="store_true", help="turn expired values into tombstones, as writers run"
    )
    parser.add_argument(
        "--idle-keys",
        action="store_true",
        help="count idle ordering keys instead; --writers-stopped removes them",
    )
    _add_prefix(parser, _PREFIX_HELP)
    _add_rate(parser)
    _add_consent(parser)


def _add_transfer(parser: argparse.ArgumentParser) -> None:
    _add_selection(parser)
    parser.add_argument(
        "--on-conflict",
        choices=("stop", "keep", "overwrite"),
        default="stop",
        help="if the target has another value or expiry (default: stop before any write)",
    )
    parser.add_argument(
        "--skip-unfit", action="store_true", help="leave out what the target cannot hold"
    )
    parser.add_argument(
        "--allow-undrained", action="store_true", help="go on though ordering keys have a backlog"
    )
    parser.add_argument(
        "--no-verify", dest="verify", action="store_false", help="do not read anything back"
    )
    _add_rate(parser)
    _add_consent(parser)


def _add_selection(parser: argparse.ArgumentParser) -> None:
    _add_prefix(parser, _PREFIX_HELP)
    parser.add_argument(
        "--exclude-caches", action="store_true", help="leave out what Fedify can fetch again"
    )


def _add_prefix(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument(
        "--prefix", metavar="PART", nargs="+", action=_Key, default=(), help=summary
    )


def _add_rate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rate",
        metavar="N",
        type=_rate,
        help="requests a minute; 0 for no limit (default: the service's limit, if it has one)",
    )


def _add_consent(parser: argparse.ArgumentParser) -> None:
    add_yes(parser)
    parser.add_argument("--dry-run", action="store_true", help="print the plan and change nothing")


class _Key(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        words: str | Sequence[Any] | None,
        option: str | None = None,
    ) -> None:
        parts: Any = list(words or ())
        if option and getattr(namespace, self.dest):
            parser.error(f"give {option} once, followed by all of its parts.")
        if len(parts) == 1 and parts[0].lstrip().startswith("["):
            try:
                parts = json.loads(parts[0])
            except (ValueError, RecursionError):
                parts = None
            if not parts or not all(isinstance(part, str) for part in parts):
                parser.error("""a key in brackets is a JSON array of strings: '["a","b"]'.""")
        setattr(namespace, self.dest, tuple(parts))


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError("give a whole number from 1")
    return int(text)


def _rate(text: str) -> float:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError("give requests a minute as a whole number, or 0")
    return int(text) or math.inf
