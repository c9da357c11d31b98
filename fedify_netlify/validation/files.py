"""Checks every record of files, folders and stdin."""

import os
from collections.abc import Iterable, Iterator

from fedify_netlify.config import Site
from fedify_netlify.generated.models.validate_report import ReportedProblem
from fedify_netlify.payloads.reading import FileRecord, read_records, source_name
from fedify_netlify.text.hints import Flaw, dotted
from fedify_netlify.text.redaction import scrub
from fedify_netlify.validation.checks import QueueCheck, SchemaCheck

_ENDINGS = (".json", ".jsonl", ".ndjson")


class PayloadProblem(ReportedProblem):
    """`path` is `$` for a whole record. `line` is where the record starts."""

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
        self._rules = (
            QueueCheck(site, queue, max_bytes).read_task_schemas()
            if schema is None
            else SchemaCheck(os.fspath(schema), max_bytes)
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
                    yield PayloadProblem(
                        file=file, line=1, path="$", cause=f"cannot be read: {error.strerror}"
                    )

    def _of_file(self, file: str) -> Iterator[PayloadProblem]:
        name, rules = source_name(file), self._rules
        for record in read_records(
            file, split_arrays=rules.split_arrays, max_bytes=rules.max_bytes
        ):
            self.records += 1
            if flaws := flaws_of(record, rules):
                self.bad_records += 1
                for path, cause in in_safe_words(flaws, record):
                    yield PayloadProblem(file=name, line=record.line, path=path or "$", cause=cause)


def flaws_of(record: FileRecord, rules: QueueCheck | SchemaCheck) -> list[Flaw]:
    return [((), record.error)] if record.error else rules.flaws(record.value, record.characters)


def in_safe_words(flaws: list[Flaw], record: FileRecord) -> list[tuple[str, str]]:
    """Each path and cause, without the private keys of the record's message."""
    message = record.value
    for member in ("data", "message"):
        if isinstance(message, dict) and isinstance(message.get(member), dict):
            message = message[member]
    return [(scrub(dotted(path), message), scrub(cause, message)) for path, cause in flaws]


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
