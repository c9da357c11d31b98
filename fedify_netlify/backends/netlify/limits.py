"""Netlify's limits."""

from datetime import timedelta

# Ten events share one 6 MB request, and a larger one blocks the other nine.
MAX_EVENT_BYTES = 500_000
MAX_BACKGROUND_EVENT_BYTES = 256_000
MAX_REQUEST_BYTES = 6_000_000
MAX_DELAY = timedelta(milliseconds=31_556_952_000)
MAX_BACKOFF = timedelta(weeks=1)
# The router treats a shorter delay as none.
IMMEDIATE_DELAY = timedelta(milliseconds=200)
MAX_PRIORITY = 50
EVENT_CHAIN_LIMIT = 20
# With more events than this due at once, the scheduler delivers none.
DEFAULT_PENDING_LIMIT = 2_000
# What our exported files set in its place. A run of the scheduler lists at most 10,500.
PENDING_LIMIT = 1_000_000
SCHEDULER_INTERVAL = timedelta(seconds=60)
# An event this far ahead rests in another state first, which can cost a second run.
DELAYED_FROM = timedelta(seconds=15)
DEFAULT_MAX_RETRIES = 4
DEFAULT_BACKOFF = tuple(timedelta(seconds=seconds) for seconds in (5, 5, 20, 40))
FUNCTION_TIMEOUT = timedelta(seconds=26.5)
BACKGROUND_TIMEOUT = timedelta(seconds=899.5)
# What the function keeps for itself, to store a retry or a sleep before its timeout.
FUNCTION_RESERVE = timedelta(seconds=2.5)

MAX_KEY_BYTES = 600
MAX_STORE_NAME_BYTES = 64
# With the header's name.
MAX_METADATA_BYTES = 2048

# Each sleep adds some 82 bytes to its event, so one that waits out an outage must take few.
LONGEST_SLEEP = timedelta(minutes=15)
