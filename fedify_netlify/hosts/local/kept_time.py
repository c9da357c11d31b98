"""Keeps the clock from going back between runs, since every record holds times that it gave."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedify_netlify.hosts.local.clock import VirtualClock
from fedify_netlify.hosts.local.database import LocalDatabase

FILE_NAME = "clock"


class KeptTime:
    """`file` tells other processes how far the clock is ahead."""

    def __init__(self, clock: VirtualClock, database: LocalDatabase, file: Path | None) -> None:
        self._clock, self._database, self._file = clock, database, file

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """A clock that is ahead stands still between runs, until real time has caught up."""
        clock, database = self._clock, self._database
        # After a reload it is set already.
        if not clock.skipped:
            ahead = database.setting("skipped_ms", 0)
            # After a kill, nobody knows when it stopped.
            if stopped := database.setting("stopped_ms", 0):
                ahead = min(ahead, max(0, stopped - clock.now_ms()))
            clock.skipped = ahead / 1000
        database.store_setting("stopped_ms", 0)
        self.note()
        try:
            yield
        finally:
            with suppress(OSError):
                database.store_setting("stopped_ms", clock.now_ms())

    def note(self) -> None:
        ahead = round(self._clock.skipped * 1000)
        self._database.store_setting("skipped_ms", ahead)
        if self._file:
            # In place and at one length, so that a reader never finds it empty.
            self._file.touch()
            with self._file.open("r+b") as file:
                file.write(b"%20d" % ahead)
