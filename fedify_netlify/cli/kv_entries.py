"""`kv get`, `set`, `delete` and `list`."""

import argparse
import sys
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Any

from fedify_netlify.backend_api.kv_admin import admin_of
from fedify_netlify.cli.kv_reports import key_text
from fedify_netlify.cli.options import choose, wrong_call
from fedify_netlify.cli.terminal import confirm, note, print_report, stoppable
from fedify_netlify.config import Site
from fedify_netlify.core.durations import parse_duration, time_text
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.kv import (
    OWN_PREFIX,
    SHARED_ORDERING_PREFIX,
    KvEntry,
    KvKey,
    KvStore,
    expiry_ms,
    starts_with,
)
from fedify_netlify.durable.notes import OWN_STORE
from fedify_netlify.errors import StoredFormatError
from fedify_netlify.generated.models.kv_report import KeyDeleted, KeySet, ShownEntry
from fedify_netlify.operations.kv import list_entries
from fedify_netlify.operations.kv.entries import look_up
from fedify_netlify.operations.schedules import record_store
from fedify_netlify.tasks.schedules import RECORD_STORE
from fedify_netlify.text.phrases import count
from fedify_netlify.text.printing import printable, printable_json
from fedify_netlify.text.redaction import redacted

_VALUE_WIDTH = 100
_MAX_STDIN_BYTES = 32 * 2**20


def open_store(site: Site, name: str | None) -> tuple[str, KvStore]:
    if name == RECORD_STORE and name not in site.stores:
        return name, record_store(site)
    # A queue's default store does not count, so one declared store needs no --store.
    declared = [store for store in site.stores if store != OWN_STORE or store == name]
    name = choose("store", name, declared or list(site.stores))
    if not (admin := admin_of(site.stores[name])).outlives_process:
        wrong_call(f"the store {name!r} is in a process's memory, so no command can reach it.")
    return name, admin.kv


async def _get(site: Site, args: argparse.Namespace) -> int:
    name, kv = open_store(site, args.store)
    entry = await look_up(kv, _checked(kv, args.key))
    if entry is None:
        note(f"{name} has no entry {key_text(args.key)}.")
        return 1
    value = entry.value if args.reveal else redacted(entry.value)
    print(printable_json(_as_json(entry, value) if args.json else value, indent=2))
    if value != entry.value:
        note("Secrets are hidden. --reveal shows them.")
    return 0


async def _set(site: Site, args: argparse.Namespace) -> int:
    name, kv = open_store(site, args.store)
    key, value = _checked(kv, args.key), _read_value(args)
    try:
        ttl = None if args.ttl is None else parse_duration(args.ttl)
    except ValueError as error:
        wrong_call(printable(f"--ttl: {error}."))
    if not _may_change(key, "Set", yes=args.yes):
        return 1
    await kv.set(key, value, ttl=ttl)
    if args.json:
        print_report(KeySet(key=list(key)))
    else:
        print(f"set {key_text(key)} in {name}")
    return 0


async def _delete(site: Site, args: argparse.Namespace) -> int:
    if not args.key:
        wrong_call("give a KEY, or --prefix. There is no way to delete a whole store.")
    name, kv = open_store(site, args.store)
    key = _checked(kv, args.key)
    try:
        found = await look_up(kv, key) is not None
    except StoredFormatError:
        found = True
    deleted = found and not args.dry_run
    if deleted:
        if not _may_change(key, "Delete", yes=args.yes):
            return 1
        await kv.delete(key)
    if args.json:
        print_report(KeyDeleted(key=list(key), found=found, deleted=int(deleted)))
    elif found:
        print(f"{'deleted' if deleted else 'would delete'} {key_text(key)} from {name}")
    else:
        print(f"{name} has no entry {key_text(key)}")
    return 0


async def _list(site: Site, args: argparse.Namespace) -> int:
    if args.key and args.prefix:
        wrong_call("give the prefix once.")
    _, kv = open_store(site, args.store)
    shown = hidden = damaged = 0

    def unreadable(error: StoredFormatError) -> None:
        nonlocal damaged
        damaged += 1
        note(f"error: {error}")

    entries = list_entries(
        kv,
        args.key or args.prefix,
        exclude_caches=args.exclude_caches,
        unreadable=unreadable,
        requests_per_minute=args.rate,
    )
    async with aclosing(entries):
        async for entry in entries:
            value = entry.value if args.reveal or args.keys else redacted(entry.value)
            hidden += value != entry.value
            if args.json:
                item = entry.key if args.keys else _as_json(entry, value)
                print(",\n" if shown else "[\n", printable_json(item), sep="", end="")
            else:
                print(key_text(entry.key) if args.keys else _as_line(entry, value))
            shown += 1
            if shown == args.limit:
                break
    if args.json:
        print("\n]" if shown else "[]")
    if hidden:
        note(f"Secrets are hidden in {count(hidden, 'entry')}. --reveal shows them.")
    return 1 if damaged else 0


def _checked(kv: KvStore, key: KvKey) -> KvKey:
    try:
        return kv.check_key(key)
    except ValueError as error:
        wrong_call(printable(error))


def _read_value(args: argparse.Namespace) -> Any:
    try:
        text = _read_stdin() if args.value == "-" else args.value
        return text if args.text else parse(stringify(parse(text)))
    except MemoryError:
        wrong_call("VALUE does not fit in memory. Split it over several keys.")
    except UnicodeDecodeError:
        wrong_call("stdin is not UTF-8 text.")
    except ValueError as error:
        wrong_call(f"VALUE, the last word, is not JSON ({error}). For a string, add --text.")


def _read_stdin() -> str:
    with stoppable():
        data = sys.stdin.buffer.read(_MAX_STDIN_BYTES + 1)
    if len(data) > _MAX_STDIN_BYTES:
        wrong_call(
            f"stdin holds more than the {_MAX_STDIN_BYTES // 2**20} MiB that `kv set` takes. Split "
            "the value over several keys, or use `kv import` if it is a backup."
        )
    return data.decode("utf-8-sig")


def _may_change(key: KvKey, verb: str, *, yes: bool) -> bool:
    if not (starts_with(key, SHARED_ORDERING_PREFIX) or starts_with(key, OWN_PREFIX)):
        return True
    warning = "Queues keep their state there, so messages could be lost or run out of order."
    return confirm([f"{verb} {key_text(key)}. {warning}"], yes=yes)


def _as_json(entry: KvEntry, value: Any) -> dict[str, Any]:
    return ShownEntry(key=list(entry.key), value=value, expires_at=expiry_ms(entry)).to_wire()


def _as_line(entry: KvEntry, value: Any) -> str:
    text = stringify(value)
    if len(text) > _VALUE_WIDTH:
        text = text[: _VALUE_WIDTH - 3] + "..."
    return f"{key_text(entry.key)}\t{_instant(entry.expires_at)}\t{printable(text)}"


def _instant(expires_at: datetime | None) -> str:
    return "never" if expires_at is None else time_text(expires_at.astimezone(UTC))


COMMANDS = {"get": _get, "set": _set, "delete": _delete, "list": _list}
