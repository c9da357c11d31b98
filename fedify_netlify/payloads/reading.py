"""Streams the records of a file: one JSON value, an array, or JSON Lines.

Every record is parsed from a window of the file's text, which grows until the record fits.
"""

import codecs
import io
import json
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO, NamedTuple

from pydantic_core import from_json

from fedify_netlify.core.jsontext import DECODER
from fedify_netlify.text.printing import SURROGATE, UNSTORABLE

STDIN = "-"
"""The source that stands for standard input."""

_CHUNK_BYTES = 1 << 17
_LONGEST_RECORD = 32_000_000
# Joined files keep their byte order marks, and old Windows tools end a file with Ctrl-Z.
_SPACE = " \t\n\ufeff\x1a"
_NOT_SPACE = re.compile(f"[^{_SPACE}]")
# A line that starts otherwise goes on with the record above it.
_RECORD_START = re.compile(r'\n(?=[^\s"\]},])')
_NOT_TEXT = "not valid text: save the file as UTF-8"


class FileRecord(NamedTuple):
    """One value and the line on which it starts, or the line of a syntax `error`."""

    line: int
    value: Any
    characters: int = 0
    error: str | None = None


def source_name(source: str | os.PathLike[str]) -> str:
    """How a source is named in messages."""
    return "<stdin>" if source == STDIN else os.fspath(source)


def read_records(
    source: str | os.PathLike[str] | BinaryIO,
    *,
    split_arrays: bool = True,
    max_bytes: int | None = None,
) -> Iterator[FileRecord]:
    """Goes on after a record that is not JSON. Raises OSError if the file cannot be read.

    A record with more values than `max_bytes` of JSON could hold is refused before it is built.
    """
    if source == STDIN:
        source = sys.stdin.buffer
    with ExitStack() as opened:
        if isinstance(source, (str, os.PathLike)):
            source = opened.enter_context(open(source, "rb", buffering=_CHUNK_BYTES))
        yield from _Reader(source, max_bytes).records(split_arrays)


