"""Makes a job do what its code says, however often it is replayed. README.md says how."""

from typing import TYPE_CHECKING

from fedify_netlify._lazy import lazy_names

if TYPE_CHECKING:
    from fedify_netlify.jobs.history import requests as requests
    from fedify_netlify.jobs.history import threads as threads
    from fedify_netlify.jobs.history.calls import Call as Call
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "jobs.history.calls": "Call",
            "jobs.history.requests": "requests=",
            "jobs.history.threads": "threads=",
        },
    )
