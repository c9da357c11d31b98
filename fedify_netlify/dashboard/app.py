"""The dashboard as an ASGI app: it shows views, and asks to confirm each change."""

from typing import Any
from urllib.parse import parse_qsl, urlencode

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from fedify_netlify.dashboard import changes
from fedify_netlify.dashboard.board import Board, Change, Form, Visit
from fedify_netlify.dashboard.guard import guarded
from fedify_netlify.dashboard.readings import NotReadYetError
from fedify_netlify.dashboard.rendering import render
from fedify_netlify.dashboard.views import CHANGES, TABS, VIEWS
from fedify_netlify.dashboard.wording import MEND_FIRST, MISTAKES, READ_ONLY, explained
from fedify_netlify.errors import ServiceError
from fedify_netlify.operations import RefusedError

_MAX_FORM_BYTES = 2_000_000
_FORGOTTEN = (
    "This plan is no longer known, since the dashboard has started afresh or has made many others. "
    "Nothing was done just now. Go back, and see whether it is still needed."
)


def create_app(board: Board, *, token: str | None = None) -> ASGIApp:
    pages = _Pages(board)
    routes = [
        Mount("/static", StaticFiles(packages=[(str(__package__), "static")])),
        Route("/change/{name}", pages.change, methods=["POST"]),
        Route("/plan", pages.plan),
        Route("/plan", pages.confirm, methods=["POST"]),
        Route("/", pages.view),
        Route("/{name}", pages.view),
    ]
    return guarded(Starlette(routes=routes), token)


class _Pages:
    """A POST only ever redirects, so that Back and Reload always find a page."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._changes = changes.Changes(board)

    async def view(self, request: Request) -> Response:
        name, board = request.path_params.get("name", "overview"), self._board
        if name not in VIEWS:
            return self._page(request, "error", 404, error="There is no such page.")
        query = {key: value for key, value in request.query_params.items() if value}
        done = self._changes.find(query.pop("notice", ""))
        notice = done and done.notice
        visit = Visit(board, query, is_refresh="x-refresh" in request.headers)
        if visit.is_refresh:
            # The plot goes on whichever view is open.
            board.readings.start("status", board.watch.status, is_refresh=True)

        def link(**changes: object) -> str:
            kept = {key: value for key, value in {**query, **changes}.items() if value is not None}
            return f"{name}?{urlencode(kept)}".removesuffix("?")

        shared = {"view": name, "query": query, "link": link, "notice": notice, "is_live": True}
        if not board.has_yaml:
            return self._page(request, "unloaded", 200, **shared, is_stalled=True)
        try:
            values = await VIEWS[name](visit)
        except NotReadYetError:
            return self._page(request, "reading", 200, **shared, is_stalled=True)
        except MISTAKES as error:
            status = 502 if isinstance(error, ServiceError) else 400
            return self._page(request, "error", status, **shared, error=explained(error))
        return self._page(request, name, 200, **shared, **values)

    async def change(self, request: Request) -> Response:
        name = request.path_params["name"]
        if name not in CHANGES:
            return self._page(request, "error", 404, error="There is no such action.")
        form = await _form(request)
        fields = Form([item for item in form.multi_items() if item[0] != "back"])
        prepare = CHANGES[name] if self._board.may_change else _refuse
        return _onward(request, await self._changes.ask(prepare, fields), form.get("back", ""))

    async def plan(self, request: Request) -> Response:
        back = _place(request.query_params.get("back", ""))
        asked = self._changes.find(request.query_params.get("ticket", ""))
        if asked is None or asked.error:
            error, status = (asked.error, 400) if asked else (_FORGOTTEN, 410)
            return self._page(request, "error", status, error=error, back=back)
        return self._page(request, "plan", 200, asked=asked, back=back)

    async def confirm(self, request: Request) -> Response:
        asked = self._changes.find(request.query_params.get("ticket", ""))
        if asked is None or asked.change is None:
            return RedirectResponse(f"{request.scope['root_path']}/plan?{request.url.query}", 303)
        back = request.query_params.get("back", "")
        return _onward(request, await self._changes.confirm(asked), back)

    def _page(self, request: Request, template: str, status: int, /, **values: Any) -> Response:
        board = self._board
        usual = {
            "view": None,
            "back": "",
            "notice": None,
            "is_live": False,
            "is_stalled": status != 200 or bool(board.problem),
            "link": lambda: "",
        }
        frame = {"root": request.scope["root_path"], "tabs": TABS, "board": board}
        return HTMLResponse(render(template, **frame, now=board.now(), **usual | values), status)


async def _refuse(board: Board, form: Form) -> Change:
    raise RefusedError(MEND_FIRST if board.problem else f"The dashboard is read-only. {READ_ONLY}")


def _onward(request: Request, asked: changes.Proposal, back: str) -> Response:
    if asked.notice:
        place = asked.notice.then or _place(back)
        address = f"{place}{'&' if '?' in place else '?'}notice={asked.ticket}"
    else:
        address = f"plan?{urlencode({'ticket': asked.ticket, 'back': _place(back)})}"
    return RedirectResponse(f"{request.scope['root_path']}/{address}", 303)


def _place(address: str) -> str:
    return address if address.partition("?")[0] in VIEWS else "overview"


async def _form(request: Request) -> Form:
    if int(request.headers.get("content-length", _MAX_FORM_BYTES)) >= _MAX_FORM_BYTES:
        raise HTTPException(413, f"A form states its length, under {_MAX_FORM_BYTES:,} bytes.")
    return Form(parse_qsl((await request.body()).decode(errors="replace")))
