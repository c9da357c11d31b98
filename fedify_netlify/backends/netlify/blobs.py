"""A client for one Netlify Blobs store."""

import base64
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack

from fedify_netlify.backends.netlify import limits
from fedify_netlify.backends.netlify.blob_access import (
    API_METADATA_HEADER,
    METADATA_HEADER,
    find_access,
)
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.previews import current_preview
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given
from fedify_netlify.errors import (
    AuthenticationError,
    FedifyNetlifyError,
    OutcomeUnknownError,
    ServiceError,
    StoredFormatError,
)
from fedify_netlify.generated.calls import Answer, HttpCall, Reply
from fedify_netlify.generated.clients.blobs import BlobsApi
from fedify_netlify.generated.models.blobs import BlobPage, BlobsContext, ListedBlob
from fedify_netlify.http.client import Http
from fedify_netlify.http.errors import NoResponseError
from fedify_netlify.http.retries import (
    MAX_TRIES,
    Doubt,
    GaveUpError,
    Retrier,
    TransientError,
    is_transient,
)

T = TypeVar("T")
Consistency = Literal["strong", "eventual"]


class Credentials(TypedDict, total=False):
    """Each takes the place of what the environment gives."""

    site_id: str
    token: str
    api_url: str
    edge_url: str
    uncached_edge_url: str
    deploy_id: str


@dataclass(frozen=True, slots=True)
class Blob:
    data: bytes = field(repr=False)
    etag: str | None
    metadata: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class WriteResult:
    """`modified` is False if the write's condition failed."""

    modified: bool
    etag: str | None = None


@dataclass(frozen=True, slots=True)
class BlobListing:
    key: str
    etag: str | None
    size: int | None


