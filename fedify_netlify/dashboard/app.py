"""The dashboard as an ASGI app: it shows views, and leads each change past its plan."""

import json
import secrets
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from fedify_netlify.dashboard.board import MEND_FIRST, Board, Change, Fields, Notice, Visit
from fedify_netlify.dashboard.forms import json_in
from fedify_netlify.dashboard.guard import guarded
from fedify_netlify.dashboard.readings import NotReadYetError
from fedify_netlify.dashboard.rendering import render
from fedify_netlify.dashboard.views import CHANGES, TABS, VIEWS
from fedify_netlify.errors import FedifyNetlifyError, ServiceError

_MAX_FORM_BYTES = 2_000_000
_NOTICES_KEPT = 50
# Operations raise the last two for a wrong argument.
_MISTAKES = (FedifyNetlifyError, ValueError, TypeError)


def create_app(board: Board, *, token: str | None = None) -> ASGIApp:
    pages = _Pages(board)
    routes = [
        Mount("/static", StaticFiles(packages=[(str(__package__), "static")])),
        Route("/change/{name}", pages.change, methods=["POST"]),
        Route("/", pages.view),
        Route("/{name}", pages.view),
    ]
    return guarded(Starlette(routes=routes), token)


class _Pages:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._notices: dict[str, Notice] = {}

    async def view(self, request: Request) -> Response:
        name, board = request.path_params.get("name", "overview"), self._board
        if name not in VIEWS:
            return self._page(request, "error", 404, error="There is no such page.")
        query = {key: value for key, value in request.query_params.items() if value}
        notice = self._notices.pop(query.pop("notice", ""), None)
        visit = Visit(board, query, is_refresh="x-refresh" in request.headers)
        if visit.is_refresh:
            # The plot goes on whichever view is open.
            board.readings.start("status", board.watch.status, is_refresh=True)

        def link(**changes: object) -> str:
            kept = {key: value for key, value in {**query, **changes}.items() if value is not None}
            return f"{name}?{urlencode(kept)}".removesuffix("?")

        shared = {"view": name, "query": query, "link": link, "notice": notice, "is_live": True}
        if not board.has_yaml:
            return self._page(request, "unloaded", 200, **shared)
        try:
            values = await VIEWS[name](visit)
        except NotReadYetError:
            return self._page(request, "reading", 200, **shared)
        except _MISTAKES as error:
            status = 502 if isinstance(error, ServiceError) else 400
            return self._page(request, "error", status, **shared, error=str(error))
        return self._page(request, name, 200, **shared, **values)

    async def change(self, request: Request) -> Response:
        name = request.path_params["name"]
        if name not in CHANGES:
            return self._page(request, "error", 404, error="There is no such action.")
        if not self._board.may_change:
            read_only = "The dashboard is read-only. Start it with --allow-changes."
            refusal = MEND_FIRST if self._board.problem else read_only
            return self._page(request, "error", 403, error=refusal)
        try:
            return await self._plan_or_perform(request, CHANGES[name], await _form(request))
        except _MISTAKES as error:
            return self._page(request, "error", 400, error=str(error))

    async def _plan_or_perform(
        self,
        request: Request,
        prepare: Callable[[Board, Fields], Awaitable[Change]],
        form: Fields,
    ) -> Response:
        confirmed = form.get("confirmed")
        fields = Fields(json_in(confirmed, "The form")) if confirmed else form
        change, back = await prepare(self._board, fields), fields.get("back", "")
        # The plan is made again, and one that has changed is shown again.
        if not confirmed or form.get("plan") != json.dumps(change.plan):
            values = {"fields": fields.multi_items(), "is_new_plan": bool(confirmed)}
            return self._page(request, "plan", 200, change=change, back=back, **values)
        try:
            notice = await change.perform()
        finally:
            self._board.readings.note_change()
        self._notices[ticket := secrets.token_hex(4)] = notice
        for old in list(self._notices)[:-_NOTICES_KEPT]:
            del self._notices[old]
        place = notice.then or back
        address = f"{request.scope['root_path']}/{place}{'&' if '?' in place else '?'}"
        return RedirectResponse(f"{address}notice={ticket}", 303)

    def _page(self, request: Request, template: str, status: int, /, **values: Any) -> Response:
        board = self._board
        usual = {"view": None, "notice": None, "is_live": False, "link": lambda: ""}
        frame = {"root": request.scope["root_path"], "tabs": TABS, "board": board}
        return HTMLResponse(render(template, **frame, now=board.now(), **usual | values), status)


async def _form(request: Request) -> Fields:
    if int(request.headers.get("content-length", _MAX_FORM_BYTES)) >= _MAX_FORM_BYTES:
        raise HTTPException(413, f"A form states its length, under {_MAX_FORM_BYTES:,} bytes.")
    return Fields(parse_qsl((await request.body()).decode()))
