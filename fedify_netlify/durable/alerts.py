"""Tells the site's owner what a sweep has found, in one message with no payloads."""

import html
from base64 import b64encode
from collections import Counter
from contextlib import aclosing
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes, urlsplit

from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.runtime import LOCAL_URL_VARIABLE, Runtime
from fedify_netlify.errors import ServiceError
from fedify_netlify.http.client import Http
from fedify_netlify.http.errors import NoResponseError
from fedify_netlify.http.outgoing import split_url
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.printing import printable

logger = get_logger()

_NAMES_SHOWN = 5
_PATIENCE_SECONDS = 4
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_MOST_CHARACTERS = 1900
"""Discord refuses a message of over 2,000."""


@dataclass
class Troubles:
    """Each counts events by their task's name."""

    queue: str
    dead: Counter[str] = field(default_factory=Counter)
    lost: Counter[str] = field(default_factory=Counter)
    late: Counter[str] = field(default_factory=Counter)
    stuck: Counter[str] = field(default_factory=Counter)
    missed: Counter[str] = field(default_factory=Counter)
    backlog: int = 0

    def __bool__(self) -> bool:
        return bool(
            self.dead or self.lost or self.late or self.stuck or self.missed or self.backlog
        )

    def __str__(self) -> str:
        kinds = {
            "New dead letters": self.dead,
            "Lost by Netlify, and sent again": self.lost,
            "Overdue, though Netlify holds them": self.late,
            "Stuck, as their code cannot be loaded or a store fails": self.stuck,
            "Scheduled runs that were missed, and are now late": self.missed,
        }
        lines = [f"{title}: {_counted(names)}" for title, names in kinds.items() if names]
        if self.backlog:
            lines.append(f"The backlog has grown for an hour, to {self.backlog:,} events.")
        heading = f"The queue of {self.queue} needs a look (fedify-netlify status)."
        return "\n".join([heading, *lines])


async def tell(findings: Troubles, webhook: str | None, runtime: Runtime) -> None:
    """Raises ServiceError unless the webhook takes it, so that the next sweep tells it again."""
    logger.warning("%s", str(findings).replace("\n", " "))
    if webhook is not None:
        await post_alert(str(findings), webhook, runtime)


async def post_alert(text: str, webhook: str, runtime: Runtime) -> None:
    url = runtime.expand(webhook)
    origin, _ = split_url(url, "alerts.webhook")
    if runtime.environ.get(LOCAL_URL_VARIABLE) and origin.host not in _LOOPBACK:
        return
    text = text[:_MOST_CHARACTERS]
    # Slack shows `text` and Discord `content`. In neither may a task's name mention anyone.
    body = {
        "text": html.escape(text, quote=False),
        "content": text,
        "allowed_mentions": {"parse": []},
    }
    headers = {"content-type": "application/json", **_login_in(url)}
    async with aclosing(Http(runtime, timeout=_PATIENCE_SECONDS)) as http:
        try:
            response = await http.send("POST", url, headers, stringify(body).encode())
        except NoResponseError as error:
            # It names only the host. The rest of a webhook's address is its secret.
            raise ServiceError(f"alerts.webhook: {error}.") from None
    if not response.is_success:
        raise ServiceError(f"alerts.webhook answered {response.status}.", status=response.status)


def _login_in(url: str) -> dict[str, str]:
    """The header for an address like https://user:password@host, as curl sends it."""
    parts = urlsplit(url.strip())
    if not (parts.username or parts.password):
        return {}
    login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return {"authorization": f"Basic {b64encode(login).decode()}"}


def _counted(names: Counter[str]) -> str:
    shown = [f"{printable(name)} ({number:,})" for name, number in names.most_common(_NAMES_SHOWN)]
    rest = len(names) - len(shown)
    return ", ".join(shown) + (f", and {rest:,} other tasks" if rest else "")
