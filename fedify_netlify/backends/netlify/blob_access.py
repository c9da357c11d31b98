"""Finds the Blobs credentials, and routes a call to the edge or through a signed URL."""

from __future__ import annotations

import base64
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from pydantic_core import MISSING

from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.runtime import LOCAL_BLOBS_VARIABLE, LOCAL_URL_VARIABLE, Runtime
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.errors import MissingCredentialsError, StoredFormatError
from fedify_netlify.generated.calls import Answer, HttpCall, segment
from fedify_netlify.generated.models.blobs import BlobsContext, SignedUrl
from fedify_netlify.http.client import Http
from fedify_netlify.http.errors import NoResponseError
from fedify_netlify.http.outgoing import origin_of

METADATA_HEADER = "x-amz-meta-user"
API_METADATA_HEADER = "netlify-blobs-metadata"
API_URL = "https://api.netlify.com"

# An answer to "signing" says nothing about the blob, which that request does not touch.
Step = Literal["direct", "signing", "signed"]


@dataclass(frozen=True, repr=False)
class BlobAccess:
    site_id: str
    token: str
    api_url: str
    edge_url: str | None
    uncached_edge_url: str | None
    region: str | None
    deploy_id: str | None

    async def send(self, http: Http, call: HttpCall, *, strong: bool) -> tuple[Answer, Step]:
        """Returns the last answer, and the step that gave it."""
        authorized = {"authorization": f"Bearer {self.token}"}
        if self.edge_url:
            return await http.call(self._edge(self.edge_url, strong), call, authorized), "direct"
        url = f"{_origin(self.api_url)}/api/v1/blobs{call.path}"
        query = {**call.query, **({"region": self.region} if self.region else {})}
        if call.operation not in ("getBlob", "putBlob"):
            return await http.send(call.method, url, authorized, query=query), "direct"
        headers = {**authorized, "accept": "application/json;type=signed-url"}
        if METADATA_HEADER in call.headers:
            headers[API_METADATA_HEADER] = call.headers[METADATA_HEADER]
        try:
            response = await http.send(call.method, url, headers, query=query)
            body = b"".join([part async for part in response.parts()])
        except NoResponseError as error:
            raise NoResponseError(str(error), maybe_received=False) from None
        if response.status != 200:
            return response, "signing"
        try:
            signed = SignedUrl.from_wire(parse(body)).url
        except ValueError:
            raise StoredFormatError("Netlify's API answered without a signed URL.") from None
        # The token stays behind: the URL belongs to another host.
        return await http.send(call.method, signed, call.headers, call.content), "signed"

    def _edge(self, cached_url: str, strong: bool) -> str:
        url = self.uncached_edge_url if strong else cached_url
        if not url:
            raise MissingCredentialsError(
                "A strongly consistent read needs uncachedEdgeURL in NETLIFY_BLOBS_CONTEXT. "
                "Unset that variable, and set NETLIFY_SITE_ID and NETLIFY_AUTH_TOKEN instead."
            )
        return _origin(url) + (f"/region:{segment(self.region)}" if self.region else "")


def find_access(
    runtime: Runtime, explicit: BlobsContext, region: str | None, *, deploy_scoped: bool
) -> BlobAccess:
    """Arguments come first, then NETLIFY_BLOBS_CONTEXT, then a site id and personal token."""
    environ = runtime.environ
    local = environ.get(LOCAL_URL_VARIABLE)
    if local and local not in (explicit.api_url, explicit.edge_url):
        explicit = _without_credentials(given(explicit.deploy_id, None))
    encoded = environ.get(LOCAL_BLOBS_VARIABLE) or environ.get("NETLIFY_BLOBS_CONTEXT", "").strip()
    self_sufficient = explicit.site_id is not MISSING and explicit.token is not MISSING
    found = _decode_context(encoded) if encoded and not self_sufficient else explicit
    site_id = given(explicit.site_id, given(found.site_id, environ.get("NETLIFY_SITE_ID", "")))
    token = given(explicit.token, given(found.token, environ.get("NETLIFY_AUTH_TOKEN", "")))
    if not site_id.strip() or not token.strip():
        raise MissingCredentialsError(
            "Netlify Blobs needs NETLIFY_BLOBS_CONTEXT, or NETLIFY_SITE_ID with "
            "NETLIFY_AUTH_TOKEN. To work offline, run under `fedify-netlify dev -- COMMAND`."
        )
    edge_url = given(explicit.edge_url, given(found.edge_url, None))
    deploy_id = given(explicit.deploy_id, given(found.deploy_id, environ.get("DEPLOY_ID")))
    if deploy_scoped:
        region = region or (given(found.primary_region, None) if edge_url else "auto")
        if not deploy_id or not region:
            raise MissingCredentialsError(
                "A deploy store, which is also what a preview uses, needs deployID and "
                "primaryRegion in NETLIFY_BLOBS_CONTEXT, or DEPLOY_ID with a personal token, or "
                "the arguments deploy_id and region."
            )
    return BlobAccess(
        site_id.strip(),
        token.strip(),
        given(explicit.api_url, given(found.api_url, API_URL)),
        edge_url,
        given(explicit.uncached_edge_url, given(found.uncached_edge_url, None)),
        region,
        deploy_id,
    )


@lru_cache(maxsize=4)
def _without_credentials(deploy_id: str | None) -> BlobsContext:
    return BlobsContext.model_construct(deploy_id=or_missing(deploy_id))


def _origin(url: str) -> str:
    return origin_of(url, "Each Blobs URL")


@lru_cache(maxsize=4)
def _decode_context(encoded: str) -> BlobsContext:
    try:
        members = dict(parse(base64.b64decode(encoded + "==")))
        return BlobsContext.from_wire({k: v for k, v in members.items() if v is not None})
    except (ValueError, TypeError):
        raise MissingCredentialsError(
            "NETLIFY_BLOBS_CONTEXT is not base64 JSON with siteID and token. Set it again."
        ) from None
