"""Puts the worker in front of an app whose framework cannot mount one, such as Django or Flask."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from fedify_netlify.hosts.worker.service import AnySite, create_asgi_app, create_wsgi_app
from fedify_netlify.http.serving import AsgiApp


def mount_asgi(
    app: Callable[..., Awaitable[None]],
    path: str,
    site: AnySite | None = None,
    *,
    secret: str | None = None,
) -> AsgiApp:
    """Serves each `remote` queue at `<path>/<queue>`, and leaves all else to `app`."""
    prefix = _prefix(path)
    worker = create_asgi_app(site, secret=secret)

    async def both(scope: Any, receive: Any, send: Any) -> None:
        root = scope.get("root_path", "")
        rest = _below(prefix, scope["path"].removeprefix(root)) if scope["type"] == "http" else None
        if rest is None:
            await app(scope, receive, send)
        else:
            await worker({**scope, "root_path": "", "path": rest}, receive, send)

    return both


def mount_wsgi(
    app: WSGIApplication, path: str, site: AnySite | None = None, *, secret: str | None = None
) -> WSGIApplication:
    """Serves each `remote` queue at `<path>/<queue>`, and leaves all else to `app`."""
    prefix = _prefix(path)
    worker = create_wsgi_app(site, secret=secret)

    def both(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        rest = _below(prefix, environ.get("PATH_INFO", ""))
        if rest is None:
            return app(environ, start_response)
        return worker({**environ, "PATH_INFO": rest}, start_response)

    return both


def _prefix(path: str) -> str:
    if not path.strip("/"):
        raise ValueError("The worker needs a path of its own, such as '/worker'.")
    return "/" + path.strip("/")


def _below(prefix: str, path: str) -> str | None:
    return path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else None
