"""Chooses the user's files: what the handlers import, and what `include` names."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path, PurePath

from fedify_netlify.config.loading import FILE_NAME
from fedify_netlify.export.packing import BuildError
from fedify_netlify.export.packing.secrets import secret_by_content, secret_by_name
from fedify_netlify.export.packing.syntax import Code

Read = Callable[[Path], list[Code]]

_PATH = re.compile(r"(?:\./)?(\w[\w ./-]*)")
REFERENCE = re.compile(r"(\w+(?:\.\w+)*)(?:\.|:([\w.]*))?")
"""A string that may name a module, something in it, or the start of either."""
_MODULE = re.compile(r"(\w+)[\w.]*")
_FOLDERS_OF_FRAMEWORKS = ("templates", "jinja2", "fixtures")
_FOREIGN_FOLDERS = frozenset({"__pycache__", "node_modules", ".git", ".fedify-netlify", ".netlify"})


@dataclass
class Sources:
    """Paths count from the project's root, and stay the same in the pack."""

    files: set[Path] = field(default_factory=set)
    withheld: dict[Path, str] = field(default_factory=dict)
    """What `include` matched or a package holds, and is not packed, with the reason."""
    imports: set[str] = field(default_factory=set)
    """The top-level modules that the files import."""
    code: dict[Path, list[Code]] = field(default_factory=dict)
    included: set[Path] = field(default_factory=set)
    """Those that a pattern matched."""


def collect_sources(
    root: Path, modules: Iterable[str], patterns: Iterable[str], read: Read
) -> Sources:
    """A package is packed with all its modules, as any of them may be imported by name."""
    sources, read = Sources(), cache(read)
    files_of = cache(partial(_files_of_module, root))
    for pattern in patterns:
        for file in _matches(root, pattern):
            place = file.relative_to(root)
            if reason := reason_to_withhold(root, file):
                sources.withheld[place] = reason
            else:
                sources.files.add(place)
    sources.included = set(sources.files)

    def imports(place: Path) -> set[str]:
        sources.code[place] = parts = read(root / place)
        names = {name for code in parts for _, name, _ in code.imports}
        names.update(() if is_test(place) else _quoted_modules(root, parts, files_of, read))
        return {name.partition(".")[0] for name in names} - {""}

    included_code = [file for file in sources.files if file.suffix == ".py"]
    pending = {module.partition(".")[0] for module in modules}.union(*map(imports, included_code))
    seen = {"fedify_netlify"}
    while pending := pending - seen:
        seen.add(name := pending.pop())
        for file in files_of(name):
            if reason := reason_to_withhold(root, file, is_module=True):
                raise BuildError(
                    f"{file.relative_to(root)} cannot be packed: {reason}. "
                    "Keep secrets in the site's environment variables, and read them there."
                )
            sources.files.add(file.relative_to(root))
            pending |= imports(file.relative_to(root))
    sources.imports = seen
    return sources


def _quoted_modules(
    root: Path, parts: list[Code], files_of: Callable[[str], list[Path]], read: Read
) -> Iterator[str]:
    """The project's modules that strings name, as "mail:send" and "config.Production" do.

    A bare word, or a start such as "plugins.", counts only beside an import by a computed name.
    """
    computes_imports = any(code.computes_imports for code in parts)
    texts = {text for code in parts for text in code.strings}
    for match in filter(None, map(REFERENCE.fullmatch, texts)):
        top, *rest = filter(None, re.split(r"[.:]", match[0]))
        # A long word in another script would be too long for a file's name.
        if not (top.isascii() and (rest or computes_imports)):
            continue
        if top == "tests" or _is_foreign(root / top) or os.path.isfile(root / match[0]):
            continue
        files = files_of(top)
        # "mail.example.com" is no reference, since mail.py has nothing called `example`.
        holders = (file for file in files if file.stem in (top, "__init__"))
        members = {part for file in files for part in file.relative_to(root).with_suffix("").parts}
        members.update(name for file in holders for name in read(file)[0].names)
        is_named = files and members.issuperset(rest[:1])
        if is_named and not any(reason_to_withhold(root, file, is_module=True) for file in files):
            yield top


def django_modules(root: Path, settings: str, read: Read) -> list[str]:
    """The settings name apps and middleware in quotes, and may be split over several files."""
    package = settings.partition(".")[0]
    texts = (text for file in _files_of_module(root, package) for text in read(file)[0].strings)
    return [package, *(match[1] for match in map(_MODULE.fullmatch, texts) if match)]


def is_test(file: PurePath) -> bool:
    """A package is packed whole, and its tests never run there."""
    return "tests" in file.parts or file.name.startswith(("test_", "tests.", "conftest."))