class BlobStore:
    """Made by `get_store` or `get_deploy_store`. Credentials are read at each use."""

    def __init__(
        self,
        name: str,
        consistency: Consistency,
        region: str | None,
        runtime: Runtime | None,
        credentials: Credentials,
        *,
        deploy_scoped: bool,
        apart_in_previews: bool = False,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError("A store's name is a string.")
        too_long = len(name.encode()) > limits.MAX_STORE_NAME_BYTES
        if too_long or "/" in name or not (name or deploy_scoped):
            raise ValueError(f"A store's name has 1 to 64 bytes and no '/': {name!r} does not.")
        if consistency not in ("strong", "eventual"):
            raise ValueError(f"consistency is 'strong' or 'eventual', not {consistency!r}.")
        if unknown := set(credentials) - set(Credentials.__annotations__):
            raise TypeError(f"Unexpected argument {min(unknown)!r}.")
        self.name = name
        self.consistency = consistency
        self.runtime = runtime or Runtime()
        self._region = region
        self._deploy_scoped = deploy_scoped
        self._apart_in_previews = apart_in_previews
        present = {name: value for name, value in credentials.items() if value is not None}
        self._explicit = BlobsContext.model_validate(present)
        self._http = Http(self.runtime)
        self._retrier = Retrier(self.runtime)

    def __repr__(self) -> str:
        return f"<BlobStore {self.name!r}>"

    async def get(self, key: str, *, consistency: Consistency | None = None) -> Blob | None:
        check_blob_key(key)
        reply = await self._call(lambda api, at: api.get_blob(**at, key=key), consistency)
        return self._blob(reply.response)

    async def head(self, key: str, *, consistency: Consistency | None = None) -> Blob | None:
        """The ETag and metadata, with empty data."""
        check_blob_key(key)
        reply = await self._call(lambda api, at: api.head_blob(**at, key=key), consistency)
        return self._blob(reply.response)

    async def set(
        self,
        key: str,
        data: bytes | str,
        *,
        metadata: Mapping[str, Any] | None = None,
        only_if_new: bool = False,
        only_if_match: str | None = None,
    ) -> WriteResult:
        """A conditional write whose answer is lost is recognised by its data, when read back."""
        check_blob_key(key)
        if only_if_match == "" or (only_if_new and only_if_match):
            raise ValueError("Give either only_if_new, or an ETag as only_if_match.")
        if not isinstance(data, (str, bytes, bytearray, memoryview)):
            raise TypeError(f"A blob's data is bytes or text, not {type(data).__name__}.")
        body = data.encode() if isinstance(data, str) else bytes(data)
        header = None if metadata is None else encode_metadata(metadata)
        conditional = only_if_new or only_if_match is not None
        doubt = Doubt()
        refusal: ServiceError | None = None

        def put(api: BlobsApi, at: Mapping[str, str]) -> Awaitable[Reply[None]]:
            return api.put_blob(
                site_id=at["site_id"],
                store=at["store"],
                key=key,
                x_amz_meta_user=header,
                if_match=only_if_match,
                if_none_match="*" if only_if_new else None,
                body=body,
            )

        try:
            response = (await self._call(put, None, doubt)).response
            if response.is_success:
                return WriteResult(True, _etag_of(response))
            status = response.status
            if not (conditional and status in (409, 412)) and not (only_if_match and status == 404):
                raise self._refusal(response)
        except ServiceError as error:
            refusal = error
        if conditional and doubt:
            return await self._read_back(key, body, only_if_match, doubt, refusal)
        if refusal:
            raise refusal
        return WriteResult(False)

    async def delete(self, key: str) -> None:
        check_blob_key(key)
        response = (await self._call(lambda api, at: api.delete_blob(**at, key=key), None)).response
        if not response.is_success and response.status != 404:
            raise self._refusal(response)

    async def list(
        self, prefix: str = "", *, consistency: Consistency | None = None
    ) -> AsyncIterator[BlobListing]:
        """Fetches a page at a time."""
        async for page in self._pages(prefix, consistency, ListedBlob.from_wire):
            for blob in page:
                yield BlobListing(blob.key, given(blob.etag, None), given(blob.size, None))

    async def _chunks(self, key: str) -> AsyncGenerator[bytes]:
        """A blob's data as it arrives. Raises FileNotFoundError if there is none."""
        http = Http(self.runtime, streams=True)
        reply = await self._call(lambda api, at: api.get_blob(**at, key=key), None, http=http)
        if (response := reply.response).status != 200:
            raise FileNotFoundError if response.status == 404 else self._refusal(response)
        try:
            async with aclosing(response.parts()) as parts:
                async for part in parts:
                    yield part
        except NoResponseError as error:
            raise ServiceError(f"In the store {self.name!r}, {error}.") from None

    def _key_pages(self, prefix: str, consistency: Consistency) -> AsyncIterator[Sequence[str]]:
        """Several times quicker than `list`, which makes a model of each blob."""
        return self._pages(prefix, consistency, _key_of)

    async def _pages(
        self, prefix: str, consistency: Consistency | None, read: Callable[[Any], T]
    ) -> AsyncIterator[Sequence[T]]:
        cursor = None
        while True:
            reply = await self._call(
                lambda api, at, cursor=cursor: api.list_blobs(  # type: ignore[misc]
                    site_id=at["site_id"], store=at["store"], prefix=prefix or None, cursor=cursor
                ),
                consistency,
            )
            status = reply.response.status
            # Only at the start does that mean an empty store. Later it would hide the rest.
            if status in (204, 404) and cursor is None:
                return
            if status == 204 or not reply.response.is_success:
                raise self._refusal(reply.response)
            try:
                members = {**parse(reply.response.body)}
                blobs = [read(blob) for blob in members.pop("blobs", ())]
                page = BlobPage.from_wire(members)
            except (ValueError, TypeError, KeyError):
                raise StoredFormatError(f"The listing of {self.name!r} is not readable.") from None
            yield blobs
            if not (cursor := given(page.next_cursor, None)):
                return

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def _read_back(
        self, key: str, body: bytes, etag: str | None, doubt: Doubt, refusal: ServiceError | None
    ) -> WriteResult:
        unknown = OutcomeUnknownError(
            f"It is unknown whether a conditional write to the store {self.name!r} was applied: "
            "its answer was lost, and reading back did not show it. Read the entry before you "
            "try again."
        )
        try:
            blob = await self.get(key, consistency="strong")
        except FedifyNetlifyError as error:
            raise unknown from error
        if blob and blob.data == body:
            return WriteResult(True, blob.etag)
        # A request that was never answered could still be applied after this read.
        if refusal and not doubt.unanswered and (blob.etag if blob else None) == etag:
            raise refusal
        raise unknown from refusal

    async def _call(
        self,
        operation: Callable[[BlobsApi, Mapping[str, str]], Awaitable[Reply[T]]],
        consistency: Consistency | None,
        doubt: Doubt | None = None,
        http: Http | None = None,
    ) -> Reply[T]:
        preview = current_preview(self.runtime) if self._apart_in_previews else None
        deploy_scoped, explicit = self._deploy_scoped or preview is not None, self._explicit
        if preview and preview.deploy_id:
            explicit = explicit.model_copy(update={"deploy_id": preview.deploy_id})
        access = find_access(self.runtime, explicit, self._region, deploy_scoped=deploy_scoped)
        strong = (consistency or self.consistency) == "strong"

        async def once(call: HttpCall) -> Answer:
            response, step = await access.send(http or self._http, call, strong=strong)
            self._retrier.notice(response)
            status = response.status
            if is_transient(status) or (step == "signed" and status == 403):
                in_doubt = status >= 500 and step != "signing"
                detail = response.headers.get("x-nf-error")
                cause = f"status {status}: {detail}" if detail else f"status {status}"
                raise TransientError(cause, status, in_doubt=in_doubt)
            if step == "signing":
                raise self._refusal(response)
            return response

        async def send(call: HttpCall) -> Answer:
            try:
                return await self._retrier.run(
                    lambda: once(call), Doubt() if doubt is None else doubt
                )
            except GaveUpError as error:
                raise ServiceError(
                    f"Netlify Blobs failed {MAX_TRIES} tries on the store {self.name!r} ({error}). "
                    "Try again later.",
                    status=error.status,
                ) from None

        scope = f"deploy:{access.deploy_id}" if deploy_scoped else "site"
        store = f"{scope}:{self.name}" if self.name else scope
        return await operation(BlobsApi(send), {"site_id": access.site_id, "store": store})

    def _blob(self, response: Answer) -> Blob | None:
        if response.status == 404:
            return None
        if response.status != 200:
            raise self._refusal(response)
        headers = response.headers
        metadata = headers.get(API_METADATA_HEADER) or headers.get(METADATA_HEADER)
        return Blob(response.body, _etag_of(response), decode_metadata(metadata))

    def _refusal(self, response: Answer) -> ServiceError:
        status = response.status
        detail = response.headers.get("x-nf-error")
        message = f"Netlify Blobs answered {status} for the store {self.name!r}"
        message += f" ({detail})." if detail else "."
        if status in (401, 403):
            return AuthenticationError(
                f"{message} Check NETLIFY_BLOBS_CONTEXT, or that NETLIFY_AUTH_TOKEN is current "
                "and has access to NETLIFY_SITE_ID.",
                status=status,
            )
        if status == 404:
            message += " Check NETLIFY_SITE_ID, and that the token has access to that site."
        return ServiceError(message, status=status)


def get_store(
    name: str,
    *,
    consistency: Consistency = "eventual",
    region: str | None = None,
    runtime: Runtime | None = None,
    **credentials: Unpack[Credentials],
) -> BlobStore:
    """A site-wide store, shared by all deploys, previews included."""
    return BlobStore(name, consistency, region, runtime, credentials, deploy_scoped=False)


def get_deploy_store(
    name: str = "",
    *,
    consistency: Consistency = "eventual",
    region: str | None = None,
    runtime: Runtime | None = None,
    **credentials: Unpack[Credentials],
) -> BlobStore:
    """A store that belongs to one deploy."""
    return BlobStore(name, consistency, region, runtime, credentials, deploy_scoped=True)


def _key_of(listed: Mapping[str, object]) -> str:
    if not isinstance(key := listed["key"], str):
        raise TypeError("a blob's key is a string")
    return key


def _etag_of(response: Answer) -> str | None:
    """An edge that compresses a body weakens its ETag, and a weak one matches no condition."""
    etag: str = response.headers.get("etag", "")
    return re.sub(r'^(?:W/)?(".*?)(?:-(?:df|gzip|br|zstd))?"$', r'\1"', etag) or None


def check_blob_key(key: str) -> None:
    if not isinstance(key, str):
        raise TypeError(f"A blob's key is a string, not {type(key).__name__}.")
    size = len(key.encode())
    if not 1 <= size <= limits.MAX_KEY_BYTES:
        raise ValueError(f"A blob's key has 1 to {limits.MAX_KEY_BYTES} bytes, not {size}.")
    if key.startswith(("/", "%2F")):
        raise ValueError("A blob's key cannot start with '/'.")


def encode_metadata(metadata: Mapping[str, Any]) -> str:
    header = "b64;" + base64.b64encode(stringify(metadata).encode()).decode()
    if len(API_METADATA_HEADER) + len(header) > limits.MAX_METADATA_BYTES:
        raise ValueError("A blob's metadata must stay under 2 KB once encoded.")
    return header


def decode_metadata(header: str | None) -> dict[str, Any]:
    if not header or not header.startswith("b64;"):
        return {}
    try:
        return dict(parse(base64.b64decode(header[4:])))
    except (ValueError, TypeError):
        raise StoredFormatError("A blob's metadata is not base64 JSON.") from None
