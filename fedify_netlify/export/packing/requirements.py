"""Decides what uv is asked for: the user's requirements, and what this package needs to run."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fedify_netlify.export.packing import BuildError
from fedify_netlify.text.saved import decode_saved

# Where the packages will run.
MARKERS = {
    "os_name": "posix",
    "platform_machine": "x86_64",
    "platform_system": "Linux",
    "sys_platform": "linux",
}
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_HASH = re.compile(r"\s--hash[\s=]+(\S+)")
_NAMES_ONE_FILE = re.compile(r"==[^*]+$|/|\.whl")
_COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
# What follows a package's name in that of its archive, folder or repository.
_AFTER_NAME = re.compile(r"(-\d+\.|\.git\b|[@#\[;\s]).*")
# The large packages that only this package's commands need, each with its module.
_TOOLS = {
    "black": "black",
    "datamodel-code-generator": "datamodel_code_generator",
    "isort": "isort",
    "jsonschema-rs": "jsonschema_rs",
    "py-rattler": "rattler",
    "pyelftools": "elftools",
    "urlpattern": "urlpattern",
    "uv": "uv",
    "watchfiles": "watchfiles",
}
_SIGNS_OF_A_LOCK = {"datamodel-code-generator", "py-rattler"}
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+@")


@dataclass
class Requirements:
    packages: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    """Lines of a requirements file, such as `--index-url`."""
    extras: set[str] = field(default_factory=set)
    """Those of this package that a line asks for."""
    hashes: dict[str, list[str]] = field(default_factory=dict)
    """By the line in `packages`, such as "sha256:..."."""
    requires_hashes: bool = False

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
        try:
            text = decode_saved(file.read_bytes())
        except OSError as error:
            raise BuildError(
                f"Cannot read the requirements file {file}: {error.strerror}."
            ) from None
        self.add_lines(text.splitlines(), file, including)

    def add_lines(self, lines: Iterable[str], file: Path, including: tuple[Path, ...] = ()) -> None:
        """As a requirements file has them."""
        for line in _whole_lines(lines):
            option, value = option_of(line)
            if option in ("-r", "--requirement"):
                self.add_file(file.parent / value, (*including, file.resolve()))
            elif option in ("-c", "--constraint") and "://" not in value:
                self.options.append(f"-c {(file.parent / value).absolute().as_uri()}")
            elif option in ("-e", "--editable"):
                # A bare word is a folder here, and must not be fetched from the index.
                self._add(value if re.match(r"[./\\]|[\w+]+:", value) else f"./{value}")
            elif not option:
                self._add(value)
            elif option == "--require-hashes":
                # uv would demand them of the packages that `build` adds as well.
                self.requires_hashes = True
            else:
                self.options.append(line)
        unpinned = [line for line in self.packages if line not in self.hashes]
        if self.requires_hashes and unpinned and not including:
            raise BuildError(
                f"{file.name} says --require-hashes, and {without_credentials(unpinned[0])} has "
                "no hash. Give it one, or remove that option."
            )

    def drop_tools(self, own: Iterable[str], modules: set[str]) -> None:
        """A lock file lists all that this package depends on, which no function has room for.

        What is among the `own` needs stays, and so does what the code imports as `modules`.
        """
        if not _SIGNS_OF_A_LOCK.issubset(map(package_name, self.packages)):
            return
        unused = {name for name, module in _TOOLS.items() if module not in modules}
        unused -= set(map(package_name, own))
        self.packages = [line for line in self.packages if package_name(line) not in unused]
        self.hashes = {line: self.hashes[line] for line in self.packages if line in self.hashes}

    def _add(self, line: str) -> None:
        line, hashes = _HASH.sub("", line).strip(), _HASH.findall(line)
        # The pack gets the copy that runs `build`, without the tools that only commands use.
        if package_name(_named_by(line)) == "fedify-netlify":
            self.extras.update(re.findall(r"\w+", " ".join(re.findall(r"\[(.*?)\]", line))))
            return
        self.packages.append(line)
        if hashes and not _NAMES_ONE_FILE.search(line.partition(";")[0]):
            # uv would pass over the hashes.
            raise BuildError(f"{line} has a hash, so it needs one version: pin it with ==.")
        if hashes:
            self.hashes.setdefault(line, []).extend(hashes)


def option_of(line: str) -> tuple[str, str]:
    """And its value. A line that names a package has no option."""
    match = _OPTION.fullmatch(line)
    return (match[1], match[2].strip("\"'")) if match else ("", line)


def package_name(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement)[0])


def _named_by(line: str) -> str:
    """The package that a requirement names, or that its path or address ends in."""
    with suppress(InvalidRequirement):
        # A wheel's bare file name is also a valid name.
        return _AFTER_NAME.sub("", Requirement(line).name)
    if named := re.search(r"#egg=([\w.-]+)", line):
        return _AFTER_NAME.sub("", named[1])
    place = re.sub(r"(?<=\.git)@.*|;.*", "", line).strip().rstrip("/\\")
    return _AFTER_NAME.sub("", re.split(r"[/\\]", place)[-1])


def without_credentials(text: str) -> str:
    return _URL_CREDENTIALS.sub("", text)


def _whole_lines(lines: Iterable[str]) -> Iterator[str]:
    # Comments go first, since one that ends in a backslash does not go on.
    text = "\n".join(_COMMENT.sub("", line) for line in lines)
    text = _VARIABLE.sub(lambda name: os.environ.get(name[1]) or name[0], text)
    yield from filter(None, map(str.strip, f"{text}\n".replace("\\\n", " ").splitlines()))
