"""The Blobs protocol: at the edge, on the API, and through signed URLs."""

import base64
import hmac
import re
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import quote

from pydantic_core import to_json

from fedify_netlify.backends.netlify import limits
from fedify_netlify.backends.netlify.blob_access import API_METADATA_HEADER, METADATA_HEADER
from fedify_netlify.backends.netlify.blobs import check_blob_key, decode_metadata
from fedify_netlify.core.kv import instant_of
from fedify_netlify.errors import StoredFormatError
from fedify_netlify.generated.models.blobs import SignedUrl
from fedify_netlify.hosts.local.environment import SITE_ID
from fedify_netlify.hosts.local.storage.blob_table import (
    BlobTable,
    Listed,
    StoredBlob,
    etag_of,
    store_names,
)
from fedify_netlify.hosts.local.storage.state_stores import StateStore, state_of
from fedify_netlify.hosts.local.workloads.dispatcher import Dispatcher
from fedify_netlify.http.messages import Refusal, Request, Response, json_response, same_secret

API_PREFIX = "/api/v1/blobs/"
PAGE_SIZE = 1000

_PATH = re.compile(r"(?:/api/v1/blobs|/region:[^/]*)?/([^/]*)/?([^/]*)/?(.*)", re.DOTALL)
_SCOPE = re.compile(r"site:|deploy:[^:]*:?")
# A prefix followed by this sorts after every key that has the prefix.
_BEYOND = "\U0010ffff" * (limits.MAX_KEY_BYTES // 4 + 1)

_Store = BlobTable | StateStore


class Blobs:
    def __init__(self, dispatcher: Dispatcher, url: str, token: str) -> None:
        self._dispatcher = dispatcher
        self._database = dispatcher.events.database
        self._url = url
        self._token = token

    def answer(self, request: Request) -> Response:
        parts = _PATH.fullmatch(request.path)
        site_id, name, key = parts.groups() if parts else ("", "", "")
        self._authorize(request, site_id)
        if not name and request.method == "GET":
            prefix = request.query.get("prefix", "")
            names = [store for store in store_names(self._database) if store.startswith(prefix)]
            return json_response({"stores": names})
        store = self._store(name)
        with self._database.transaction():
            if key:
                return self._blob(request, store, name, key)
            if request.method == "GET":
                return _page(store, request)
            if request.method == "DELETE":
                return json_response({"blobs_deleted": store.clear(), "has_more": False})
        raise Refusal(405, "a store takes GET and DELETE")

    def is_addressed(self, request: Request) -> bool:
        """By credentials, since an app may have the same paths."""
        signature = request.query.get("signature")
        return request.bears(self._token) or (
            signature is not None
            and same_secret(signature, self._signature(request.method, request.path))
        )

    def _authorize(self, request: Request, site_id: str) -> None:
        if "signature" in request.query:
            expected = self._signature(request.method, request.path)
            if not same_secret(request.query["signature"], expected):
                raise Refusal(403, "the signature is for another request")
        elif not request.bears(self._token) or site_id != SITE_ID:
            raise Refusal(401, "this is the local platform, and these are not its credentials")

    def _signature(self, method: str, path: str) -> str:
        return hmac.new(self._token.encode(), f"{method} {path}".encode(), "sha256").hexdigest()

    def _store(self, name: str) -> _Store:
        scope = _SCOPE.match(name)
        if (
            not name
            or len(name[scope.end() if scope else 0 :].encode()) > limits.MAX_STORE_NAME_BYTES
        ):
            raise Refusal(400, f"a store's name has 1 to {limits.MAX_STORE_NAME_BYTES} bytes")
        state = state_of(name)
        return StateStore(self._dispatcher, state) if state else BlobTable(self._database, name)

    def _blob(self, request: Request, store: _Store, name: str, key: str) -> Response:
        try:
            check_blob_key(key)
        except ValueError as error:
            raise Refusal(400, str(error)) from None
        method = request.method
        if request.path.startswith(API_PREFIX) and method in ("GET", "PUT"):
            path = f"/{SITE_ID}/{name}/{key}"
            url = f"{self._url}{quote(path, safe='/:')}?signature={self._signature(method, path)}"
            return json_response(SignedUrl(url=url).to_wire())
        if method in ("GET", "HEAD"):
            return _read(store.get(key), request)
        if method == "PUT":
            return _write(store, key, request, self._dispatcher.clock.now_ms())
        if method == "DELETE":
            store.delete(key)
            return Response(204)
        raise Refusal(405, "a blob takes GET, HEAD, PUT and DELETE")


def _read(blob: StoredBlob | None, request: Request) -> Response:
    if blob is None:
        return Response(404)
    known = request.headers.get("if-none-match", "")
    if known.strip() == "*" or blob.etag in known:
        return Response(304, {"etag": blob.etag})
    headers = {"etag": blob.etag, **({METADATA_HEADER: blob.metadata} if blob.metadata else {})}
    return Response(200, headers, blob.body)


def _write(store: _Store, key: str, request: Request, now: int) -> Response:
    metadata = request.headers.get(METADATA_HEADER)
    if len(API_METADATA_HEADER) + len(metadata or "") > limits.MAX_METADATA_BYTES:
        raise Refusal(400, "metadata must stay under 2 KB")
    try:
        decode_metadata(metadata)
    except StoredFormatError as error:
        raise Refusal(400, str(error)) from None
    expected, only_new = request.headers.get("if-match"), request.headers.get("if-none-match")
    current = store.get(key) if expected or only_new else None
    if expected and current is None:
        return Response(404)
    if current and (only_new == "*" or (expected and expected != current.etag)):
        return Response(412)
    blob = StoredBlob(etag_of(request.body), metadata, request.body)
    store.put(key, blob, now)
    return Response(200, {"etag": blob.etag})


def _page(store: _Store, request: Request) -> Response:
    prefix = request.query.get("prefix", "")
    try:
        first = max(prefix, base64.urlsafe_b64decode(request.query.get("cursor", "")).decode())
    except ValueError:
        raise Refusal(400, "the cursor is not one that a listing gave") from None
    if request.query.get("directories") == "true":
        blobs, directories, following = _folded(store, prefix, first)
    else:
        found = store.between(first, prefix + _BEYOND, PAGE_SIZE + 1)
        blobs, directories = found[:PAGE_SIZE], []
        following = found[PAGE_SIZE][0] if len(found) > PAGE_SIZE else None
    # A BlobPage, written out: a model for each blob would take most of a listing's time.
    listed = [
        {"key": key, "etag": etag, "size": size, "last_modified": _time_text(modified)}
        for key, etag, size, modified in blobs
    ]
    page: dict[str, object] = {"blobs": listed, "directories": directories}
    if following:
        page["next_cursor"] = base64.urlsafe_b64encode(following.encode()).decode()
    return Response(200, {"content-type": "application/json"}, to_json(page))


def _folded(
    store: _Store, prefix: str, first: str
) -> tuple[Sequence[Listed], list[str], str | None]:
    """A page's blobs and directories, and the key that follows them."""
    blobs: list[Listed] = []
    directories: list[str] = []
    # One key at a time, so that each directory is passed in a single step.
    while found := store.between(first, prefix + _BEYOND, 1):
        key = found[0][0]
        if len(blobs) + len(directories) == PAGE_SIZE:
            return blobs, directories, key
        if (slash := key.find("/", len(prefix))) < 0:
            blobs += found
            first = key + "\0"
        else:
            directories.append(key[:slash])
            first = key[: slash + 1] + _BEYOND
    return blobs, directories, None


def _time_text(milliseconds: int) -> str:
    return f"{_second_text(milliseconds // 1000)}.{milliseconds % 1000:03}Z"


@lru_cache(maxsize=PAGE_SIZE)
def _second_text(second: int) -> str:
    return instant_of(second * 1000).isoformat().removesuffix("+00:00")
