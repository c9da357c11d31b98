"""Keeps Django's uploaded files in `site.files`, and serves them."""

import posixpath
import re
from datetime import datetime
from typing import Any
from urllib.parse import quote

from django.conf import settings
from django.core.exceptions import SuspiciousFileOperation
from django.core.files.base import ContentFile
from django.core.files.storage import Storage, default_storage
from django.http import Http404, HttpResponse
from django.utils import timezone
from django.utils.cache import get_conditional_response
from django.utils.http import content_disposition_header

from fedify_netlify.blocking.faces import wrap
from fedify_netlify.blocking.netlify import Files
from fedify_netlify.django.sites import site_of_project

# A browser runs no script in these. It would in HTML, SVG or XML, with the site's cookies.
_SHOWN = re.compile(r"(image/(?!svg)|audio/|video/)[\w.-]+|text/plain|application/pdf")


class FileStorage(Storage):  # type: ignore[misc]
    """Name it as a `BACKEND` in the `STORAGES` setting.

    Of its `OPTIONS`, `prefix` starts the name of each of its files in `site.files`, `base_url`
    takes the place of MEDIA_URL, and `config` is the YAML's path.
    """

    def __init__(
        self, prefix: str = "media/", base_url: str | None = None, config: str | None = None
    ) -> None:
        self._prefix = prefix and prefix.removesuffix("/") + "/"
        self._base_url = base_url
        self._config = config

    def deconstruct(self) -> tuple[str, tuple[()], dict[str, str | None]]:
        """For the migration of a field that has it as its `storage`."""
        options = {"prefix": self._prefix, "base_url": self._base_url, "config": self._config}
        return "fedify_netlify.django.FileStorage", (), options

    def exists(self, name: str) -> bool:
        """Whether there is a file of that name."""
        return self._files.info(self._prefix + name) is not None

    def delete(self, name: str) -> None:
        """A missing file is no error."""
        self._files.delete(self._prefix + name)

    def size(self, name: str) -> int:
        """In bytes."""
        return int(_found(self._files.info(self._prefix + name), name).size)

    def get_modified_time(self, name: str) -> datetime:
        """When it was saved."""
        moment: datetime = _found(self._files.info(self._prefix + name), name).modified_at
        return moment if settings.USE_TZ else timezone.make_naive(moment)

    def listdir(self, path: str) -> tuple[list[str], list[str]]:
        """The folders and the files directly in it."""
        folder = "" if path in ("", ".", "/") else path.removesuffix("/") + "/"
        start = self._prefix + folder
        parts = [name.removeprefix(start).partition("/") for name in self._files.list(start)]
        folders = {first for first, slash, _ in parts if slash}
        return sorted(folders), sorted(first for first, slash, _ in parts if not slash)

    def url(self, name: str) -> str:
        """Where `serve_media` should be mounted to serve it."""
        base: str = self._base_url or settings.MEDIA_URL
        return f"{base.removesuffix('/')}/{quote(name.lstrip('/'))}"

    def _open(self, name: str, mode: str = "rb") -> Any:
        if mode not in ("r", "rb", "rt"):
            raise ValueError("A stored file can only be read. To change it, delete it and save it.")
        data = _found(self._files.get(self._prefix + name), name).data
        return ContentFile(data if "b" in mode else data.decode(), name)

    def _save(self, name: str, content: Any) -> str:
        data = b"".join(c.encode() if isinstance(c, str) else c for c in content.chunks())
        # On Windows, Django builds names with backslashes.
        free = name = name.replace("\\", "/")
        while True:
            try:
                self._files.put(self._prefix + free, data, replace=False)
            except FileExistsError:
                # Another upload has taken the name since Django found it free.
                free = self.get_available_name(name).replace("\\", "/")
            except ValueError as error:
                raise SuspiciousFileOperation(str(error)) from None
            else:
                return free

    @property
    def _files(self) -> Files:
        files: Files = wrap(site_of_project(self._config).files)
        return files


def serve_media(request: Any, path: str, storage: FileStorage | None = None) -> Any:
    """A view that gives anyone a file of the default storage, or of `storage`.

    What a browser could run as a page is sent as a download.
    """
    source = storage or default_storage
    if (file := source._files.get(source._prefix + path)) is None:
        raise Http404
    response = HttpResponse(file.data, content_type=file.content_type)
    is_download = not _SHOWN.fullmatch(file.content_type.partition(";")[0].strip().lower())
    name = "".join(filter(str.isprintable, posixpath.basename(path))) or "file"
    response["Content-Disposition"] = content_disposition_header(is_download, name)
    response["X-Content-Type-Options"] = "nosniff"
    response["ETag"] = etag = f'"{file.modified_at.timestamp()}-{file.size}"'
    return get_conditional_response(request, etag, response=response)


def _found(file: Any, name: str) -> Any:
    if file is None:
        raise FileNotFoundError(f"There is no file {name!r}.")
    return file
