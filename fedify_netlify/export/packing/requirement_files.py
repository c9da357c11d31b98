"""Reads a requirements file as pip does. uv reads them too, but does not tell what one lists."""

import argparse
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from fedify_netlify.export.packing import BuildError
from fedify_netlify.text.saved import decode_saved

_COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_START_OF_OPTIONS = re.compile(r"^(?=-)|\s(?=--\w)")

Option = tuple[str, str]
"""By its name in pip.conf, such as ("index-url", "https://..."). A switch is "1"."""


class RequirementLine(NamedTuple):
    requirement: str = ""
    options: tuple[Option, ...] = ()


class _Options(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False, argument_default=argparse.SUPPRESS)
        for names in (
            *("-r --requirement", "-c --constraint", "-e --editable", "--hash"),
            *("-i --index-url", "--extra-index-url", "-f --find-links", "--trusted-host"),
            *("--no-binary", "--only-binary", "--use-feature"),
        ):
            self.add_argument(*names.split(), action="append", nargs="+")
        for name in ("--no-index", "--pre", "--prefer-binary", "--require-hashes"):
            self.add_argument(name, action="append_const", const=["1"])

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def read_file(file: Path, including: tuple[Path, ...] = ()) -> Iterator[RequirementLine]:
    """With the lines of the files that it includes."""
    if file.resolve() in including:
        raise BuildError(f"{file} includes itself.")
    try:
        text = decode_saved(file.read_bytes())
    except OSError as error:
        raise BuildError(f"Cannot read the requirements file {file}: {error.strerror}.") from None
    return read_lines(text.splitlines(), file, including)


def read_lines(
    lines: Iterable[str], file: Path, including: tuple[Path, ...] = ()
) -> Iterator[RequirementLine]:
    parser = _Options()
    for line in _whole_lines(lines):
        requirement, *rest = _START_OF_OPTIONS.split(line, maxsplit=1)
        # An editable line may end in a marker, whose quotes a shell would take.
        text, semicolon, marker = "".join(rest).partition(" ;")
        options = []
        for name, value in _parse(parser, text, file):
            if name == "requirement":
                yield from read_file(file.parent / value, (*including, file.resolve()))
            elif name == "editable":
                # A bare word is a folder here, and must not be fetched from the index.
                place = value if re.match(r"[./\\]|[\w+]+:", value) else f"./{value}"
                requirement = place + semicolon + marker
            elif name == "constraint" and "://" not in value:
                options.append((name, (file.parent / value).absolute().as_uri()))
            else:
                options.append((name, value))
        yield RequirementLine(requirement.strip(), tuple(options))


def _parse(parser: _Options, text: str, file: Path) -> list[Option]:
    words = shlex.shlex(text, posix=True)
    # Windows' paths have backslashes, and addresses have fragments.
    words.whitespace_split, words.escape, words.commenters = True, "", ""
    try:
        found, others = parser.parse_known_args(list(words))
    except ValueError as error:
        raise BuildError(f"{file.name} has a wrong option: {error}.") from None
    if others:
        # A value may hold a password.
        option = (others[0] if others[0].startswith("-") else text.split()[0]).partition("=")[0]
        raise BuildError(f"{file.name} has an option that cannot be used as it stands: {option}.")
    # A path with spaces needs no quotes.
    given = vars(found).items()
    return [(name.replace("_", "-"), " ".join(value)) for name, each in given for value in each]


def _whole_lines(lines: Iterable[str]) -> Iterator[str]:
    # Comments go first, since one that ends in a backslash does not go on.
    text = "\n".join(_COMMENT.sub("", line) for line in lines)
    text = _VARIABLE.sub(lambda name: os.environ.get(name[1]) or name[0], text)
    yield from filter(None, map(str.strip, f"{text}\n".replace("\\\n", " ").splitlines()))