class _Text:
    """A stream's text, in which every line ends in a line feed."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._start = stream.read(4)
        # What is not text becomes half a surrogate pair, which no valid text decodes to.
        decoder = codecs.getincrementaldecoder(json.detect_encoding(self._start))("surrogateescape")
        self._decode = io.IncrementalNewlineDecoder(decoder, translate=True).decode
        self.has_ended = False

    def read(self, size: int = 0) -> str:
        """That many bytes, and the rest of the line unless it is long. "" only at the end."""
        while not self.has_ended:
            data = self._start + self._stream.read(size) if size else self._start
            data += self._stream.readline(_CHUNK_BYTES)
            self._start, self.has_ended = b"", not data
            try:
                if text := self._decode(data, self.has_ended):
                    return text
            except UnicodeDecodeError as error:
                # Broken UTF-16 cannot be read any further. No JSON holds a NUL.
                self.has_ended = True
                return self._decode(data[: error.start - len(error.object)], False) + "\0"
        return ""


class _NotJsonError(Exception):
    def __init__(self, position: int, cause: str) -> None:
        self.position = position
        self.cause = cause


class _TooLargeError(_NotJsonError):
    pass


class _Reader:
    def __init__(self, stream: BinaryIO, max_bytes: int | None) -> None:
        self._file = _Text(stream)
        self._max_bytes = max_bytes or math.inf
        self._text = ""
        self._position = 0
        self._line = 1
        # How much of the window's first line has been dropped.
        self._dropped_columns = 0

    def records(self, split_arrays: bool) -> Iterator[FileRecord]:
        while first := self._peek():
            if first == "[" and split_arrays:
                yield from self._array()
                continue
            try:
                yield self._value()
            except _NotJsonError as error:
                yield self._broken_record(error)

    def _array(self) -> Iterator[FileRecord]:
        opened_on = self._line
        self._position += 1
        try:
            if self._peek() != "]":
                yield self._value()
                while self._peek() == ",":
                    self._position += 1
                    self._peek()
                    yield self._value()
            if self._peek() != "]":
                cause = "expecting ',' or ']'" if self._peek() else "the array is never closed"
                raise _NotJsonError(self._position, cause)
            self._position += 1
        except _NotJsonError as error:
            if self._line == opened_on:
                yield self._broken_record(error)
            else:
                # Inside a long array, nothing tells where the next record starts.
                record = self._described(error)
                yield record._replace(error=f"{record.error}; what follows was not read")
                self._abandon()

    def _value(self) -> FileRecord:
        if not self._position and self._text.endswith("}\n"):
            # This parser takes half the time, but only a whole text. `json` judges what it refuses.
            try:
                value = from_json(self._text, allow_inf_nan=False, cache_strings="keys")
            except (ValueError, TypeError):
                pass
            else:
                return self._taken(value, len(self._text) - 1)
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                # No token spans lines, so more text can only mend the last line.
                offset = error.pos - self._position
                if self._text.find("\n", error.pos) < 0 and self._read_more():
                    continue
                raise _NotJsonError(self._position + offset, _cause(error)) from None
            except RecursionError:
                raise _NotJsonError(self._position, "it nests too deeply") from None
            except ValueError:
                raise _NotJsonError(self._position, "it holds NaN, Infinity or the like") from None
            length = end - self._position
            # The end of the window may cut a number in two.
            if len(self._text) - end > 2 or self._text[-1] == "\n" or not self._read_more():
                break
        end = self._position + length
        source, record = self._text[self._position : end], self._taken(value, end)
        if not source.isascii() and SURROGATE.search(source):
            return FileRecord(record.line, None, error=_NOT_TEXT)
        return record

    def _taken(self, value: Any, end: int) -> FileRecord:
        record = FileRecord(self._line, value, end - self._position)
        self._advance(end)
        return record

    def _broken_record(self, error: _NotJsonError) -> FileRecord:
        """Describes the mistake, and moves to the next line that can start a record."""
        following = _RECORD_START.search(self._text, self._position, error.position + 1)
        if following and self._text[self._position : following.start()].strip() not in ("", "{"):
            end = len(self._text[: following.start()].rstrip())
            record = self._syntax_error(end, "the record is cut short")
        else:
            record = self._described(error)
        while not (following := _RECORD_START.search(self._text, self._position)):
            self._advance(max(self._position, len(self._text) - 1))
            if not self._read_more():
                self._abandon()
                return record
        self._advance(following.end())
        return record

    def _described(self, error: _NotJsonError) -> FileRecord:
        if isinstance(error, _TooLargeError):
            return FileRecord(self._line, None, error=error.cause)
        return self._syntax_error(error.position, error.cause)

    def _syntax_error(self, position: int, cause: str) -> FileRecord:
        if position >= len(self._text):
            position = max(self._position, len(self._text.rstrip()))
        line = self._line + self._text.count("\n", self._position, position)
        if UNSTORABLE.match(self._text, position):
            return FileRecord(line, None, error=_NOT_TEXT)
        start = self._text.rfind("\n", 0, position) + 1
        column = position - start + 1 + (0 if start else self._dropped_columns)
        return FileRecord(line, None, error=f"not JSON at column {column}: {cause}")

    def _peek(self) -> str:
        """The next character that is not space, or "" at the end."""
        while True:
            if self._position == len(self._text) - 1 and self._text[-1] == "\n":
                # As after each of JSON Lines. Nothing in the window is needed any more.
                self._text, self._position = self._file.read(), 0
                self._line, self._dropped_columns = self._line + 1, 0
            if (first := self._text[self._position : self._position + 1]) not in _SPACE:
                return first
            if first:
                found = _NOT_SPACE.search(self._text, self._position)
                self._advance(found.start() if found else len(self._text))
            elif not self._read_more():
                return ""

    def _advance(self, position: int) -> None:
        # Finding is many times quicker than counting.
        if self._text.find("\n", self._position, position) >= 0:
            self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Doubles what is unread at least, so that a long record is parsed only a few times."""
        unread = len(self._text) - self._position
        if unread > _LONGEST_RECORD:
            raise _TooLargeError(self._position, f"the record is over {_LONGEST_RECORD:,} bytes")
        # A value takes far more memory than text, so values are counted before they are built.
        counted = unread > _CHUNK_BYTES
        if counted and _values_in(self._text[self._position :]) > self._max_bytes:
            cause = f"the record takes more than the limit of {self._max_bytes:,} bytes"
            raise _TooLargeError(self._position, cause)
        parts: list[str] = []
        values = 0
        while piece := self._file.read(_CHUNK_BYTES):
            parts.append(piece)
            unread -= len(piece)
            values += _values_in(piece) if counted else 0
            if unread < 0 or values > self._max_bytes:
                break
        if not parts:
            return False
        start = self._text.rfind("\n", 0, self._position) + 1
        self._dropped_columns = self._position - start + (0 if start else self._dropped_columns)
        self._text = "".join([self._text[self._position :], *parts])
        self._position = 0
        return True

    def _abandon(self) -> None:
        self._file.has_ended = True
        self._position = len(self._text)


def _values_in(text: str) -> int:
    """About that many, and never more than the bytes that the text takes on the wire."""
    return sum(map(text.count, "[{,"))


def _cause(error: json.JSONDecodeError) -> str:
    in_string = error.msg.startswith("Invalid control") and error.doc[error.pos] == "\n"
    if in_string or error.pos >= len(error.doc) or error.msg.startswith("Unterminated"):
        return "the record is cut short"
    cause = error.msg.removesuffix(" at")
    return cause[0].lower() + cause[1:]
