"""Brings exported files up to date, touching no file that lacks our mark."""

import difflib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.typescript import MARK
from fedify_netlify.errors import FedifyNetlifyError


class ExportError(FedifyNetlifyError):
    """The site cannot be exported as it stands. Nothing was written."""


@dataclass(frozen=True)
class ExportResult:
    """`changed` was written, or under `check` would be. `stale` is ours, unwanted, and kept."""

    changed: tuple[Path, ...]
    unchanged: tuple[Path, ...]
    stale: tuple[Path, ...]
    removed: tuple[Path, ...]
    diff: str


def is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return MARK.encode() in file.readline(300)


def synchronise(
    wanted: Mapping[Path, str],
    candidates: Iterable[Path],
    root: Path,
    *,
    check: bool,
    remove_stale: bool,
    must_go: Callable[[Path], bool],
) -> ExportResult:
    """`candidates` are the files that an earlier export may have left.

    A stale one that `must_go` is removed unasked.
    """
    if foreign := [path for path in wanted if os.path.lexists(path) and not is_ours(path)]:
        names = ", ".join(shown(path, root) for path in foreign)
        raise ExportError(
            f"Nothing was written: `export` would overwrite {names}, which it did not write. "
            "Move that away, give the queue another `function` name, or rename the app."
        )
    for folder in sorted({folder for path in wanted for folder in path.parents}):
        if os.path.lexists(folder) and not folder.is_dir():
            raise ExportError(f"Nothing was written: {shown(folder, root)} is not a folder.")
    # Where names ignore case, or through a link, a wanted file has a second name.
    kept = [path for path in wanted if path.exists()]
    stale = sorted(
        {path for path in candidates if is_ours(path) and not any(map(path.samefile, kept))}
    )
    present = {path: _read(path) for path in (*wanted, *stale)}
    changed = [path for path in sorted(wanted) if present[path] != wanted[path]]
    diff = "".join(
        _diff(shown(path, root), present[path], wanted.get(path)) for path in (*changed, *stale)
    )
    removed: list[Path] = []
    if not check:
        for path in changed:
            _write(path, wanted[path])
        removed = [path for path in stale if remove_stale or must_go(path)]
        stale = [path for path in stale if path not in removed]
        for path in removed:
            path.unlink()
    unchanged = sorted(set(wanted) - set(changed))
    return ExportResult(tuple(changed), tuple(unchanged), tuple(stale), tuple(removed), diff)


def refuse_password(template: str, where: str, file: str) -> None:
    if settings.holds_password(template):
        raise ExportError(
            f"{where} holds a password, which would be written into {file}. "
            "Put it in the environment, and refer to it as ${NAME}."
        )


def shown(path: Path, root: Path) -> str:
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _read(path: Path) -> str | None:
    """A checkout that gave the file CRLF or a byte order mark has not changed it."""
    return path.read_text("utf-8-sig", "replace") if path.exists() else None


def _write(path: Path, text: str) -> None:
    """In one step, since half a file might lack the mark and block the next export."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        draft.write_text(text, "utf-8", newline="\n")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _diff(name: str, before: str | None, after: str | None) -> str:
    lines = difflib.unified_diff(
        (before or "").splitlines(),
        (after or "").splitlines(),
        "/dev/null" if before is None else f"a/{name}",
        "/dev/null" if after is None else f"b/{name}",
        lineterm="",
    )
    return "".join(f"{line}\n" for line in lines) or f"{name}: the last line's ending differs\n"
