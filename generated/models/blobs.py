# Written by `fedify-netlify generate` from schemas/blobs.schema.json. Do not edit.
from typing import Annotated

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr
from pydantic_core import MISSING


class BlobsContext(Model):
    """
    Netlify Blobs credentials: NETLIFY_BLOBS_CONTEXT holds this as base64 JSON.
    """

    site_id: Annotated[StrictStr | MISSING, Field(alias='siteID')] = MISSING
    token: StrictStr | MISSING = MISSING
    edge_url: Annotated[StrictStr | MISSING, Field(alias='edgeURL')] = MISSING
    uncached_edge_url: Annotated[StrictStr | MISSING, Field(alias='uncachedEdgeURL')] = MISSING
    api_url: Annotated[StrictStr | MISSING, Field(alias='apiURL')] = MISSING
    deploy_id: Annotated[StrictStr | MISSING, Field(alias='deployID')] = MISSING
    primary_region: Annotated[StrictStr | MISSING, Field(alias='primaryRegion')] = MISSING


class ListedBlob(Model):
    key: StrictStr
    etag: StrictStr | MISSING = MISSING
    size: StrictInt | MISSING = MISSING
    last_modified: StrictStr | MISSING = MISSING


class BlobPage(Model):
    blobs: list[ListedBlob] | MISSING = MISSING
    directories: list[StrictStr] | MISSING = MISSING
    next_cursor: StrictStr | None | MISSING = MISSING


class SignedUrl(Model):
    url: StrictStr
