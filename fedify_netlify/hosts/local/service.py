"""Answers the platform's requests: from the network, or without leaving the process."""

import asyncio
import sqlite3
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote

import httpx

from fedify_netlify.core.addresses import is_local
from fedify_netlify.errors import StoredFormatError
from fedify_netlify.hosts.local.database import DiskError
from fedify_netlify.hosts.local.lines import logger
from fedify_netlify.hosts.local.storage.blobs import API_PREFIX, Blobs
from fedify_netlify.hosts.local.workloads import router
from fedify_netlify.http.messages import Refusal, Request, Response
from fedify_netlify.http.outgoing import Origin, Outgoing, TakesOutgoing, split_url
from fedify_netlify.http.serving import Service
from fedify_netlify.http.through_httpx import HttpxTransport, transport_to, whole_answer

# Netlify takes 5 GB, but here a blob is held in memory.
MAX_BLOB_BYTES = 256 * 2**20


class PlatformService(Service):
    max_body_bytes = MAX_BLOB_BYTES

    def __init__(self, workloads: router.Router, blobs: Blobs) -> None:
        self._router = workloads
        self._blobs = blobs

    async def respond(self, request: Request) -> Response:
        return self.answer(request)

    def is_addressed(self, request: Request) -> bool:
        return _is_routed(request) or self._blobs.is_addressed(request)

    def answer(self, request: Request) -> Response:
        try:
            self.check_size(len(request.body))
            return (self._router if _is_routed(request) else self._blobs).answer(request)
        except Refusal as error:
            refusal = error
        except sqlite3.ProgrammingError:
            refusal = Refusal(410, "the local platform has stopped")
        except (sqlite3.Error, DiskError, StoredFormatError) as error:
            logger.error("The local database failed: %s", error)
            refusal = Refusal(500, f"the local database failed: {error}")
        return self.refuse(request, refusal)

    def refuse(self, request: Request, refusal: Refusal) -> Response:
        reason = ascii(str(refusal))[1:-1].replace("\\'", "'")[:500]
        header = "x-awl-reason" if _is_routed(request) else "x-nf-error"
        return Response(refusal.status, {header: reason}, reason.encode())


def _is_routed(request: Request) -> bool:
    return request.path.startswith(router.PREFIX)


class LocalTransport(httpx.AsyncBaseTransport, TakesOutgoing):
    """Skips the socket, and keeps in what is meant for a real site. The rest goes out as usual."""

    def __init__(self, service: PlatformService, url: str) -> None:
        self._service = service
        self._origin = split_url(url)[0]

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        body = await request.aread()
        served = _served(request.method, request.url.raw_path.decode(), request.headers, body)
        origin, _ = split_url(str(request.url))
        if answer := await self._answer(origin, served):
            return httpx.Response(answer.status, headers=answer.headers, content=answer.body)
        async with transport_to(origin) as transport:
            return await whole_answer(transport, request)

    async def send(self, outgoing: Outgoing) -> Response:
        served = _served(outgoing.method, outgoing.target, outgoing.headers, outgoing.content)
        if answer := await self._answer(outgoing.origin, served):
            return answer
        async with transport_to(outgoing.origin) as transport:
            return await HttpxTransport(transport).send(outgoing)

    async def _answer(self, origin: Origin, request: Request) -> Response | None:
        if origin == self._origin:
            # The rest is for an app or a static file.
            is_ours = self._service.is_addressed(request)
        else:
            is_netlifys = request.path.startswith((router.PREFIX, API_PREFIX))
            is_ours = is_netlifys and not is_local(str(origin))
        if not is_ours:
            return None
        # As on a network, other tasks get their turn before and after.
        await asyncio.sleep(0)
        answer = self._service.answer(request)
        await asyncio.sleep(0)
        return Response(answer.status, answer.headers) if request.method == "HEAD" else answer


def _served(method: str, target: str, headers: Mapping[str, str], body: bytes | None) -> Request:
    path, _, query = target.partition("?")
    fields = {name.lower(): value for name, value in headers.items()}
    parameters = dict(parse_qsl(query)) if query else {}
    return Request(method, unquote(path), parameters, fields, body or b"", in_process=True)
