"""Notices changes to a project's code and configuration."""

import os
import queue
import site
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import watchfiles

from fedify_netlify.hosts.local.lines import logger
from fedify_netlify.text.saved import decode_saved

_NOT_SOURCE = {"node_modules", "__pycache__", "site-packages"}
_DATA = (".json", ".yaml", ".yml")
# With what decides which packages and files a function has.
_SETTINGS = (
    *("netlify.toml", ".env", ".gitignore", "pyproject.toml", "uv.lock", "pylock*.toml"),
    *("requirements*.txt", "requirements/*.txt", "site-packages/*.dist-info"),
)
_QUIET_MS = 50


class FileWatcher:
    """It is watching once it is made, so make it before reading anything."""

    def __init__(self, root: Path, config: Path) -> None:
        self._root = root
        self._config = config
        self._changes: queue.SimpleQueue[set[Path]] = queue.SimpleQueue()
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        self._watching = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fedify-netlify-watch", daemon=True)
        self._thread.start()
        self._watching.wait()

    def changes(self, seconds: float) -> set[Path]:
        """Those so far, or the first within `seconds`."""
        changed: set[Path] = set()
        with suppress(queue.Empty):
            while True:
                changed |= self._changes.get(timeout=0 if changed else seconds)
        return changed

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                # A folder may go between its listing and its watch.
                with suppress(FileNotFoundError):
                    self._watch_until_the_folders_change()
        except OSError as error:
            logger.error("Changes are no longer watched, so restart `dev` after each: %s", error)
        finally:
            self._watching.set()

    def _watch_until_the_folders_change(self) -> None:
        watched, has_caught_up = set(source_folders(self._root)), False
        # One watch for each folder, since a recursive one would take in node_modules and .venv.
        for batch in watchfiles.watch(
            *{
                *watched,
                self._config.parent,
                *filter(Path.is_dir, map(Path, site.getsitepackages())),
            },
            recursive=False,
            watch_filter=None,
            step=_QUIET_MS,
            rust_timeout=_QUIET_MS,
            yield_on_timeout=True,
            stop_event=self._stopping,
            ignore_permission_denied=True,
        ):
            paths = {Path(path) for _, path in batch}
            self._note(set(filter(self._matters, paths)))
            moved = {Path(path) for how, path in batch if how is not watchfiles.Change.modified}
            if moved & watched or any(map(_is_new_source, moved)):
                return
            if not has_caught_up:
                if self._catch_up() != watched:
                    return
                has_caught_up = True
                self._watching.set()

    def _catch_up(self) -> set[Path]:
        """Notes what no watch tells of, and gives the folders as they are now.

        That is an edit between two watches, and the files of a folder that has come or gone.
        """
        folders = set(source_folders(self._root))
        present = filter(self._matters, (file for folder in folders for file in folder.glob("*")))
        files = {*present, *self._stamps, self._config}
        self._note({file for file in files if _stamp(file) != self._stamps.get(file)})
        return folders

    def _note(self, changed: set[Path]) -> None:
        self._stamps |= {file: _stamp(file) for file in changed}
        if changed and self._watching.is_set():
            self._changes.put(changed)

    def _matters(self, file: Path) -> bool:
        """Tasks write data files too, so one counts only if it is a schema."""
        if file == self._config or any(map(file.match, _SETTINGS)):
            return True
        if file.name.startswith((".", "#")):
            return False
        if file.suffix not in _DATA:
            return file.suffix == ".py"
        with suppress(OSError):
            return ".schema." in file.name or file.name in decode_saved(self._config.read_bytes())
        return False


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _is_new_source(path: Path) -> bool:
    return not path.name.startswith(".") and any(source_folders(path))


def source_folders(top: Path) -> Iterator[Path]:
    for name, inside, files in os.walk(top):
        folder = Path(name)
        if folder.name in _NOT_SOURCE or "pyvenv.cfg" in files:
            inside.clear()
            continue
        inside[:] = [part for part in inside if not part.startswith(".")]
        yield folder
