"""Checks every record of files, folders and stdin."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from fedify_netlify.config import Site
from fedify_netlify.core.hints import dotted
from fedify_netlify.core.secrets import scrub
from fedify_netlify.validation.payloads import QueueRecords, SchemaRecords
from fedify_netlify.validation.records import read_records, source_name

_ENDINGS = (".json", ".jsonl", ".ndjson")


@dataclass(frozen=True)
class PayloadProblem:
    """`path` is `$` for a whole record. `line` is where the record starts."""

    file: str
    line: int
    path: str
    cause: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.path}: {self.cause}"


class Validation:
    """Yields problems as it reads, and counts `files`, `records` and `bad_records` on the way."""

    def __init__(
        self,
        site: Site | None = None,
        *,
        queue: str | None = None,
        schema: str | os.PathLike[str] | None = None,
        max_bytes: int | None = None,
    ) -> None:
        if queue is not None and (site is None or queue not in site.queue_configs):
            raise ValueError(f"There is no queue {queue!r} to check payloads for.")
        self._checker = (
            QueueRecords(site, queue, max_bytes)
            if schema is None
            else SchemaRecords(os.fspath(schema), max_bytes)
        )
        self.files = self.records = self.bad_records = 0

    def problems(self, sources: Iterable[str | os.PathLike[str]]) -> Iterator[PayloadProblem]:
        """A source is a file, a folder, or "-" for stdin."""
        for source in sources:
            for file in _files(os.fspath(source)):
                try:
                    yield from self._of_file(file)
                    self.files += 1
                except OSError as error:
                    yield PayloadProblem(file, 1, "$", f"cannot be read: {error.strerror}")

    def _of_file(self, file: str) -> Iterator[PayloadProblem]:
        name = source_name(file)
        for record in read_records(file, split_arrays=self._checker.split_arrays):
            self.records += 1
            if record.error:
                self.bad_records += 1
                yield PayloadProblem(name, record.line, "$", record.error)
            elif mistakes := self._checker.mistakes(record.value, record.characters):
                self.bad_records += 1
                message = _message_in(record.value)
                for path, cause in mistakes:
                    where = scrub(dotted(path), message) or "$"
                    yield PayloadProblem(name, record.line, where, scrub(cause, message))


def _files(source: str) -> Iterator[str]:
    """A folder that cannot be listed is yielded itself, so that reading it fails in the open."""
    try:
        entries = sorted(os.scandir(source), key=lambda entry: entry.name)
    except OSError:
        yield source
        return
    for entry in entries:
        name = entry.name.lower()
        if name.startswith(".") or name == "node_modules" or name.endswith(".schema.json"):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _files(entry.path)
        elif name.endswith(_ENDINGS):
            yield entry.path


def _message_in(record: Any) -> Any:
    for member in ("data", "message"):
        if isinstance(record, dict) and isinstance(record.get(member), dict):
            record = record[member]
    return record
