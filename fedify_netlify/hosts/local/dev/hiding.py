"""Takes files out of a process's listings and of `os.stat`, which no audit hook can do."""

import errno
import glob
import os
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, Self

_stat, _listdir, _scandir = os.stat, os.listdir, os.scandir


def hide(is_listed: Callable[[Any], bool], is_found: Callable[[Any], bool]) -> None:
    """Each is asked about a path that exists. It lasts as long as the process."""

    @wraps(_stat)
    def stat(path: Any, **options: Any) -> os.stat_result:
        status = _stat(path, **options)
        if options.get("dir_fd") is None and not is_found(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
        return status

    @wraps(_listdir)
    def listdir(path: Any = None) -> list[Any]:
        names = _listdir(path)
        if isinstance(path, int):
            return names
        return [name for name in names if is_listed(os.path.join(path, name) if path else name)]

    @wraps(_scandir)
    def scandir(path: Any = None) -> Any:
        return _scandir(path) if isinstance(path, int) else _Entries(_scandir(path), is_listed)

    for own, usual in ((stat, _stat), (listdir, _listdir), (scandir, _scandir)):
        setattr(os, usual.__name__, own)
        # shutil chooses its ways by these.
        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            functions.update([own] * (usual in functions))
    # In Python 3.13, the class that globs for pathlib has kept the usual one.
    for holder in vars(glob).values():
        if isinstance(holder, type) and getattr(holder, "scandir", None) is _scandir:
            holder.scandir = staticmethod(scandir)  # type: ignore[attr-defined]


def mode_of(path: Any) -> int:
    """Hidden or not. It is 0 if there is no such file."""
    try:
        return _stat(path).st_mode
    except (OSError, ValueError):
        return 0


class _Entries(Iterator[os.DirEntry[Any]]):
    def __init__(self, entries: Any, is_listed: Callable[[Any], bool]) -> None:
        self._listed: Iterator[os.DirEntry[Any]] = filter(is_listed, entries)
        self.close = entries.close

    def __next__(self) -> os.DirEntry[Any]:
        return next(self._listed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
