"""Each view gives its template's values. Each change gives its plan, and how to carry it out."""

from collections.abc import Awaitable, Callable
from typing import Any

from fedify_netlify.dashboard.board import Board, Change, Form, Visit
from fedify_netlify.dashboard.views import (
    dead_letters,
    events,
    fediverse,
    fediverse_changes,
    job_changes,
    jobs,
    ordering,
    overview,
    schedules,
    stores,
)

VIEWS: dict[str, Callable[[Visit], Awaitable[dict[str, Any]]]] = {
    "overview": overview.show,
    "events": events.show,
    "jobs": jobs.show_list,
    "job": jobs.show_one,
    "enqueue": jobs.show_form,
    "dead-letters": dead_letters.show,
    "ordering": ordering.show,
    "schedules": schedules.show,
    "stores": stores.show,
    "fediverse": fediverse.show,
}
# The first view of each is the one that its tab opens.
TABS = {
    "Overview": ("overview", "events"),
    "Jobs": ("jobs", "job", "enqueue"),
    "Dead letters": ("dead-letters",),
    "Ordering": ("ordering",),
    "Schedules": ("schedules",),
    "Stores": ("stores",),
    "Fediverse": ("fediverse",),
}
CHANGES: dict[str, Callable[[Board, Form], Awaitable[Change]]] = {
    "advance": overview.advance,
    "stop": overview.stop,
    "cancel": job_changes.cancel,
    "retry-job": job_changes.retry,
    "send": job_changes.send,
    "enqueue": job_changes.enqueue,
    "retry": dead_letters.retry,
    "delete": dead_letters.delete,
    "skip": ordering.skip,
    "repair": ordering.repair,
    "run": schedules.run,
    "approve": fediverse_changes.approve,
    "reject": fediverse_changes.reject,
    "publish": fediverse_changes.publish,
    "delete-post": fediverse_changes.delete_post,
    "approve-reply": fediverse_changes.approve_reply,
    "remove-reaction": fediverse_changes.remove_reaction,
    "block": fediverse_changes.block,
    "unblock": fediverse_changes.unblock,
}
