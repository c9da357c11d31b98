"""Decides what pip is asked for: the user's requirements, and what this package needs to run."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fedify_netlify.core.text import decode_text
from fedify_netlify.export.packing import BuildError

_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_HASH = re.compile(r"\s--hash[\s=]\S+")
_COMMENT = re.compile(r"(^|\s)#.*")
_OWN = re.compile(r"(?i)(.*[/\\]|.*#egg=)?fedify[-_.]netlify(?![-_.]?[a-z])")
_WEBASSEMBLY = re.compile(r"([\w.]+)-[^/\\]*wasm32\.whl")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+@")


@dataclass
class Requirements:
    packages: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    """Lines of a requirements file, such as `--index-url`."""
    wants_postgres: bool = False

    def add_list(self, lines: Iterable[str]) -> None:
        for line in map(str.strip, lines):
            if not line or line.startswith("-") or "\n" in line:
                raise BuildError(
                    f"`requirements` takes packages, such as markdown==3.7, and not {line!r}. For "
                    "pip's options, make `python.requirements` the path of a requirements file."
                )
            self._add(line)

    def add_file(self, file: Path, including: tuple[Path, ...] = ()) -> None:
        if file.resolve() in including:
            raise BuildError(f"{file} includes itself.")
        for line in _lines_of(file):
            option, value = match.groups() if (match := _OPTION.fullmatch(line)) else ("", line)
            if option in ("-r", "--requirement"):
                self.add_file(file.parent / value, (*including, file.resolve()))
            elif option in ("-c", "--constraint") and "://" not in value:
                self.options.append(f"-c {(file.parent / value).absolute().as_uri()}")
            elif option in ("", "-e", "--editable"):
                self._add(value)
            elif option != "--require-hashes":
                self.options.append(line)

    def _add(self, line: str) -> None:
        if wheel := _WEBASSEMBLY.search(line):
            raise BuildError(
                f"{without_credentials(line)} is a WebAssembly wheel, and the function runs "
                f"CPython on Linux. List `{wheel[1]}` in its place, or a manylinux wheel."
            )
        # The pack gets the copy that runs `build`, without the tools that only commands use.
        if _OWN.match(line):
            self.wants_postgres |= bool(re.search(r"\[.*postgres.*\]", line))
        else:
            self.packages.append(line)


def package_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def without_credentials(text: str) -> str:
    return _URL_CREDENTIALS.sub("", text)


def _lines_of(file: Path) -> Iterator[str]:
    try:
        text = decode_text(file.read_bytes())
    except OSError as error:
        raise BuildError(f"Cannot read the requirements file {file}: {error.strerror}.") from None
    for line in re.sub(r"\\(\r\n?|\n)", " ", text).splitlines():
        # With one hash, pip would demand them of the packages that `build` adds as well.
        if line := _HASH.sub("", _COMMENT.sub("", line)).strip():
            yield line
