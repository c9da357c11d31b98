"""Marks the events of a burst, so that any process can keep their retries and sleeps apart.

A function's instance sees only a few events of a burst, and cannot count the others. Their sender
can, so it writes into each id how many minutes that event should give way. The id outlasts retries
and sleeps, and other consumers make nothing of it.
"""

import uuid

# With 8 random digits in its place, one id in four billion has a mark by chance.
MARK = "c0de0ff5"
# Successive retries of a burst overlap, so this is well under a process's share of a minute.
EVENTS_A_MINUTE = 250
# Ordering counts on an event being back within `LATENESS_MS`. A larger burst doubles up.
MOST_MINUTES = 30


def minutes_for(rank: int) -> int:
    """For the event that has `rank` others ahead of it. The first two groups never give way."""
    group = rank // EVENTS_A_MINUTE
    return 0 if group < 2 else (group - 2) % MOST_MINUTES + 1


def new_event_id(minutes: int) -> str:
    event_id = str(uuid.uuid4())
    return f"{event_id[:-10]}{MARK}{minutes:02}" if minutes else event_id


def minutes_in(event_id: str) -> int:
    is_marked = event_id[-10:-2] == MARK and event_id[-2:].isdecimal()
    return int(event_id[-2:]) if is_marked else 0
