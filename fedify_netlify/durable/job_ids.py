"""Job ids, which sort by time and tell where the note of a job's event is.

An id is a UUID of version 8: 48 bits of time, a count of 12, a tag of 12 that the jobs of one
enqueue share, and 50 random bits. Those of 0.2.0 are of version 7, and tell only their time.
"""

import hashlib
import itertools
import re
import secrets
import threading
import uuid
from collections.abc import Callable

_DATED = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-([78])[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")
_VERSION = 14
"""The place of the version in a UUID's text."""
_EARLIEST_MS = 1_700_000_000_000
_DAY_MS = 86_400_000

_lock = threading.Lock()
_counted = [0, 0]
"""The latest millisecond, and how many ids this process has made in it."""


def new_job_ids(now: int, count: int) -> list[str]:
    with _lock:
        first = _counted[1] if _counted[0] == now else 0
        _counted[:] = now, first + count
    return _ids(now, range(first, first + count), secrets.randbits)


def seeded_job_ids(now: int, seed: str, count: int) -> list[str]:
    """The same every time, so that a job need not store its children's ids."""
    drawn = itertools.count()

    def randbits(bits: int) -> int:
        digest = hashlib.sha256(f"{seed} {next(drawn)}".encode()).digest()
        return int.from_bytes(digest) >> 256 - bits

    return _ids(now, range(count), randbits)


def _ids(now: int, numbers: range, randbits: Callable[[int], int]) -> list[str]:
    tag, ids = randbits(12), []
    for number in numbers:
        time, place = divmod((now << 12) + number, 1 << 12)
        bits = time << 80 | 8 << 76 | place << 64 | 2 << 62 | tag << 50 | randbits(50)
        ids.append(str(uuid.UUID(int=bits)))
    return ids


def time_in(job_id: str) -> int | None:
    match = _DATED.fullmatch(job_id)
    return int(match[1] + match[2], 16) if match else None


def was_made_before(job_id: str, other_id: str) -> bool:
    """False if either does not tell its time."""
    return is_ours(job_id) and is_ours(other_id) and job_id < other_id


def is_ours(job_id: str) -> bool:
    """Whether `new_job_ids` made it."""
    match = _DATED.fullmatch(job_id)
    return match is not None and match[3] == "8"


def event_id_of(job_id: str) -> str:
    """Netlify takes only UUIDs of version 4."""
    return f"{job_id[:_VERSION]}4{job_id[_VERSION + 1 :]}"


def job_id_of(event_id: str, now: int) -> str | None:
    """Undoes `event_id_of`. A random id seldom starts with a likely time."""
    job_id = f"{event_id[:_VERSION]}8{event_id[_VERSION + 1 :]}"
    return job_id if _EARLIEST_MS < (time_in(job_id) or 0) < now + _DAY_MS else None


def group_of(job_id: str) -> str:
    """What up to 128 neighbouring jobs of one enqueue have in common. It starts with their time."""
    bits = uuid.UUID(job_id).int
    return f"{bits >> 80:012x}-{bits >> 71 & 31:02x}-{bits >> 50 & 4095:03x}"


def end_of_group(group: str) -> str:
    """An id that none of the group's jobs sorts after."""
    time, part, _ = group.split("-")
    return f"{time[:8]}-{time[8:]}-8{int(part, 16) << 7 | 127:03x}-bfff-ffffffffffff"
