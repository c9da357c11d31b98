"""Where each kind of entry is stored, for the module that owns it and for those that clean up."""

from typing import Final

from fedify_netlify.core.kv import OWN_PREFIX

JOBS: Final = (*OWN_PREFIX, "job")
JOB_STEPS: Final = (*OWN_PREFIX, "job-steps")
JOB_STATES: Final = (*OWN_PREFIX, "job-state")
DEBOUNCE: Final = (*OWN_PREFIX, "debounce")
DEAD_LETTERS: Final = (*OWN_PREFIX, "dead-letter")

DUE: Final = (*OWN_PREFIX, "due")
GAPS: Final = (*OWN_PREFIX, "gap")
APPENDING: Final = (*OWN_PREFIX, "appending")
LIMITS: Final = (*OWN_PREFIX, "limits")
KEY_LIMITS: Final = (*OWN_PREFIX, "key-limits")

FANOUTS: Final = (*OWN_PREFIX, "fanout")
INBOX: Final = (*OWN_PREFIX, "inbox")
SERVERS: Final = (*OWN_PREFIX, "servers")
ACTORS: Final = (*OWN_PREFIX, "actors")
# These three are below ACTORS.
TIES: Final = ("ties",)
NOTIFICATIONS: Final = ("notifications",)
RATES: Final = ("rates",)

# Fedify's own, which a TypeScript site may share.
TASK_DEDUPLICATION: Final = ("_fedify", "taskDeduplication")
ACTIVITY_IDEMPOTENCE: Final = ("_fedify", "activityIdempotence")
SIGNATURE_SCHEMES: Final = ("_fedify", "httpMessageSignaturesSpec")
CIRCUITS: Final = ("_fedify", "circuit")
PUBLIC_KEYS: Final = ("_fedify", "publicKey")
REMOTE_DOCUMENTS: Final = ("_fedify", "remoteDocument")
