"""Writes and reads the file of `kv export`: a header, the entries, and a trailer."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, TypeVar

from pydantic import ValidationError

from fedify_netlify.core.jsontext import RawJson, stringify
from fedify_netlify.core.kv import KvEntry, expiry_ms, instant_of
from fedify_netlify.core.wire import explain, given, or_missing
from fedify_netlify.errors import StoredFormatError
from fedify_netlify.generated.base import Model
from fedify_netlify.generated.models.kv_backup import BackupEntry, BackupHeader, BackupTrailer
from fedify_netlify.payloads.reading import FileRecord, read_records, source_name

M = TypeVar("M", bound=Model)

BackupFile = str | os.PathLike[str] | BinaryIO

FORMAT = "fedify-netlify-kv"
VERSION = 1


class BackupWriter:
    def __init__(self, stream: BinaryIO, header: BackupHeader) -> None:
        self.entries = 0
        self._stream = stream
        self._digest = hashlib.sha256()
        stream.write(_line(header))

    def write(self, entry: KvEntry) -> None:
        line = _line(
            BackupEntry.model_construct(
                key=list(entry.key),
                value=RawJson(stringify(entry.value)),
                expires_at=or_missing(expiry_ms(entry)),
            )
        )
        self._stream.write(line)
        self._digest.update(line)
        self.entries += 1

    def finish(self) -> None:
        trailer = BackupTrailer(end=True, entries=self.entries, sha256=self._digest.hexdigest())
        self._stream.write(_line(trailer))
        self._stream.flush()


class BackupReader:
    """Raises StoredFormatError. A file is known to be whole only once its last entry is read."""

    def __init__(self, file: BackupFile) -> None:
        named = isinstance(file, (str, os.PathLike))
        self._name = source_name(file) if named else "<stream>"  # type: ignore[arg-type]
        self._records = read_records(file, split_arrays=False)
        self._line = 1
        first = next(self._records, None)
        if first is None:
            raise self.mistake("the file is empty")
        if not isinstance(first.value, dict) or first.value.get("format") != FORMAT:
            raise self.mistake(
                "this is not a file of `kv export`, or it is truncated: it does not start with a "
                "whole header. If it is compressed, unpack it first"
            )
        version = first.value.get("version")
        if isinstance(version, int) and version > VERSION:
            raise self.mistake(f"the format has version {version}. Upgrade fedify-netlify")
        self.header = self._read(BackupHeader, first)

    def __iter__(self) -> Iterator[KvEntry]:
        digest, count = hashlib.sha256(), 0
        for record in self._records:
            if isinstance(record.value, dict) and "end" in record.value:
                self._check_end(self._read(BackupTrailer, record), count, digest.hexdigest())
                return
            entry = self._read(BackupEntry, record)
            try:
                digest.update(_line(record.value))
            except ValueError as error:
                raise self.mistake(str(error).removesuffix(".")) from None
            count += 1
            expires = given(entry.expires_at, None)
            yield KvEntry(
                tuple(entry.key), entry.value, None if expires is None else instant_of(expires)
            )
        raise self.mistake(f"the file is truncated: no trailer follows its {count:,} entries")

    def mistake(self, cause: str) -> StoredFormatError:
        return StoredFormatError(f"{self._name}:{self._line}: {cause}.")

    def _read(self, model: type[M], record: FileRecord) -> M:
        self._line = record.line
        if record.error:
            last = next(self._records, None) is None
            state = "truncated or damaged" if last else "damaged"
            raise self.mistake(f"the file is {state} ({record.error})")
        if not isinstance(record.value, dict):
            raise self.mistake("the file is damaged (each line is a JSON object)")
        try:
            return model.from_wire(record.value)
        except ValidationError as error:
            raise self.mistake(f"the file is damaged ({explain(error)})") from None

    def _check_end(self, trailer: BackupTrailer, count: int, sha256: str) -> None:
        if trailer.entries != count:
            raise self.mistake(
                f"the file has {count:,} entries, but its trailer says {trailer.entries:,}"
            )
        if given(trailer.sha256, sha256) != sha256:
            raise self.mistake(
                "the entries do not match the trailer's sha256, so they have been changed or "
                "reordered. If that was meant, remove sha256 from the trailer"
            )
        if following := next(self._records, None):
            self._line = following.line
            raise self.mistake("text follows the trailer. Import joined files one at a time")


def _line(value: Any) -> bytes:
    return f"{stringify(value)}\n".encode()