def conventional_data(root: Path, sources: Sources, *, has_framework: bool) -> list[str]:
    """As patterns: what gettext, Flask and Django find by themselves, so that no code names it."""
    files = list(visible_files(root))
    found = [file for file in files if file.match("LC_MESSAGES/*.mo")]
    if has_framework:
        found += [file for file in files if file.name == "staticfiles.json"]
        places = {Path(), *(file.parent for file in sources.files if file.suffix == ".py")}
        folders = [
            root / place / name
            for place in sorted(places)
            for name in _FOLDERS_OF_FRAMEWORKS
            if "tests" not in place.parts
        ]
        # Flask and Starlette serve these themselves. Django's are collected for Netlify to serve.
        folders += (
            root / place / "static"
            for file, parts in sorted(sources.code.items())
            for name, place in (("Flask", file.parent), ("StaticFiles", Path()))
            if name in parts[0].may_call and not is_test(file)
        )
        found += [folder for folder in folders if next(_walk(folder), None)]
    return [glob.escape(path.relative_to(root).as_posix()) for path in found]


def visible_files(root: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(root):
        inner[:] = [n for n in inner if not (n.startswith(".") or _is_foreign(Path(folder, n)))]
        yield from filter(Path.is_file, (Path(folder, name) for name in names))


def unpacked_data(root: Path, sources: Sources) -> list[str]:
    """A warning for each file or folder that the code names in quotes, and the pack lacks."""
    packed = {place for file in sources.files for place in (file, *file.parents)}
    warnings: dict[Path, str] = {}
    for file, parts in sorted(sources.code.items()):
        texts = sorted(text for code in parts for text in code.strings)
        for name in (match[1] for match in map(_PATH.fullmatch, texts) if match):
            for place in (file.parent / name, Path(name)):
                if place not in packed and _is_data(root, place):
                    warnings.setdefault(
                        place,
                        f"{file.as_posix()} names {place.as_posix()}, which is not in the pack. "
                        "If the code reads it, list it under `python.include`.",
                    )
    return list(warnings.values())


def _is_data(root: Path, place: Path) -> bool:
    """The YAML is packed in another form, and a secret never is. Nor should Django's rows be."""
    path = root / place
    is_excepted = (
        path.name in (FILE_NAME, "db.sqlite3") or secret_by_name(place) or _is_foreign(path)
    )
    return not is_excepted and os.path.exists(path)


def _files_of_module(root: Path, name: str) -> list[Path]:
    """In Python's order: a package, a module, then a folder without __init__.py."""
    bases = [root, root / "src"]
    for base in bases:
        if (base / name / "__init__.py").is_file():
            bases = [base]
            break
        if (base / f"{name}.py").is_file():
            return [base / f"{name}.py"]
    return [
        file
        for base in bases
        for file in _walk(base / name)
        if file.suffix == ".py" and not secret_by_name(file.relative_to(base))
    ]


def _matches(root: Path, pattern: str) -> list[Path]:
    if PurePath(pattern).anchor or ".." in PurePath(pattern).parts:
        raise BuildError(f"`include` takes paths inside the project, and not {pattern!r}.")
    try:
        found = sorted(root.glob(pattern)) if PurePath(pattern).parts else [root]
    except ValueError as error:
        raise BuildError(f"`include` cannot use {pattern!r}: {error}") from None
    own = [path for path in found if not any(map(_is_foreign, _steps_to(root, path)))]
    files = {file for path in own for file in (_walk(path) if path.is_dir() else [path])}
    if not (files := {file for file in files if file.is_file()}):
        raise BuildError(f"The `include` pattern {pattern!r} matches no file in {root}.")
    return sorted(files)


def _steps_to(root: Path, path: Path) -> list[Path]:
    place = path.relative_to(root)
    return [root / step for step in (place, *place.parents) if step.parts]


def _is_foreign(folder: Path) -> bool:
    return folder.name in _FOREIGN_FOLDERS or (folder / "pyvenv.cfg").exists()


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if not folder.is_dir() or (above and _is_foreign(folder)) or folder.resolve() in above:
        return
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        else:
            yield from _walk(path, above | {folder.resolve()})


def reason_to_withhold(root: Path, file: Path, *, is_module: bool = False) -> str | None:
    real, real_root = file.resolve(), root.resolve()
    inside = real.is_relative_to(real_root)
    # In a monorepo, shared code is often linked in.
    if not inside and not (is_module and real.suffix == ".py"):
        return "it is a link to something outside the project"
    return (
        secret_by_name(file.relative_to(root))
        or (secret_by_name(real.relative_to(real_root)) if inside else None)
        or secret_by_content(file.read_bytes())
    )
